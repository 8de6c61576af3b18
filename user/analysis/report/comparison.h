/* Two runs of one job: whether its step has changed, and what accounts for that. */
#pragma once
#include "analysis/report/report.h"

/* One thing that differs. It is a quantity, or else it has words for before and after. */
struct run_change {
	const char *name; /* as in JSON: "step.compute", "slow-link" */
	char *subject;	  /* the group, library or setting that it is of; or NULL */
	double before, after;
	const char *unit;
	char *before_text, *after_text;
	double explains_ns; /* of the change in the step, with its sign; 0 if that is not known */
	char *summary;
	const struct finding *finding; /* that it is; or NULL */
};

typedef VEC(struct run_change) run_change_list;

struct comparison {
	struct step_statistics before, after;
	double noise_ns; /* a smaller change in the median says nothing */
	bool has_changed;
	char *summary;
	/* The step's if it has changed, then those that account for most of it, then the rest. */
	run_change_list changes;
};

/* One of the two runs, and the job in it that is compared. */
struct compared_run {
	const struct report *report;
	const struct fleet *fleet;
	const struct traced_job *job;
};

/* Gives NULL, or as a new string the reason why the runs cannot be compared. */
char *comparison_make(struct comparison *comparison, struct compared_run before,
		      struct compared_run after);
void comparison_free(struct comparison *comparison);

/* Its parts. */

/* A class of communicators in both runs. Either is NULL in a run that has no such class. */
struct class_pair {
	const struct comm_class *before, *after;
};

typedef VEC(struct class_pair) class_pair_list;

/* likeness.c: chooses each run's job and pairs their classes; or gives a reason, as above. */
char *match_runs(struct compared_run *before, struct compared_run *after, class_pair_list *pairs);
/* setup_changes.c: appends those of transport, algorithm, settings and versions, in that order. */
void find_setup_changes(const struct compared_run *before, const struct compared_run *after,
			run_change_list *changes);
