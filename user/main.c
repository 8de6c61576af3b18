/* Picks the subcommand. */
#include "base/log.h"
#include "commands/commands.h"
#include <string.h>

static const struct command {
	const char *name;
	int (*run)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{ "attach", command_attach, "Trace running jobs and say where their time goes" },
	{ "top", command_top, "Watch each rank live" },
	{ "list", command_list, "Show the ranks on this node and what can be traced in each" },
	{ "diagnose", command_diagnose, "Name the rank that hangs a job" },
	{ "stacks", command_stacks,
	  "Show where each rank is, with ranks in the same place merged" },
	{ "snapshot", command_snapshot, "Print this node's state, for diagnose to merge" },
	{ "report", command_report, "Merge the output of attach -j from many nodes" },
	{ "serve", command_serve, "Export metrics to Prometheus" },
	{ "counters", command_counters, "List counters, or check ROCm counter definitions" },
	{ "doctor", command_doctor, "Check that this host can trace" },
};

static void print_help(FILE *stream)
{
	fputs("Usage: ncclbpf COMMAND [OPTION...]\n"
	      "Trace NCCL, RCCL, ROCm and HPX in jobs that are already running.\n\n",
	      stream);
	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		fprintf(stream, "  %-10s %s\n", commands[i].name, commands[i].summary);
	fputs("\nExamples:\n"
	      "  sudo ncclbpf attach -d 10                    why is the job on this node slow?\n"
	      "  sudo ncclbpf diagnose                        why does it hang?\n"
	      "  ncclbpf diagnose /var/lib/ncclbpf            why did it die? See serve --record\n\n"
	      "`ncclbpf COMMAND --help` has the options. Exit status: 0 fine, 1 error, 2 usage,\n"
	      "3 a fault found in the job.\n",
	      stream);
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
		print_help(stdout);
		return finish_output(stdout, "standard output", EXIT_OK);
	}
	if (!strcmp(argv[1], "--version")) {
		puts("ncclbpf " VERSION);
		return finish_output(stdout, "standard output", EXIT_OK);
	}
	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		if (strcmp(argv[1], commands[i].name) != 0)
			continue;
		char name[32]; /* argp takes the program's name from argv[0] */

		snprintf(name, sizeof(name), "ncclbpf %s", commands[i].name);
		argv[1] = name;
		return commands[i].run(argc - 1, argv + 1);
	}
	usage_error("no command '%s'; `ncclbpf --help` lists them", argv[1]);
}
