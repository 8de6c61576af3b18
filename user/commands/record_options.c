/* The options of the recorder, which `serve` and `attach` share. */
#include "base/log.h"
#include "commands/commands.h"
#include "recorder/sentry.h"

enum {
	OPTION_RECORD = 0x2000,
	OPTION_RECORD_SIZE,
	OPTION_RECORD_AGE,
	OPTION_STUCK_AFTER,
	OPTION_ON_STUCK,
	OPTION_ON_STUCK_LIMIT,
};

#define BYTES_PER_MB 1e6

static const struct argp_option options[] = {
	{ "record", OPTION_RECORD, "DIR", 0,
	  "Keep the evidence of hangs and deaths in DIR, for `ncclbpf diagnose DIR`", 0 },
	{ "record-size", OPTION_RECORD_SIZE, "MB", 0, "The most that this host keeps there (256)",
	  0 },
	{ "record-age", OPTION_RECORD_AGE, "DAYS", 0, "For how long it keeps an incident (14)", 0 },
	{ "stuck-after", OPTION_STUCK_AFTER, "SECONDS", 0,
	  "Take a snapshot of a job that has stood still for this long, and log the verdict (30; 0 for never)",
	  0 },
	{ "on-stuck", OPTION_ON_STUCK, "COMMAND", 0,
	  "Then run this with sh, once an incident, with the facts in NCCLBPF_* variables", 0 },
	{ "on-stuck-limit", OPTION_ON_STUCK_LIMIT, "SECONDS", 0, "Kill it after this long (30)",
	  0 },
	{ 0 },
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct sentry_options *chosen = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		*chosen =
			(struct sentry_options){ .after_ns = 30 * NS_PER_SEC,
						 .limits = { 256 * BYTES_PER_MB, 14 * NS_PER_DAY },
						 .command_limit_ns = 30 * NS_PER_SEC };
		return 0;
	case OPTION_RECORD:
		if (!*value)
			usage_error("--record: the name is empty; give a folder");
		chosen->folder = value;
		return 0;
	case OPTION_RECORD_SIZE:
		chosen->limits.bytes = parse_number("--record-size", value, 1, 1e6) * BYTES_PER_MB;
		return 0;
	case OPTION_RECORD_AGE:
		chosen->limits.age_ns = parse_duration("--record-age", value, NS_PER_DAY,
						       NS_PER_MINUTE, 3650 * NS_PER_DAY);
		return 0;
	case OPTION_STUCK_AFTER:
		chosen->after_ns =
			parse_duration("--stuck-after", value, NS_PER_SEC, 0, NS_PER_DAY);
		chosen->is_asked_for = true;
		return 0;
	case OPTION_ON_STUCK:
		chosen->command = value;
		return 0;
	case OPTION_ON_STUCK_LIMIT:
		chosen->command_limit_ns = parse_duration("--on-stuck-limit", value, NS_PER_SEC,
							  100 * NS_PER_MS, NS_PER_DAY);
		return 0;
	case ARGP_KEY_END:
		if (chosen->command && !chosen->after_ns)
			usage_error(
				"--on-stuck would never run with --stuck-after 0; leave one out");
		chosen->is_asked_for |= chosen->folder || chosen->command;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp record_argp = { .options = options, .parser = parse_option };
