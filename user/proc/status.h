/*
 * The small files of /proc about a process or a thread. Any of them can block on a process that
 * is wedged, so none is read under the tracer's lock.
 */
#pragma once
#include "base/text.h"
#include <sys/types.h>

typedef VEC(pid_t) pid_list;

/* The fields of its stat file that we use. */
struct process_stat {
	char name[16];
	char state; /* as ps shows it */
	pid_t parent;
	bool kernel_thread;
	bool forked; /* and has not called exec since */
	unsigned threads;
	uint64_t cpu_ticks; /* user and system */
	uint64_t start_ticks;
	uint64_t stack_start; /* the address at which its main thread's stack begins; or 0 */
};

/* Those that return an int give 0 or -errno, which is -ESRCH if the process or thread is gone. */
int process_stat(pid_t pid, struct process_stat *stat);
int thread_stat(pid_t pid, pid_t tid, struct process_stat *stat);
/* A number from its status file, such as "VmRSS:" in KiB; or -errno. A pid of 0 is this process. */
int64_t status_number(pid_t pid, const char *key, int base);

/* A thread's id in its own PID namespace. 0 if that namespace is ours, or the thread is gone. */
pid_t thread_inner_id(pid_t pid, pid_t tid);
/* The user that it runs as, without a read that could block; -1 if it is gone. */
uid_t process_owner(pid_t pid);
/* The address at which its program started, or 0. */
uint64_t program_entry(pid_t pid);

/* Appends every process. */
int processes_list(pid_list *pids);
/* Appends a process's threads, in the order in which they were started. */
int threads_list(pid_t pid, pid_list *tids);

/* Appends the processes that one of its threads has started. */
void children_list(pid_t pid, pid_t tid, pid_list *children);
/* How many CPUs a thread may run on; 0 if that is not known. */
int allowed_cpus(pid_t tid);

/* Gives each variable's value as a new string, or NULL. Nothing else of the environment is kept. */
void environment_read(pid_t pid, const char *const *names, char **values, size_t count);
/* The whole of it, as it was when the process started. It holds secrets, so the last wipes it. */
char *environment_load(pid_t pid, size_t *length);
const char *environment_value(const char *text, size_t length, const char *name); /* or NULL */
void environment_free(char *text, size_t length);

/* What its CLOCK_MONOTONIC is ahead of ours. That is 0 except in a time namespace. */
int64_t process_clock_offset_ns(pid_t pid);

/* The inode number of its namespace of this kind, such as "net"; or -errno. */
int64_t process_namespace(pid_t pid, const char *kind);
bool processes_run_same_program(pid_t one, pid_t other);

/* The scheduler's accounts of a thread, since its start. */
struct sched_totals {
	uint64_t on_cpu_ns, runnable_ns, timeslices;
};

/* False if the thread is gone, or the kernel keeps none. */
bool sched_totals_read(pid_t pid, pid_t tid, struct sched_totals *totals);

/* ---- This process and its host ---- */

/* Whether the pids in /proc are those of our own PID namespace. */
bool proc_is_ours(void);
/* The inode number of our namespace of this kind, such as "pid"; or -errno. */
int64_t own_namespace(const char *kind);
/* Opens our own executable with O_PATH. A descriptor, or -errno. */
int own_program_open(void);
/* How many we have open, or -errno. */
int own_descriptor_count(void);
/* A path that leads to the very file that the descriptor has open. */
struct label descriptor_path(int fd);
/* The root folder of a process, as it sees its files. */
struct label root_path(pid_t pid);
/* kernel.yama.ptrace_scope, or 0. */
int ptrace_scope(void);
bool kernel_has_uprobe_events(void);
