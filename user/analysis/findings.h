/* The rules for a job that runs: what is wrong with it, in plain words and with the evidence. */
#pragma once
#include "model/finding.h"
#include "model/reading.h"

/* Faults first, then by kind, then the costliest. */
void findings_sort(finding_list *findings);
/* The findings that compare no ranks' times: mismatches and starved proxies. */
void find_in_rows(const struct reading *reading, finding_list *findings);

/* Takes ranks of any hosts and communicators. It finds pauses too. */
void find_stragglers(const timing_refs *timings, finding_list *findings);
/* Gives such a finding its summary and advice anew. `group` is its communicator's, or NULL. */
void word_lateness(struct finding *finding, const char *group);
/* Whether a thread with these totals spends a large part of its time waiting for a CPU. */
bool is_starved(const uint64_t *totals);
void add_mismatch(const struct mismatch *mismatch, finding_list *findings);

/* Adds a note for each rank whose lateness would not show, with the reason. */
void explain_unjudged(struct reading *reading);
/* Adds notes on how to take the reading's figures: estimates, and what cannot be seen. */
void explain_reading(struct reading *reading);
