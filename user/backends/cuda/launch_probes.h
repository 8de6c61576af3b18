/* Probes on the launch sites of one process, which note the threads that enter them. */
#pragma once
#include "backends/cuda/launch_sites.h"
#include "backends/cuda/polls.h"
#include "proc/status.h"
#include "trace/uprobes.h"

/* Set `pid` and `sites`, and leave the rest zero. */
struct launch_probes {
	pid_t pid;
	const struct launch_sites *sites;
	VEC(struct uprobes) files;
	bool is_claimed;
	uint64_t lost_before, lost_polls_before;
	uint64_t armed_ns; /* when the last probe was in */
};

struct launch_hits {
	pid_list callers;  /* the threads that have launched work or begun a wait */
	bool has_launched; /* one of them did more than wait */
	bool main_thread_polled;
	bool lost; /* there may have been others */
};

/* The first call loads the program, which stays. 0 or -errno. */
int launch_probes_load(void);
/* After that: whether this kernel takes a file's probes out at once, and not one by one. */
bool launch_probes_are_multi(void);

/* 0, or -errno with none left in. Both can block for long. */
int launch_probes_arm(struct launch_probes *probes);
void launch_probes_disarm(struct launch_probes *probes);

/* Replaces `hits` with all since the probes went in. It does not block. */
void launch_probes_read(const struct launch_probes *probes, struct launch_hits *hits);
/* Fills an empty log with the polls since then. There may be thousands, so it is for the end. */
void launch_probes_read_polls(const struct launch_probes *probes, struct poll_log *log);
