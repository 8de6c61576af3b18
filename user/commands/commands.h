/* The subcommands, and the options that several of them share. */
#pragma once
#include "base/duration.h"
#include "model/selection.h"
#include "proc/discovery/target.h"
#include <argp.h>
#include <stdio.h>

/* Each takes its own name as argv[0] and returns the exit status. */
int command_attach(int argc, char **argv);
int command_counters(int argc, char **argv);
int command_diagnose(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_list(int argc, char **argv);
int command_report(int argc, char **argv);
int command_serve(int argc, char **argv);
int command_snapshot(int argc, char **argv);
int command_stacks(int argc, char **argv);
int command_top(int argc, char **argv);
/* The verbs of `counters`. */
int command_counters_check(int argc, char **argv);
int command_counters_list(int argc, char **argv);

/* -p, --cgroup, --job, --debug-file and -v: a child parser whose input is a struct target. */
extern const struct argp target_argp;

/* --budget and --exact. Its input is a double: a share of a thread's time, or 0 for no limit. */
extern const struct argp budget_argp;

/* --record, --stuck-after and the like. Its input is a struct sentry_options. */
extern const struct argp record_argp;

/* Parses the arguments, or exits with EXIT_USAGE. It adds -h to the options. */
void parse_arguments(const struct argp *argp, int argc, char **argv, void *input);

/* Adds the counters of -e NAME,..., or exits with EXIT_USAGE. */
void parse_counters(struct selection *selection, const char *names);

/* The value of `option`, or a usage error that gives its range. */
double parse_number(const char *option, const char *text, double min, double max);

/* Likewise for a time such as 1m30s, in nanoseconds. A number without a unit counts `bare_ns` each.
 */
uint64_t parse_duration(const char *option, const char *text, uint64_t bare_ns, uint64_t min_ns,
			uint64_t max_ns);

/* Follows an option, and gives it another name that --help does not list. */
#define OPTION_SYNONYM(name, letter)                                      \
	{                                                                 \
		name, letter, NULL, OPTION_ALIAS | OPTION_HIDDEN, NULL, 0 \
	}

/* Flushes a result. If it was not all written, says so and returns EXIT_ERROR, else `status`. */
int finish_output(FILE *stream, const char *name, int status);

struct reading;
/* Prints a note on standard error, after its pid and the rank that the reading has for that. */
void log_note(const struct note *note, const struct reading *reading);
