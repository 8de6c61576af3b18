/* Reads how a process is set up, from /proc, /sys and its environment. */
#pragma once
#include "proc/network.h"

/* All that can block to read. All zeros is an empty one. */
struct setup_survey {
	struct settings
		*settings; /* without the network and the MTU, which NCCL's memory decides */
	interface_list interfaces;
	struct descriptor_survey descriptors;
	char *rdma_port; /* an active one of the host, or NULL */
	pid_t parent;
	int cpus, parent_cpus;
	struct note problem;
};

/* The interfaces, the host's port and the CPUs: what every command shows. */
void survey_network(pid_t pid, struct setup_survey *survey);
void survey_settings(pid_t pid, struct setup_survey *survey);
void survey_descriptors(pid_t pid, struct setup_survey *survey);
/*
 * Completes a setup that has what NCCL's memory tells. `is_connecting` keeps the ports on which
 * it listens. It does not block.
 */
void survey_describe(struct setup_survey *survey, bool is_connecting, struct process_setup *setup);
void survey_free(struct setup_survey *survey);
