/*
 * The table of backends. Each defines NAME_library for the model, NAME_planner for the analysis of
 * files, and NAME_backend for the tracer. A backend is added with a folder and one line here.
 */
#include "backends/observer.h"
#include "elf/plan.h"
#include "trace/backend.h"

#define BACKENDS(X) \
	X(nccl)     \
	X(rccl)     \
	X(hpx)      \
	X(rocm)

#define DECLARE(name)                                    \
	extern const struct library_type name##_library; \
	extern const struct planner name##_planner;      \
	extern const struct backend name##_backend;
#define LIBRARY(name) &name##_library,
#define PLANNER(name) &name##_planner,
#define BACKEND(name) &name##_backend,

BACKENDS(DECLARE)

const struct library_type *const library_types[] = { BACKENDS(LIBRARY) NULL };
const struct planner *const planners[] = { BACKENDS(PLANNER) };
const struct backend *const backends[] = { BACKENDS(BACKEND) };
const size_t backend_count = ARRAY_LEN(backends);

/* What a snapshot reads of a process besides NCCL. Each defines NAME_observer. */
#define OBSERVERS(X) X(torch) X(setup) X(stacks) X(stillness)

#define DECLARE_OBSERVER(name) extern const struct observer name##_observer;
#define OBSERVER(name) &name##_observer,

OBSERVERS(DECLARE_OBSERVER)

const struct observer *const observers[] = { OBSERVERS(OBSERVER) NULL };
