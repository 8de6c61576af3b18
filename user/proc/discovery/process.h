/* A process, and the traceable libraries that it has mapped. */
#pragma once
#include "elf/image.h"
#include "model/claim.h"
#include "model/job.h"
#include "model/note.h"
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
	struct told_rank told;
	struct trainer trainer; /* what of that holds among those that target_discover() found */
	VEC(struct module) modules;
	struct note problem; /* why it, or one of its files, could not be examined */
	bool try_again;	     /* that was a shortage of our own */
	pid_t parent;
	bool is_fork;	  /* that has not called exec */
	int64_t code_kib; /* in its libraries */
	/*
	 * It is a fork that has only its parent's libraries and does not use them, as a data loader
	 * is. There can be hundreds, and each probe slows every attach and detach on that file.
	 */
	bool is_loader;
};

struct process_query {
	const char *debug_file;
	/* The parent of a fork, as examined earlier, or NULL. It spares reading a loader's
	 * mappings. */
	const struct process *origin;
	bool has_new_code;	/* since it was forked, so they must be read after all */
	bool wants_early_ranks; /* which have no library yet, so every environment is read */
};

/* Reads a process's name, job and libraries. May block on a wedged process. 0 or -errno. */
int process_examine(pid_t pid, const struct process_query *query, struct process *process);
/* Whether its forks are data loaders for as long as they start no thread in its libraries. */
bool process_has_loaders(const struct process *process);

/* Opens the very file that is mapped, even if deleted or replaced. A descriptor, or -errno. */
int module_open(pid_t pid, const struct module *module);

/* Locates the first file that the process runs code from, without an image. 0 or -errno. */
int module_of_code(pid_t pid, struct module *module);

void process_copy(struct process *to, const struct process *from);
void process_free(struct process *process);

/* Whether we may open other processes' mappings. If not, says so, with the remedy. */
bool require_privileges(const char *command);
