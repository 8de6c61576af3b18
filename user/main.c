/* Picks the subcommand. */
#include "base/log.h"
#include "base/spelling.h"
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
	      "`ncclbpf help COMMAND` or -h has the options, and `ncclbpf version` the version.\n"
	      "A time may have the units " DURATION_UNITS ", as in 1m30s.\n"
	      "Exit status: 0 fine, 1 error, 2 usage, 3 a fault found in the job.\n",
	      stream);
}

static bool asks_for_help(const char *word)
{
	return !strcmp(word, "help") || !strcmp(word, "--help") || !strcmp(word, "-h");
}

static bool asks_for_version(const char *word)
{
	return !strcmp(word, "version") || !strcmp(word, "--version") || !strcmp(word, "-V");
}

static _Noreturn void refuse_command(const char *typed)
{
	const char *names[ARRAY_LEN(commands) + 3] = { "help", "version" };

	for (size_t i = 0; i < ARRAY_LEN(commands); i++)
		names[i + 2] = commands[i].name;

	const char *likely = likely_name(typed + strspn(typed, "-"), names);
	if (likely)
		usage_error("no command '%s'; did you mean %s? `ncclbpf --help` lists them", typed,
			    likely);
	usage_error("no command '%s'; %s`ncclbpf --help` lists them", typed,
		    *typed == '-' ? "options come after the command, and " : "");
}

/* argv[0] is the command's name. */
static int run_command(int argc, char **argv)
{
	for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
		if (strcmp(argv[0], commands[i].name) != 0)
			continue;
		static char name[32]; /* argp takes the program's name from argv[0] */

		snprintf(name, sizeof(name), "ncclbpf %s", commands[i].name);
		argv[0] = name;
		return commands[i].run(argc, argv);
	}
	refuse_command(argv[0]);
}

/* Only `counters` has verbs. Other words are left out, so that nothing can be run by mistake. */
static int print_help_of(char *command, char *verb)
{
	if (verb && !strcmp(command, "counters"))
		return run_command(3, (char *[]){ command, verb, "--help", NULL });
	return run_command(2, (char *[]){ command, "--help", NULL });
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		print_help(stderr);
		return EXIT_USAGE;
	}
	if (asks_for_version(argv[1]))
		puts("ncclbpf " VERSION);
	else if (!asks_for_help(argv[1]))
		return run_command(argc - 1, argv + 1);
	else if (argc > 2 && !asks_for_help(argv[2]) && !asks_for_version(argv[2]))
		return print_help_of(argv[2], argv[3]);
	else
		print_help(stdout);
	return finish_output(stdout, "standard output", EXIT_OK);
}
