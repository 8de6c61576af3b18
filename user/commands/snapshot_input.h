/* Where `diagnose` and `stacks` get their snapshots: from this node, or from files. */
#pragma once
#include "proc/discovery/target.h"
#include "records/records.h"

typedef VEC(const char *) path_list;

/* Exits with EXIT_USAGE if there are files, and options that choose processes too. */
void refuse_target_with_files(const char *command, const struct target *target,
			      const path_list *files);

/* watch_node(), with a line of progress that the caller ends. */
struct run *watch_with_progress(const struct target *target, uint64_t wait_ns);

/*
 * These two leave the fleet finished. They say why, and give false, if there is nothing to work on.
 * The first takes over what watch_node() gave for the target, which may be NULL.
 */
bool load_this_node(const struct target *target, struct run *snapshot, struct fleet *fleet);
/*
 * A file that cannot be read costs only its own hosts, and clears *all_read. The caller ends the
 * line of progress.
 */
bool load_files(const path_list *files, const char *job, struct input *input, struct fleet *fleet,
		bool *all_read);
