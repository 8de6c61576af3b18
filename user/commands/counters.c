/* `ncclbpf counters`: picks the verb. */
#include "base/log.h"
#include "base/spelling.h"
#include "commands/commands.h"
#include <string.h>

static const char help[] =
	"Usage: ncclbpf counters list [-j] [NAME...]\n"
	"  or:  ncclbpf counters check [OPTION...] FILE...\n"
	"List the counters that -e can name, or validate ROCm counter definitions.\n"
	"Each verb has a --help of its own.\n";

int command_counters(int argc, char **argv)
{
	const char *verb = argc > 1 ? argv[1] : "";

	if (!strcmp(verb, "--help") || !strcmp(verb, "-h")) {
		fputs(help, stdout);
		return EXIT_OK;
	}
	if (!strcmp(verb, "list")) {
		argv[1] = "ncclbpf counters list";
		return command_counters_list(argc - 1, argv + 1);
	}
	if (!strcmp(verb, "check")) {
		argv[1] = "ncclbpf counters check";
		return command_counters_check(argc - 1, argv + 1);
	}
	const char *likely = likely_name(verb, (const char *[]){ "list", "check", NULL });
	if (likely)
		usage_error("counters: no verb '%s'; did you mean %s?", verb, likely);
	usage_error("counters: say what to do: `counters list` or `counters check FILE...`");
}
