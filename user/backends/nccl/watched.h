/* The processes of a snapshot while it is taken, and which of them are ranks. */
#pragma once
#include "backends/cuda/cpu_watch.h"
#include "backends/nccl/process_reader.h"
#include "backends/nccl/watch.h"
#include "base/task.h"

struct watched_process {
	const struct process *process;
	struct watched_process *elder; /* the nearest of its ancestors that is watched, or NULL */
	struct process_state *state;   /* in the snapshot */
	struct process_reader *reader; /* NULL if there is nothing to read */
	struct nccl_summary nccl;      /* as of its last reading */
	bool is_launcher;	       /* one of its descendants is a rank */
	struct cpu_watch *cpu;	       /* while it has not moved; or NULL */
	struct task *task;
	uint64_t deadline_ns; /* of that task */
	uint64_t failing_ns;  /* since when readings have met a shortage, or 0 */
	struct observations *last_look;
};

enum watch_purpose { FOR_SNAPSHOT, FOR_STACKS, FOR_ALL_STACKS };

struct watch {
	const struct target *target;
	uint64_t wait_ns;
	enum watch_purpose purpose;
	VEC(struct watched_process) processes; /* by pid */
};

/* A shell or a fork server may stand between the two. */
struct watched_process *find_elder(const struct watch *watch, const struct process *process);
/* For a process without a communicator: the rank that started it, as its loader or the like. */
struct watched_process *served_rank(const struct watched_process *watched);
/* One that has yet to make a communicator counts if its launcher has given it a number. */
bool watched_is_rank(const struct watched_process *watched);
/* A launcher has NCCL mapped too, and under srun even a number. */
void find_launchers(const struct watch *watch);
/* With a launcher that gives no numbers, a rank that is late shows by its siblings. */
bool may_be_rank(const struct watch *watch, const struct watched_process *watched);
