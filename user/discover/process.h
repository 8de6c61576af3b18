/* A process, and the traceable libraries that it has mapped. */
#pragma once
#include "discover/job.h"
#include "image/image.h"
#include <sys/types.h>

/* One library in one process. */
struct module {
	const struct image *image; /* lives as long as the program */
	char *path;		   /* as the process names it, cleaned */
	uint64_t bias;		   /* an address of the image + bias = its address in the process */
	uint64_t start, end; /* the executable mapping, which names it in /proc/PID/map_files */
	uint64_t device, inode;
};

struct process {
	pid_t pid;	      /* in our own PID namespace */
	uint64_t start_ticks; /* with the pid, tells it from a later process */
	char name[64];	      /* cleaned */
	struct job job;
	VEC(struct module) modules;
	char *problem; /* why it, or one of its files, could not be examined; or NULL */
};

/* Reads a process's name, job and libraries. May block on a wedged process. 0 or -errno. */
int process_examine(pid_t pid, const char *debug_file, struct process *process);

/* process_examine() on a task of its own. */
struct examination {
	struct task *task;
	pid_t pid;
	uint64_t started_ns;
	const char *debug_file;
	/* Valid once the task has finished. */
	int result;
	struct process process;
};

/* task_release(examination->task) frees it. */
struct examination *examination_start(pid_t pid, const char *debug_file);

/* Opens the very file that is mapped, even if deleted or replaced. A descriptor, or -errno. */
int module_open(pid_t pid, const struct module *module);

/* Locates the first file that the process runs code from, without an image. 0 or -errno. */
int module_of_code(pid_t pid, struct module *module);

void process_copy(struct process *to, const struct process *from);
void process_free(struct process *process);

/* The fields of /proc/PID/stat that we use. Reading them never blocks. */
struct process_stat {
	char name[16];
	char state;
	pid_t parent;
	bool kernel_thread;
	bool forked; /* and has not called exec since */
	uint64_t start_ticks;
};

int process_stat(pid_t pid, struct process_stat *stat);

/* Whether the pids in /proc are those of our own PID namespace. */
bool proc_is_ours(void);

/* Whether we may open other processes' mappings. If not, says so, with the remedy. */
bool require_privileges(const char *command);
