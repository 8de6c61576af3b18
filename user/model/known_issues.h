/* What may harm a process because of how it is set up. docs/setup.md has the table in words. */
#pragma once
#include "model/setup.h"

/* What a known issue needs, beside the release. */
enum issue_condition {
	IF_PINNED,     /* the main thread may run on fewer CPUs than its parent */
	IF_ARM,	       /* the CPU is aarch64 */
	IF_MIXED_CPUS, /* the job's hosts have different kinds of CPU */
	IF_LARGE,      /* the job has more than `ranks` ranks */
	IF_ABORTING,   /* the process has aborted a communicator */
};

struct known_issue {
	const char *first, *fixed; /* releases of NCCL; `first` is "" where its source gives none */
	enum issue_condition condition;
	int ranks;
	const char *what, *source;
};

/* What is known of a process and its job. What is left at zero meets no condition. */
struct issue_context {
	const char *version; /* of NCCL; or NULL */
	const struct process_setup *setup;
	const char *cpu; /* its SETTING_CPU, or NULL */
	int ranks;
	bool has_mixed_cpus, is_aborting;
};

enum { KNOWN_ISSUE_COUNT = 6 };

extern const struct known_issue known_issues[KNOWN_ISSUE_COUNT];

bool issue_applies(const struct known_issue *issue, const struct issue_context *context);

/* The warnings, as notes of the process. Each has no text if it does not apply. */
struct note issue_note(pid_t pid, const struct known_issue *issue,
		       const struct issue_context *context);
struct note fallback_note(pid_t pid, const struct process_setup *setup);
