/*
 * Jobs whose NCCL or RCCL cannot be read, as its layout is not known. They show no communicator, so
 * they are judged by PyTorch's state, their stacks and their settings.
 */
#pragma once
#include "analysis/hang/rules.h"

/* It has the library, and nothing is known of its communicators. */
bool process_is_unread(const struct seen_process *process);
/* Whether all but its library was seen in full. */
bool process_is_witness(const struct seen_process *process);
/* It has no communicator, and some rank is unread. */
bool job_is_unread(const struct job_view *job);

rule rule_unread_absent, rule_unread_stacks;
/* For such a job to which no rule applies. It concludes nothing if no rank could be judged. */
void conclude_unread(struct verdict *verdict);
/* For any verdict on it: what could not be seen, and how the ranks' settings differ. */
void describe_unread(struct verdict *verdict);
/* Adds a verdict for each such job that is stuck, and whose ranks no launch ties together. */
void judge_unread_unlaunched(const struct cluster *cluster, finding_list *findings);
