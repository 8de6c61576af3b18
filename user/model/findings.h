/* What is wrong with a job, in plain words and with the evidence. Pure: it only reads the model. */
#pragma once
#include "model/reading.h"

struct culprit {
	const char *host; /* not owned */
	pid_t pid;
	int rank, gpu; /* -1 if not known */
};

struct finding {
	const char *verdict; /* "straggler", "proxy-starved" or "mismatch" */
	bool is_fault;	     /* the job computes wrongly, not just slowly */
	uint64_t comm;	     /* 0 if not known */
	VEC(struct culprit) culprits;
	char *text, *advice;
	json_t *evidence; /* an object with the figures that the text quotes */
};

typedef VEC(struct finding) finding_list;
typedef VEC(struct pace) pace_list;

/* Every finding that one node's reading supports. */
void find_in_reading(const struct reading *reading, finding_list *findings);

/* The reading's ranks, pointing into it. */
void paces_of_reading(const struct reading *reading, pace_list *paces);
/* Takes ranks of any hosts and communicators, and reorders them. */
void find_stragglers(pace_list *paces, finding_list *findings);

/* Whether a thread with these totals spends a large part of its time waiting for a CPU. */
bool is_starved(const uint64_t *totals);
/* Adds a finding if the proxy of this row is. */
void find_starvation(const struct row *row, const char *host, finding_list *findings);

void add_mismatch(const struct mismatch *mismatch, finding_list *findings);

/* Adds notes on how to take the reading's figures: estimates, losses, what cannot be seen. */
void explain_reading(struct reading *reading);

/* A new string: "rank 2 (n1, pid 811, GPU 3)". */
char *culprit_text(const struct culprit *culprit);

void findings_free(finding_list *findings);
