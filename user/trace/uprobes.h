/* Putting probes into one process's code, and taking them out. Both can block for long. */
#pragma once
#include "elf/image.h"
#include <bpf/libbpf.h>

/* BPF_TRACE_UPROBE_MULTI, from Linux 6.6. Debian 12's headers lack it. */
#define ATTACH_UPROBE_MULTI ((enum bpf_attach_type)48)

/* Whether one link can hold all the probes of a process. NCCLBPF_UPROBES=perf says no. */
bool uprobes_have_multi(void);

struct uprobes {
	struct bpf_program *program;
	bool multi;
	pid_t pid;
	int file;
	uint64_t bias;
	VEC(struct probe_site) sites;
	/* While armed. */
	int link;
	VEC(struct bpf_link *) links;
};

/*
 * Attaches every probe and checks in the process's memory that each trap is there. On failure it
 * leaves none in and returns -errno: -ESTALE if the probes attached but can never fire.
 */
int uprobes_arm(struct uprobes *uprobes);
void uprobes_disarm(struct uprobes *uprobes);
