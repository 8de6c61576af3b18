/*
 * A reading: every total at one instant. Totals only grow and are never reset. A reader subtracts
 * its own previous reading, so nothing goes negative and readers cannot disturb each other.
 */
#pragma once
#include "base/hashmap.h"
#include "model/calls.h"
#include "model/note.h"
#include "model/packed_rows.h"
#include "model/profile.h"
#include "model/settings.h"
#include "model/steps.h"
#include "model/timing.h"
#include "model/worked_out.h"

/* The values of one instance of a row's hardware counter, such as one shader engine's. */
struct instance_total {
	uint64_t row, id;
	uint64_t count;
	double sum;
};

/* A constant of a device that expressions may use, such as simd_count. */
struct device_property {
	uint64_t library, device; /* the id of a library's row; the device's id in that process */
	const char *name;
	double value;
};

/* What a backend works derived rows out from. It is empty unless the user asked for some. */
struct derivation {
	void (*derive)(struct reading *reading);
	VEC(struct instance_total) instances;
	VEC(struct device_property) properties;
	VEC(char *) reasons; /* that derived rows point to */
};

/* How a traced process is set up. A stored trace has one for all processes that are alike. */
struct traced_settings {
	pid_t pid;
	struct settings *settings; /* shared */
};

struct reading {
	uint64_t elapsed_ns; /* since tracing began; in a difference, since the earlier reading */
	uint64_t wall_ns;
	VEC(struct row) rows;
	/* Of a stored trace, `rows` has only the libraries' own, by parent, and this the others. */
	packed_rows packed;
	note_list notes;
	timing_list timings; /* one for each rank of each communicator */
	link_end_list links;
	step_series_list steps; /* of the GPUs that have any; a stored trace has one for each job */
	profile_list profiles;
	VEC(struct traced_settings) settings;
	VEC(struct given_figure) given; /* empty until the analysis has added them */
	struct hashmap
		group_of_comm; /* the names that the `who` of its rows and timings point to */

	/* Evidence for findings. It is not subtracted, and covers the latest collectives. */
	VEC(struct slow_history) histories;
	VEC(struct mismatch) mismatches;
	VEC(struct call_sample) call_samples;
	struct derivation derivation;

	/* How the run is traced. */
	const char *uprobes; /* "uprobe_multi" or "perf-event" */
	double budget;	     /* a share of a thread's time; 0 for none */
	uint64_t edge_cost_ns;
};

/* A change in whether a library's probes see anything. */
struct window_event {
	pid_t pid;
	bool open;
	uint32_t window; /* as in its timeline events */
	uint64_t time_ns;
};

/* Starts as all zeros but for the reading. */
struct row_cursor {
	const struct reading *reading;
	size_t index, packed_place;
	struct row unpacked;
};

/* Goes through all rows, the packed ones too. Such a one has no `job`, and lasts until the next. */
const struct row *reading_next_row(struct row_cursor *cursor);
#define reading_for_each_row(row, of)                                          \
	for (struct row_cursor cursor_ = { .reading = (of) }; cursor_.reading; \
	     cursor_.reading = NULL)                                           \
		for (const struct row *(row); ((row) = reading_next_row(&cursor_));)

const struct row *reading_find(const struct reading *reading, uint64_t id);
/* Adds a copy, and gives its address, which lasts until the next is added. */
struct row *reading_add_row(struct reading *reading, const struct row *row);
void reading_add_history(struct reading *reading, const struct slow_history *history);
/* Keeps a copy of the name. The first that a communicator is given stays. */
void reading_name_group(struct reading *reading, uint64_t comm, const char *name);

/*
 * Sorts the rows, gives those without a time of their own their library's, and works out the
 * timings and the derived rows.
 */
void reading_finish(struct reading *reading);
/* The part of that which makes the timings and the links (timings.c). */
void reading_make_timings(struct reading *reading);
/*
 * Gives each timing its rank's number in the job, and each row and timing its trainer's rank and
 * its group. reading_finish() does this too.
 */
void reading_number_ranks(struct reading *reading);
/* The timing that numbers this GPU of the process, or with NOT_KNOWN its first; or NULL. */
const struct rank_timing *reading_job_rank(const struct reading *reading, pid_t pid, int gpu);
/* Fills in the job_rank, the trainer's rank and the group of one of the reading's ranks. */
void reading_identify(const struct reading *reading, struct rank_id *who);

/* What happened between two readings. Rows that had ended before the first are left out. */
void reading_subtract(struct reading *difference, const struct reading *later,
		      const struct reading *earlier);
/* Gives back the room that it does not use. */
void reading_trim(struct reading *reading);
/* Leaves it empty and ready for use. */
void reading_free(struct reading *reading);
