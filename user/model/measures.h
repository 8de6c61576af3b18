/* Values of ROCm's hardware counters in a reading, and the counters derived from them. */
#pragma once
#include "base/base.h"
#include "bpf/rocm_api.h"

/* One counter on one agent. How many values there were is the row's TOTAL_COUNT. */
struct measure {
	char counter[ROCM_NAME_SIZE]; /* its name, or "id:40" if the process has not revealed it */
	char architecture[16];	      /* "gfx942", or "" */
	uint32_t id;		      /* in its process */
	uint64_t agent;		      /* 0 if not known */
	double sum;		      /* of the values that were seen */
	double min, max;	      /* not totals: since tracing began */
	const char *reason;	      /* why a derived counter has no value; the reading owns it */
};

/* The values of one instance of a row's counter, such as one shader engine's. */
struct instance_total {
	uint64_t row, id;
	uint64_t count;
	double sum;
};

/* A constant that expressions may use, such as simd_count. */
struct agent_property {
	uint64_t library, agent; /* the id of a ROW_LIBRARY; the agent's id in that process */
	const char *name;
	double value;
};

/* What derived counters are computed from. It is empty without definitions. */
struct measure_inputs {
	const struct definitions *definitions;
	VEC(struct instance_total) instances;
	VEC(struct agent_property) properties;
	VEC(char *) reasons;
};

struct reading;

void measure_add(struct measure *to, const struct measure *from);
int measure_compare(const struct measure *a, const struct measure *b);

void measure_inputs_subtract(struct measure_inputs *difference, const struct measure_inputs *later,
			     const struct measure_inputs *earlier);
void measure_inputs_free(struct measure_inputs *inputs);

/*
 * Adds a ROW_ROCM_DERIVED for each derived counter and each agent of a process. An input is the
 * mean of each of its instances, so that neither a constant nor a ratio grows with the stretch.
 */
void measures_derive(struct reading *reading);
