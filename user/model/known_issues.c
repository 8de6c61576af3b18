#include "model/known_issues.h"
#include <string.h>

#define RELEASE_NOTES(commit) "https://github.com/NVIDIA/nccl/commit/" commit

/* NVIDIA's notes say only "at large scale". So many ranks are our own guess at that. */
enum { LARGE_SCALE = 512 };

const struct known_issue known_issues[] = {
	{ "2.29.2", "2.30", IF_PINNED, 0,
	  "leaves the thread that made a communicator, and any that it starts, pinned to the CPUs near its GPU",
	  "https://github.com/NVIDIA/nccl/issues/2033" },
	{ "2.28.9", "2.29.3", IF_ARM, 0, "can hang on Arm, if it was built with GCC before 10",
	  RELEASE_NOTES("25368a7f") },
	{ "2.28", "2.28.9", IF_LARGE, LARGE_SCALE,
	  "can hang at large scale, from the order of operations between a caller and its proxy",
	  RELEASE_NOTES("dbc86fd0") },
	{ "2.26", "2.27.3", IF_LARGE, 80,
	  "can hang in all-to-all patterns of more than 80 ranks, as seen on multi-node NVLink",
	  RELEASE_NOTES("72d24320") },
	{ "", "2.26.2", IF_MIXED_CPUS, 0,
	  "can hang where hosts have different CPUs, since their ranks tune differently",
	  RELEASE_NOTES("f44ac759") },
	{ "", "2.26.2", IF_ABORTING, 0,
	  "can hang in ncclCommAbort, with its proxy thread spinning on the network",
	  RELEASE_NOTES("f44ac759") },
};

bool issue_applies(const struct known_issue *issue, const struct issue_context *context)
{
	const struct process_setup *setup = context->setup;

	if (setup->is_rccl || !context->version || !*context->version ||
	    strverscmp(context->version, issue->first) < 0 ||
	    strverscmp(context->version, issue->fixed) >= 0)
		return false;
	switch (issue->condition) {
	case IF_PINNED:
		return setup->cpus && setup->cpus < setup->parent_cpus;
	case IF_ARM:
		return context->cpu && !strncmp(context->cpu, "aarch64", strlen("aarch64"));
	case IF_MIXED_CPUS:
		return context->has_mixed_cpus;
	case IF_LARGE:
		return context->ranks > issue->ranks;
	default:
		return context->is_aborting;
	}
}

struct note issue_note(pid_t pid, const struct known_issue *issue,
		       const struct issue_context *context)
{
	struct label figures = { "" };

	if (!issue_applies(issue, context))
		return (struct note){ 0 };
	if (issue->condition == IF_PINNED)
		figures = text_label(", here %d of its launcher's %d", context->setup->cpus,
				     context->setup->parent_cpus);
	return note_new(pid, "known-issue", "NCCL %s %s%s; fixed in %s (%s)", context->version,
			issue->what, figures.text, issue->fixed, issue->source);
}

struct note fallback_note(pid_t pid, const struct process_setup *setup)
{
	if (!setup->rdma_port)
		return (struct note){ 0 };
	return note_new(
		pid, "sockets-beside-rdma",
		"NCCL uses TCP sockets, though its host has an active RDMA port, %s; between hosts that is several times slower. See that the job has libibverbs and /dev/infiniband, and check NCCL_IB_DISABLE, NCCL_IB_HCA and NCCL_NET",
		setup->rdma_port);
}
