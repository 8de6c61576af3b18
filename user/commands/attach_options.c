#include "base/log.h"
#include "commands/attach.h"
#include <string.h>

enum { OPTION_PER_THREAD = 0x100, OPTION_SUMMARY, OPTION_TRACE, OPTION_HTML };

static const struct argp_option option_list[] = {
	{ "duration", 'd', "SECONDS", 0, "Stop after this long, such as 10 or 1m30s", 0 },
	OPTION_SYNONYM("wait", 'w'),
	{ "interval", 'I', "MS", 0, "Print what has changed this often, such as 500 or 2s", 0 },
	{ "summary", OPTION_SUMMARY, NULL, 0, "With -I, also print the whole run at the end", 0 },
	{ "event", 'e', "NAME,...", 0, "Show these counters; globs work", 0 },
	{ "per-thread", OPTION_PER_THREAD, NULL, 0, "Add a row for each thread and peer", 0 },
	{ "field-separator", 'x', "SEP", 0, "Print fields separated by SEP", 0 },
	{ "json", 'j', NULL, 0, "Print JSON, one object a line", 0 },
	{ "output", 'o', "FILE", 0, "Write the result to FILE", 0 },
	{ "trace", OPTION_TRACE, "FILE", 0, "Also write a timeline for Perfetto to FILE", 0 },
	HTML_OPTION(OPTION_HTML),
	{ 0 },
};

static const char help[] =
	"Trace running jobs and say where their time goes. With no target, trace every process that has NCCL, RCCL, rocprofiler-sdk or HPX, now or later. Ctrl-C prints the summary."
	"\vExamples:\n"
	"  ncclbpf attach -d 10                     everything on this node, for 10 s\n"
	"  ncclbpf attach -p 811 --per-thread       one process and its descendants\n"
	"  ncclbpf attach -I 1000 -e 'proxy.*'      a line a second for each counter\n"
	"  ncclbpf attach --exact -- ./train.sh     a whole run, with nothing estimated\n"
	"  ncclbpf attach --record DIR -- ./train.sh   keep the evidence if it dies\n"
	"  " ON_EVERY_NODE "ncclbpf attach -d 10 -j 2>&1 | ncclbpf report -";

static void set_format(struct attach_options *options, const struct format *format)
{
	if (options->format && options->format != format)
		usage_error("-j and -x are two formats; choose one");
	options->format = format;
}

static void check_options(struct attach_options *options)
{
	const struct target *target = &options->target;

	if (options->command && (target->pids.len || target->cgroup || target->job))
		usage_error("a COMMAND is a target already; leave out -p, --cgroup and --job");
	if (options->summary && !options->interval_ns)
		usage_error("--summary adds to -I; without -I the summary is printed anyway");
	if (options->html && ((options->output && !strcmp(options->html, options->output)) ||
			      (options->trace && !strcmp(options->html, options->trace))))
		usage_error("--html needs a file of its own, and not that of -o or --trace");
	if (!options->format)
		options->format = &text_format;
	options->figures.brief = options->format == &text_format;
}

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct attach_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->target;
		state->child_inputs[1] = &options->tracer.budget;
		state->child_inputs[2] = &options->extra;
		state->child_inputs[3] = &options->sentry;
		break;
	case 'd':
	case 'w':
		options->duration_ns =
			parse_duration("-d", value, NS_PER_SEC, NS_PER_MS, 1200 * NS_PER_DAY);
		break;
	case 'I':
		options->interval_ns =
			parse_duration("-I", value, NS_PER_MS, NS_PER_MS, 12 * NS_PER_DAY);
		break;
	case 'e':
		parse_counters(&options->figures.selection, value);
		break;
	case 'x':
		if (!*value || strpbrk(value, "\"\r\n"))
			usage_error(
				"-x: the separator cannot be empty, a quote or a line break; try -x,");
		options->separator = strcmp(value, "\\t") != 0 ? value : "\t";
		set_format(options, &csv_format);
		break;
	case 'j':
		set_format(options, &json_format);
		break;
	case 'o':
		options->output = value;
		break;
	case OPTION_PER_THREAD:
		options->figures.per_thread = true;
		break;
	case OPTION_TRACE:
		options->trace = value;
		break;
	case OPTION_HTML:
		options->html = value;
		break;
	case OPTION_SUMMARY:
		options->summary = true;
		break;
	case ARGP_KEY_ARG:
		/* A stray word must not be run as root. */
		if (!state->quoted)
			usage_error(
				"unexpected '%s'; name a process with -p PID, or a command after --",
				value);
		options->command = &state->argv[state->next - 1];
		state->next = state->argc;
		break;
	case ARGP_KEY_END:
		check_options(options);
		break;
	default:
		return ARGP_ERR_UNKNOWN;
	}
	return 0;
}

void attach_parse(struct attach_options *options, int argc, char **argv)
{
	static const struct argp_child children[] = { { &target_argp, 0, "What to trace:", 1 },
						      { &budget_argp, 0, "Overhead:", 2 },
						      { &extra_counters_argp, 0,
							"ROCm counters:", 3 },
						      { &record_argp, 0, "Hangs and deaths:", 4 },
						      { 0 } };
	static const struct argp argp = { .options = option_list,
					  .parser = parse_option,
					  .args_doc = "[-- COMMAND]",
					  .doc = help,
					  .children = children };

	*options = (struct attach_options){
		.tracer = { .target = &options->target,
			    .budget = DEFAULT_BUDGET,
			    .sample_ns = DEFAULT_SAMPLE_NS,
			    .warns = true },
	};
	parse_arguments(&argp, argc, argv, options);
}
