/*
 * The tracer's insides, for the files of this folder and for the backends.
 *
 * One lock guards everything here, and nothing blocks while holding it: no read of /proc or of a
 * process, no arming, no writing. Whatever can block on a process runs on a thread for that process
 * alone. The sanitized builds check this; see may_block().
 */
#pragma once
#include "base/hashmap.h"
#include "base/task.h"
#include "model/row_type.h"
#include "trace/backend.h"
#include "trace/governor.h"
#include "trace/kernel.h"
#include "trace/stopwatch.h"
#include "trace/tracer.h"

/* For this long after a thread's exit, a sample that still shows it is taken to be stale. */
#define STALE_NS NS_PER_SEC

/* A row, with what it takes to estimate its totals between windows. */
struct account {
	struct row row;
	uint64_t ended_ns;

	/* row.seen when the stretch began from which the next gap is estimated. */
	uint64_t mark[PROBED_TOTALS], mark_covered_ns;
	double rate[PROBED_TOTALS]; /* a nanosecond, in that stretch */
	double filled[PROBED_TOTALS];
	bool has_rate;

	struct slow_history history; /* of a rank's row */
	char *group;		     /* likewise: the name of its process group, or NULL */

	/* Of a row that keyed stats feed. */
	const struct keyed_stats *stats;
	uint64_t unsized;     /* operations or calls that have been given the mean size or time */
	uint64_t unlinked_ns; /* since when no new hit can find the stats; 0 until then */
};

/* The scheduler's accounts of one thread, as last read. */
struct sched_state {
	uint64_t read_ns; /* 0 before the first */
	struct sched_totals totals;
	char *quota;	  /* the cpu.stat of the cgroup that limits it, or NULL */
	bool quota_known; /* else it is to be looked for */
	bool quota_unseen;
	uint64_t throttled_ns;	     /* in that file */
	uint64_t throttled_since_ns; /* the cgroup's, since we began */
	uint64_t judged[TOTALS];     /* the row when starvation was last looked for */
};

struct thread {
	pid_t tid;
	int slot;		/* -1 until it hits a probe */
	uint64_t spent_ns, ops; /* of its slot, as last added */

	struct tracee *tracee; /* with an account: a thread that has states */
	struct account *account;
	struct stopwatch stopwatch;
	struct sched_state sched;

	/* What its backend knows from samples. */
	enum thread_state seed;
	bool resting; /* it has slept for seconds, so its accounts need no reading */
	/* Sampled idle time since idle time was last divided, and two parts of it. */
	uint64_t waited_ns, waited_for_gpu_ns, waited_for_network_ns;
	double gpu_share, network_share; /* of the waits, then; the first is -1 before any */
	uint64_t undivided_ns;		 /* idle time from before any */
};

enum tracee_phase { TRACEE_ARMING, TRACEE_TRACED, TRACEE_ENDED };

/* One library in one process, or some of its sites that go in and out apart from the others. */
struct tracee {
	struct tracer *tracer;
	const struct backend *backend;
	void *part;			/* the backend's own */
	struct traced_process *process; /* NULL once ended */
	struct module module;
	uint32_t index; /* of its control; 0 once given back */
	struct control *control;
	enum tracee_phase phase;
	bool started_late;    /* the process began after the tracer did */
	bool auxiliary;	      /* another tracee of the module has its threads' states and its row */
	bool keeps_probes_in; /* see governor_keep_in() */

	struct account *library;
	VEC(struct account *) accounts; /* that live or have just ended, the library's first */
	VEC(struct account *) keyed;	/* those of them whose rows are keyed */
	VEC(struct account *) ended;	/* the others, until they expire */
	uint64_t tidied_ns;		/* when they were last sorted into those */
	note_list notes;
	uint64_t lost[LOSS_COUNT], summed; /* its control's, as last read */
	bool has_had_keys;

	/* Windows. */
	struct task *prober;
	pthread_cond_t wake_prober;
	struct uprobes uprobes;
	struct governor governor;
	bool was_delayed;		    /* arming has failed and been tried again */
	uint32_t window;		    /* 0 while closed */
	uint64_t opened_ns, advanced_ns;    /* when it opened; the instant that accounts stand at */
	uint64_t estimate_until_ns;	    /* past this, time between windows is blind */
	uint64_t charged_ns;		    /* the process's cost_ns, as last added */
	uint64_t own_charged_ns;	    /* its control's own_spent_ns, likewise */
	uint64_t judged_ns, judged_cost_ns; /* where perturbation was last looked for */

	bool wants_worker;
	struct task *worker;
	pthread_cond_t wake_worker;
};

struct traced_process {
	struct process process;
	struct rank_claim claim;
	struct rank_progress progress; /* its backend keeps all but who it is */
	bool has_ranks;		       /* one of its libraries has, or had */
	int pidfd;
	VEC(struct tracee *) tracees;
	VEC(struct thread *) threads;
	VEC(struct thread *) slotted; /* those of them that have hit a probe */
	struct hashmap thread_of_tid;
	uint64_t cost_ns; /* at each charge, what its most affected thread had spent since the last
			   */
};

struct ring;

struct tracer {
	struct tracer_options options;
	pthread_mutex_t lock;
	struct kernel kernel;
	VEC(struct ring *) rings;
	int epoll, wake_fd;
	struct task *loop, *calibration;
	pthread_cond_t wake_loop; /* once, when `following` is set */
	bool following, ready, stopping;
	bool expects_ranks; /* a launcher has been found, or a rank that has no library yet */
	uint64_t began_ns, read_ns; /* when the first window opened; the latest reading */
	uint64_t drained_ns;	    /* every event before this has been taken in */
	uint64_t last_row_id;
	uint32_t last_window;
	note_list notes; /* on the run, and on processes that are not traced */

	struct follower *follower;
	VEC(struct traced_process *) processes;
	struct hashmap process_of_pid;
	progress_list final_progress; /* of those that have ended since it was last read */
	VEC(struct tracee *) tracees; /* the ended ones too */
	struct tracee *tracee_at[MAX_TRACEES];
	struct thread *thread_at[MAX_THREADS];
	uint64_t slots_taken; /* counts each that is tied to a thread */

	bool stats_taken[MAX_KEYS];
	uint64_t stats_made;
	bool shares_changed;

	struct task *sched_reader;
	pthread_cond_t wake_sched_reader;
	bool has_new_threads;
	struct bpf_link *switch_link; /* while preemptors are being traced */
	uint64_t preemptors_until_ns, next_preemptors_ns;
};

/* tracer.c */
void tracer_lock(struct tracer *tracer);
void tracer_unlock(struct tracer *tracer);
/* Waits for the condition, with the lock released. */
void tracer_wait(struct tracer *tracer, pthread_cond_t *condition, uint64_t deadline_ns);

/* rings.c */
/* The loop drains it whenever it wakes. NULL, with errno, on failure. */
struct ring *ring_open(struct tracer *tracer, const struct bpf_map *map,
		       void (*take)(struct tracer *tracer, const void *record));
/* Takes at most a ring's worth, however fast more comes. False if that may have left some. */
bool ring_drain(struct ring *ring);
bool rings_drain(struct tracer *tracer);

/* follow.c: which processes are traced */
/* Without the lock. */
void follow_start(struct tracer *tracer);
/* Starts and finishes examinations. Returns when it next has something to do. */
uint64_t follow_step(struct tracer *tracer, uint64_t now);

/* processes.c: a traced process's life */
struct traced_process *traced_find(const struct tracer *tracer, pid_t pid);
/* Brings its tracees in line with what was found. 0, or the -errno of what is worth trying again.
 */
int traced_update(struct tracer *tracer, const struct process *found);
void traced_end(struct tracer *tracer, struct traced_process *process);
/* After a process's claim has changed: gives the rows of each library its trainer's rank. */
void traced_settle_ranks(struct tracer *tracer);

/* tracee.c: a library's life, and its rows */
/* One with no sites yet. NULL if there is no room. */
struct tracee *tracee_new(struct tracer *tracer, struct traced_process *process,
			  const struct module *module);
/* One with all its sites and its threads. False if there is no room. */
bool tracee_add(struct tracer *tracer, struct traced_process *process, const struct module *module);
/* Starts the threads that it lacks. Each tick tries again. */
void tracee_start(struct tracee *tracee);
void tracee_notify(struct tracee *tracee, enum tracee_change change);
void tracee_end(struct tracee *tracee);
/* Frees what has ended, once its threads have finished and its rows have been kept long enough. */
void tracees_reap(struct tracer *tracer, uint64_t now);
void tracee_read(const struct tracee *tracee, struct reading *reading);

static inline pid_t tracee_pid(const struct tracee *tracee)
{
	return tracee->uprobes.pid;
}

/* Makes a note on the tracee's process, and adds it unless it is there. */
#define TRACEE_NOTE(tracee, code, ...) \
	notes_add(&(tracee)->notes, note_new(tracee_pid(tracee), code, __VA_ARGS__))

/* accounts.c: time, and the estimates between windows */
struct account *account_new(struct tracee *tracee, const struct row_type *type);
void account_end(struct account *account, uint64_t now);
/* Estimates a stretch in which no window was open. Returns the part that could not be. */
uint64_t account_fill(struct account *account, const struct tracee *tracee, uint64_t from,
		      uint64_t to);
/* Brings every account of the tracee up to now. */
void accounts_advance(struct tracee *tracee);
void accounts_open_window(struct tracee *tracee);
void accounts_close_window(struct tracee *tracee);
/* In an open window: starts afresh the stretch from which the next gap will be estimated. */
void accounts_restart_stretch(struct tracee *tracee);
/* Adds what the process's threads have spent on probes, and tells the governor. */
void accounts_charge(struct tracee *tracee, uint64_t extra_ns);

/* windows.c: the thread that arms and disarms */
void prober_run(void *tracee);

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

/* keyed_stats.c */
void keyed_collect(struct tracee *tracee);
/* Gives what began before its window, so that its share of `sum` is not known, the mean. */
void keyed_estimate_unknown(struct account *account, enum total sum, enum total known);
/* Gives back the stats of a thread that has exited, or with 0 all of an ended tracee's. */
void keyed_release(struct tracee *tracee, pid_t tid);
/* Begins to give back those of a communicator that is gone. */
void keyed_retire_comm(struct tracee *tracee, uint64_t comm);
/* Finishes that, divides the keys among the jobs, and takes back what is held past a share. */
void keyed_step(struct tracer *tracer, uint64_t now);
/* Only divides them. */
void keyed_divide(struct tracer *tracer);

/* sched.c */
/* The thread that reads the scheduler's accounts. */
void sched_reader_run(void *tracer);
/* Brings the accounts up to now. It releases the lock meanwhile. */
void sched_refresh(struct tracer *tracer);
/* `slot` has the final totals of a thread that has exited, or is NULL. */
void sched_close(struct thread *thread, const struct thread_slot *slot);

/* preemptors.c */
/* Traces the scheduler for a moment when a thread is starved. It may release the lock. */
void preemptors_step(struct tracer *tracer, uint64_t now);
void preemptors_collect(struct tracer *tracer);
