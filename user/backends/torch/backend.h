/* The readers of the two NCCL backends, and what they share. */
#pragma once
#include "backends/torch/groups.h"

/* No job makes so many calls, so a larger count shows a wrong layout. */
#define MAX_CALLS (UINT64_C(1) << 48)

/* A backend that is being read into `seen`, which has its rank and size already. */
struct backend_read {
	struct remote *remote;
	const struct object *backend;
	enum reading_depth depth;
	const struct group_reading *world; /* for the process's rank, if that is known by now */
	struct seen_group *seen;
};

enum group_outcome old_backend_read(const struct backend_read *read);
/* It adds to the calls that `seen` has, since "nccl-lazy" has a backend for each pair of ranks. */
enum group_outcome new_backend_read(const struct backend_read *read, bool is_pair);

/* For a part that has failed its check: whether it has ever passed one. */
enum group_outcome part_failure(const struct remote *remote, enum torch_part part);
/* The same for a part without which the group's counts still stand. */
enum group_outcome work_failure(const struct remote *remote, enum torch_part part);
/* Whether a part can be taken on weaker signs, as when its pointers are null. */
bool part_is_trusted(const struct remote *remote, enum torch_part part);

bool is_nccl_comm(struct remote *remote, uint64_t address);
bool is_nccl_options(struct remote *remote, uint64_t address);

/* Sets a call's time and timeout from its members. False if they make no sense. */
bool work_set_times(const struct remote *remote, struct seen_work *seen, uint64_t made_ns,
		    uint64_t timeout_ms, uint64_t error_handling);
/* Frees the calls from this index on. */
void pending_cut(struct seen_group *seen, size_t length);
