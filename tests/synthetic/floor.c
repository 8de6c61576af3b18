/*
 * usage: floor PID FLOOR.BPF.O
 * Puts an empty program on the sites that ncclbpf would probe, until standard input ends.
 */
#include "base/log.h"
#include "proc/discovery/process.h"
#include "trace/uprobes.h"

int main(int argc, char **argv)
{
	struct bpf_object *object = argc == 3 ? bpf_object__open_file(argv[2], NULL) : NULL;
	struct process process;

	if (!object ||
	    process_examine(strtol(argv[1], NULL, 10), &(struct process_query){ 0 }, &process) ||
	    !process.modules.len)
		usage_error("usage: floor PID FLOOR.BPF.O");
	const struct module *module = process.modules.items;
	struct uprobes uprobes = { .program = bpf_object__next_program(object, NULL),
				   .multi = uprobes_have_multi(),
				   .pid = process.pid,
				   .file = module_open(process.pid, module),
				   .bias = module->bias };

	for (uint32_t i = 0; i < module->image->site_count; i++)
		*vec_push(&uprobes.sites) = module->image->sites[i];
	if (uprobes.multi)
		bpf_program__set_expected_attach_type(uprobes.program, ATTACH_UPROBE_MULTI);
	if (bpf_object__load(object) || uprobes_arm(&uprobes)) {
		log_error("cannot arm the floor");
		return EXIT_ERROR;
	}
	puts("armed");
	fflush(stdout);
	while (getchar() != EOF)
		;
	return EXIT_OK;
}
