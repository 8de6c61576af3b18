#include "commands/snapshot_input.h"
#include "base/log.h"

void refuse_target_with_files(const char *command, const struct target *target,
			      const path_list *files)
{
	if (files->len && (target->pids.len || target->cgroup || target->job || target->debug_file))
		usage_error(
			"%s: -p, --cgroup, --job and --debug-file choose processes, not snapshots; give them to `ncclbpf snapshot`",
			command);
}

bool load_this_node(const struct target *target, struct run *snapshot, struct fleet *fleet)
{
	if (!snapshot)
		return false;
	fleet_add_local(fleet, snapshot);
	run_free(snapshot);
	if (!fleet->process_count)
		target_report_nothing(target);
	return fleet->process_count;
}

bool load_files(const path_list *files, struct input *input, struct fleet *fleet, bool *all_read)
{
	vec_for_each (path, files)
		*all_read &= !input_read(input, *path);
	fleet_input_finish(input);
	input_report(input);
	fleet->hosts_failed = input->failed.len;
	if (!fleet->runs.len && *all_read)
		log_error(
			"no snapshot in the input; give it the output of `ncclbpf snapshot`, one record a line");
	return fleet->runs.len;
}
