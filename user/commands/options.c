#include "base/log.h"
#include "commands/commands.h"
#include "model/note_owners.h"
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum { OPTION_CGROUP = 0x1000, OPTION_JOB, OPTION_DEBUG_FILE, OPTION_BUDGET, OPTION_EXACT };

static const struct argp_option target_options[] = {
	{ "pid", 'p', "PID,...", 0, "These processes and their descendants", 0 },
	{ "cgroup", OPTION_CGROUP, "PATH", 0, "The processes in this cgroup folder and below", 0 },
	{ "job", OPTION_JOB, "ID", 0,
	  "A Slurm job or job.step, a pod by UID or NAMESPACE/NAME, a container id or a run id",
	  0 },
	{ "debug-file", OPTION_DEBUG_FILE, "FILE", 0, "Debug information for a stripped NCCL", 0 },
	{ "verbose", 'v', NULL, 0, "Explain each step on standard error", 0 },
	{ 0 },
};

/* Blanks separate too, so that -p "$(pidof python)" works. */
static void parse_pids(struct target *target, const char *text)
{
	static const char separators[] = ", \t\r\n";
	const char *next = text + strspn(text, separators);

	do {
		char *end;
		long pid = strtol(next, &end, 10);

		if (end == next || pid < 1 || pid > INT_MAX || !strchr(separators, *end))
			usage_error("-p '%s': not a list of process ids; write it as -p 811,812",
				    text);
		*vec_push(&target->pids) = pid;
		next = end + strspn(end, separators);
	} while (*next);
}

static error_t parse_target_option(int key, char *value, struct argp_state *state)
{
	struct target *target = state->input;

	switch (key) {
	case 'p':
		parse_pids(target, value);
		return 0;
	case OPTION_CGROUP:
		target->cgroup = value;
		return 0;
	case OPTION_JOB:
		if (!*value)
			usage_error("--job: the id is empty; `ncclbpf list` shows the jobs here");
		target->job = value;
		return 0;
	case OPTION_DEBUG_FILE:
		target->debug_file = value;
		return 0;
	case 'v':
		log_verbose = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp target_argp = { .options = target_options, .parser = parse_target_option };

static const struct argp_option budget_options[] = {
	{ "budget", OPTION_BUDGET, "PERCENT", 0,
	  "The most that probes may take of any thread's time (1; for serve, 0.25). Past it they go in for windows, and counts are scaled",
	  0 },
	{ "exact", OPTION_EXACT, NULL, 0, "Count everything, whatever it costs the job", 0 },
	{ 0 },
};

static error_t parse_budget_option(int key, char *value, struct argp_state *state)
{
	double *budget = state->input;

	if (key != OPTION_BUDGET && key != OPTION_EXACT)
		return ARGP_ERR_UNKNOWN;
	if (state->hook && state->hook != (void *)(intptr_t)key)
		usage_error("--exact means no budget; give it or --budget, not both");
	state->hook = (void *)(intptr_t)key;
	if (key == OPTION_BUDGET)
		value[strcspn(value, "%")] = '\0';
	*budget = key == OPTION_EXACT ? 0 : parse_number("--budget", value, 0.01, 100) / 100;
	return 0;
}

const struct argp budget_argp = { .options = budget_options, .parser = parse_budget_option };

/* These come last, so a command's own option with the same letter wins. */
static const struct argp_option fallback_options[] = {
	{ NULL, 'h', NULL, OPTION_HIDDEN, NULL, 0 },
	{ NULL, 'd', "TIME", OPTION_HIDDEN | OPTION_ARG_OPTIONAL, NULL, 0 },
	OPTION_SYNONYM(NULL, 'w'),
	OPTION_SYNONYM(NULL, 'I'),
	{ 0 },
};

static error_t parse_fallback_option(int key, UNUSED char *value, struct argp_state *state)
{
	if (key == 'd' || key == 'w' || key == 'I')
		usage_error(
			"`%s` has no -%c; attach, diagnose and snapshot take -d or -w for how long to look, and attach and top take -I for how often",
			state->name, key);
	if (key != 'h')
		return ARGP_ERR_UNKNOWN;
	argp_state_help(state, state->out_stream, ARGP_HELP_STD_HELP);
	return 0;
}

void parse_arguments(const struct argp *argp, int argc, char **argv, void *input)
{
	static const struct argp fallback = { .options = fallback_options,
					      .parser = parse_fallback_option };
	VEC(struct argp_child) children = { 0 };
	struct argp whole = *argp;

	for (const struct argp_child *child = argp->children; child && child->argp; child++)
		*vec_push(&children) = *child;
	vec_push(&children)->argp = &fallback;
	vec_push(&children); /* ends the list */
	whole.children = children.items;
	argp_err_exit_status = EXIT_USAGE;
	if (argp_parse(&whole, argc, argv, ARGP_IN_ORDER, NULL, input))
		exit(EXIT_USAGE);
	vec_free(&children);
}

void parse_counters(struct selection *selection, const char *names)
{
	char *copy = xstrdup(names), *rest = copy;
	bool any = false;

	for (const char *pattern; (pattern = strtok_r(NULL, ", \t\r\n", &rest)); any = true) {
		if (!selection_add(selection, pattern))
			usage_error(
				"no counter '%s'; did you mean %s? `ncclbpf counters list` has them all",
				pattern, nearest_counter_name(pattern));
	}
	if (!any)
		usage_error("no counter is named; `ncclbpf counters list` has them all");
	free(copy);
}

double parse_number(const char *option, const char *text, double min, double max)
{
	char *end;
	double value = strtod(text, &end);

	if (end == text || *end || !(value >= min && value <= max))
		usage_error("%s '%s': give a number from %.10g to %.10g", option, text, min, max);
	return value;
}

uint64_t parse_duration(const char *option, const char *text, uint64_t bare_ns, uint64_t min_ns,
			uint64_t max_ns)
{
	double ns = round(duration_parse(text, bare_ns));

	if (!(ns >= min_ns && ns <= max_ns))
		usage_error("%s '%s': give a time from %s to %s; the units are " DURATION_UNITS
			    ", as in 1m30s, and a bare 1 is %s",
			    option, text, duration_text(min_ns).text, duration_text(max_ns).text,
			    duration_text(bare_ns).text);
	return ns;
}

int finish_output(FILE *stream, const char *name, int status)
{
	errno = 0;
	if (!fflush(stream) && !ferror(stream))
		return status;
	log_error("cannot write to %s: %s; the result is incomplete", name,
		  errno ? strerror(errno) : "an earlier write failed");
	return EXIT_ERROR;
}

void log_note(const struct note *note, const struct reading *reading)
{
	if (note->pid)
		log_status("%s: %s", note_owners_phrase(reading, &(int){ note->pid }, 1, 1).text,
			   note->text);
	else
		log_status("%s", note->text);
}
