/*
 * The tracer's insides, for the files of this folder.
 *
 * One lock guards everything here, and nothing blocks while holding it. Whatever can block on a
 * process (examining, arming, sampling) runs on a thread for that process alone.
 */
#pragma once
#include "base/task.h"
#include "discover/watch.h"
#include "inspect/inspect.h"
#include "model/governor.h"
#include "model/stopwatch.h"
#include "trace/kernel.h"
#include "trace/tracer.h"
#include <pthread.h>

/* A row, with what it takes to estimate its totals between windows. */
struct account {
	struct row row;
	uint64_t ended_ns;
	/* row.seen when the stretch began from which the next gap is estimated. */
	uint64_t mark[PROBED_TOTALS], mark_covered_ns;
	double rate[PROBED_TOTALS]; /* a nanosecond, in that stretch */
	double filled[PROBED_TOTALS];
	bool has_rate;
	/* Of a row that a cell feeds. */
	const struct cell *cell;
	uint64_t unsized; /* operations or calls that have been given the mean size or time */
};

/* The scheduler's accounts of one thread, as last read. */
struct sched_state {
	int stat_fd, throttle_fd; /* 0 if not open */
	uint64_t read_ns, on_cpu_ns, runnable_ns, timeslices, throttled_ns;
	uint64_t throttled_since_ns; /* the cgroup's, since we began */
	uint64_t judged[TOTALS];     /* the row when starvation was last looked for */
};

struct thread {
	pid_t tid;
	int slot;		/* -1 until it hits a probe */
	uint64_t spent_ns, ops; /* of its slot, as last added */
	struct tracee *tracee;	/* with an account: a thread that has states */
	struct account *account;
	struct stopwatch stopwatch;
	enum thread_state seed;
	/* From samples. */
	uint64_t sampled_ns, fingerprint, moved_ns;
	uint64_t waited_ns, waited_for_gpu_ns; /* since idle time was last shared out */
	double gpu_share;		       /* of the waits, then; -1 before any */
	struct sched_state sched;
};

/* One rank of one communicator. */
struct rank {
	struct account *account;
	uint64_t sampled_ns;
	uint64_t launched;	     /* NCCL's count at the last sample */
	uint64_t skipped, candidate; /* collectives that never reached the proxy; its next value */
	struct episode episode;	     /* the current one */
	uint32_t episode_samples;
	uint64_t entered_ns; /* its first sample inside the collective */
	struct history history;
};

enum tracee_phase {
	TRACEE_DORMANT, /* a forked copy of a traced process that has not used the library */
	TRACEE_ARMING,
	TRACEE_TRACED,
	TRACEE_ENDED,
};

/* One library in one process. */
struct tracee {
	struct tracer *tracer;
	struct traced_process *process; /* NULL once ended */
	struct module module;
	uint32_t index; /* of its control; 0 once given back */
	struct control *control;
	enum tracee_phase phase;
	bool started_late;   /* the process began after the tracer did */
	bool layout_trusted; /* so what the programs read through it may be shown */
	struct account *library;
	VEC(struct account *) accounts; /* the library's first */
	VEC(char *) notes;
	struct rocm_part *rocm; /* of rocprofiler-sdk; else NULL */

	/* Windows. */
	struct task *prober;
	pthread_cond_t wake_prober;
	struct uprobes uprobes;
	struct governor governor;
	uint32_t window;		    /* 0 while closed */
	uint64_t opened_ns, advanced_ns;    /* when it opened; the instant that accounts stand at */
	uint64_t estimate_until_ns;	    /* past this, time between windows is blind */
	uint64_t charged_ns;		    /* the process's cost_ns, as last added */
	uint64_t judged_ns, judged_cost_ns; /* where perturbation was last looked for */

	/* Samples. */
	struct task *sampler;
	pthread_cond_t wake_sampler;
	VEC(struct event) hints;
	bool search_wanted, sample_wanted;
	uint64_t sampled_ns; /* when the latest sample began */
	VEC(struct rank *) ranks;
};

struct traced_process {
	struct process process;
	int pidfd;
	VEC(struct tracee *) tracees;
	VEC(struct thread *) threads;
	uint64_t cost_ns; /* at each charge, what the most affected thread had spent since the last
			   */
};

/* A process that is to be looked at, or is being. */
struct candidate {
	pid_t pid;
	int looks; /* still to be taken */
	uint64_t due_ns;
	struct examination *examination;
};

struct tracer {
	struct tracer_options options;
	pthread_mutex_t lock;
	struct kernel kernel;
	struct ring_buffer *events, *rocm_events;
	int epoll, wake_fd;
	struct task *loop, *calibration;
	bool ready, stopping;
	uint64_t began_ns, read_ns; /* when the first window opened; the latest reading */
	uint64_t last_row_id;
	uint32_t last_window;

	struct watch *watch;
	VEC(struct candidate) candidates;
	pid_list listed; /* what the target selected when last listed */
	uint64_t listed_ns;
	bool changes_lost;
	VEC(struct note) notes;

	VEC(struct traced_process *) processes;
	VEC(struct tracee *) tracees; /* the ended ones too */
	struct tracee *tracee_at[MAX_TRACEES];
	struct thread *thread_at[MAX_THREADS];
	bool cell_taken[MAX_CELLS];
	uint64_t cells_made;
	size_t sampler_count;
	struct sequences *sequences;

	struct bpf_link *switch_link; /* while rivals are being traced */
	uint64_t rivals_until_ns, next_rivals_ns;
};

/* tracer.c */
/* Waits for the condition, which runs on now_ns(), with the lock released. */
void engine_wait(struct tracer *tracer, pthread_cond_t *condition, uint64_t deadline_ns);
/* Keeps a note about a process that is not traced, in place of its last; NULL withdraws it. */
void engine_note(struct tracer *tracer, pid_t pid, const char *text);

/* follow.c: which processes are traced */
void follow_start(struct tracer *tracer);
/* Starts and finishes examinations. Returns when it next has something to do. */
uint64_t follow_step(struct tracer *tracer, uint64_t now);
struct traced_process *follow_find(const struct tracer *tracer, pid_t pid);
void follow_end(struct tracer *tracer, struct traced_process *process);

/* tracee.c: a library's life, and its rows */
/* One with no sites and no prober yet. NULL, with a note, if there is no room. */
struct tracee *tracee_new(struct tracer *tracer, struct traced_process *process,
			  const struct module *module);
void tracee_add(struct tracer *tracer, struct traced_process *process, const struct module *module,
		bool dormant);
/* Starts the prober of a dormant tracee. */
void tracee_rouse(struct tracee *tracee);
void tracee_set_offsets(struct tracee *tracee, bool usable);
void tracee_note(struct tracee *tracee, const char *format, ...) PRINTF(2);
void tracee_end(struct tracee *tracee);
/* Frees what has ended, once its threads have finished and its rows have been kept long enough. */
void tracees_reap(struct tracer *tracer, uint64_t now);
void tracee_read(const struct tracee *tracee, struct reading *reading);

/* accounts.c: time, and the estimates between windows */
struct account *account_new(struct tracee *tracee, enum row_kind kind);
void account_end(struct account *account, uint64_t now);
/* Estimates the stretch from `from` to `to`, in which no window was open. Returns its blind part.
 */
uint64_t account_fill(struct account *account, const struct tracee *tracee, uint64_t from,
		      uint64_t to);
/* Brings every account of the tracee up to now. */
void accounts_advance(struct tracee *tracee);
void accounts_open_window(struct tracee *tracee);
void accounts_close_window(struct tracee *tracee);
/* Starts afresh the stretch from which the next gap will be estimated. */
void accounts_mark(struct tracee *tracee);
/* Adds what the process's threads have spent on probes, and tells the governor. */
void accounts_charge(struct tracee *tracee, uint64_t extra_ns);

/* windows.c: the thread that arms and disarms */
void prober_run(void *tracee);
/* Releases the lock meanwhile. 0 or -errno. */
int prober_arm(struct tracee *tracee);

/* threads.c */
/* Takes in the threads that have appeared in the maps, and ends those that have exited. */
void threads_scan(struct tracer *tracer);
struct thread *thread_find(const struct traced_process *process, pid_t tid);
/* For a thread that a sample has found. NULL if it has just exited. */
struct thread *thread_adopt(struct tracee *tracee, pid_t tid, uint64_t since_ns);
void thread_advance(struct tracer *tracer, struct thread *thread);
void thread_end(struct tracer *tracer, struct traced_process *process, struct thread *thread);
/* Ends the account alone, as when the library is unloaded. */
void thread_close_account(struct tracer *tracer, struct thread *thread);

/* cells.c */
void cells_collect(struct tracee *tracee);
/* Gives back the cells of one thread, or with 0 all of the tracee's. */
void cells_release(struct tracee *tracee, pid_t tid);

/* sampler.c: the thread that reads NCCL's memory */
void sampler_run(void *tracee);
void sampler_hint(struct tracee *tracee, const struct event *event);

/* samples.c */
/* `weight_ns` is the time that the sample stands for. */
void samples_take(struct tracee *tracee, const struct nccl_state *state, uint64_t began_ns,
		  uint64_t weight_ns);

/* sched.c */
void sched_open(struct thread *thread);
/* Looks again for the cgroup whose quota applies to the thread. */
void sched_find_quota(struct thread *thread);
void sched_update(struct thread *thread);
/* `slot` has the final totals of a thread that has exited, or is NULL. */
void sched_close(struct thread *thread, const struct thread_slot *slot);

/* rivals.c */
/* Traces the scheduler for a moment when a proxy is starved. */
void rivals_step(struct tracer *tracer, uint64_t now);
void rivals_collect(struct tracer *tracer);
