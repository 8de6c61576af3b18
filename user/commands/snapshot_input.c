#include "commands/snapshot_input.h"
#include "backends/nccl/watch.h"
#include "base/log.h"
#include "base/progress.h"

void refuse_target_with_files(const char *command, const struct target *target,
			      const path_list *files)
{
	if (files->len && (target->pids.len || target->cgroup || target->debug_file))
		usage_error(
			"%s: -p, --cgroup and --debug-file choose processes, not snapshots; give them to `ncclbpf snapshot`",
			command);
}

struct run *watch_with_progress(const struct target *target, uint64_t wait_ns)
{
	progress_wait("watching whether the ranks move", wait_ns);
	return watch_node(target, wait_ns);
}

bool load_this_node(const struct target *target, struct run *snapshot, struct fleet *fleet)
{
	if (!snapshot)
		return false;
	fleet_add_local(fleet, snapshot);
	run_free(snapshot);
	fleet_finish(fleet, NULL);
	if (!fleet->process_count)
		target_report_nothing(target);
	return fleet->process_count;
}

static bool has_chosen(const struct fleet *fleet)
{
	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			if (!(*process)->superseded)
				return true;
		}
	}
	return fleet->recorded.len;
}

bool load_files(const path_list *files, const char *job, struct input *input, struct fleet *fleet,
		bool *all_read)
{
	progress_read();
	vec_for_each (path, files)
		*all_read &= !input_read(input, *path);
	progress_wait("merging", 0);
	fleet_input_finish(input);
	input_report(input);
	if (!fleet->runs.len && *all_read)
		log_error(
			"no snapshot in the input; give it the output of `ncclbpf snapshot`, one record a line, or the folder of --record, which is empty until a job hangs or ends");
	if (!fleet->runs.len)
		return false;
	fleet_finish(fleet, job);
	if (job && !has_chosen(fleet))
		log_error(
			"no process in the input belongs to job '%s'; without --job, each verdict names its job",
			job);
	return !job || has_chosen(fleet);
}
