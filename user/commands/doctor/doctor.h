/* Whether this host can trace, found out by trying. */
#pragma once
#include "base/base.h"

enum outcome { OUTCOME_OK, OUTCOME_WARNING, OUTCOME_FAILED, OUTCOME_SKIPPED };

struct result {
	enum outcome outcome;
	char detail[256];
	const char *remedy; /* a literal, with a warning or a failure */
};

/* Each comes after those that it needs. */
enum check_id {
	CHECK_PROC,
	CHECK_PRIVILEGES,
	CHECK_NAMESPACES,
	CHECK_PROCESSES,
	CHECK_SANDBOX,
	CHECK_BTF,
	CHECK_BPF,
	CHECK_LOCKDOWN,
	CHECK_PROGRAMS,
	CHECK_UPROBES,
	CHECK_FOLLOWING,
	CHECK_QUOTAS,
	CHECK_COUNT
};

struct check {
	const char *name;
	void (*run)(struct result *result);
	unsigned needs; /* a bit for each check without which this one would only fail again */
};

extern const struct check checks[CHECK_COUNT];
/* For a failure whose cause may be ours. */
extern const char report_remedy[];

/* Fills in results[id], given those before it. */
void doctor_run(enum check_id id, struct result results[CHECK_COUNT]);

/* For the checks. */
void result_set(struct result *result, enum outcome outcome, const char *remedy, const char *format,
		...) PRINTF(4);
/* Fails with "`action`: cause" and the remedy for a call that is refused despite capabilities. */
void result_refused(struct result *result, const char *action, int error);

/* access.c: what this process may see and do */
bool has_capability(int capability);
void check_proc(struct result *result);
void check_privileges(struct result *result);
void check_namespaces(struct result *result);
void check_processes(struct result *result);
void check_sandbox(struct result *result);

/* features.c: what the kernel offers */
void check_btf(struct result *result);
void check_bpf(struct result *result);
void check_lockdown(struct result *result);
void check_programs(struct result *result);
void check_uprobes(struct result *result);
void check_following(struct result *result);
void check_quotas(struct result *result);
