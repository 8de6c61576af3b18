/* The loaded BPF programs, and their maps as the loader sees them. */
#pragma once
#include "bpf/shared.h"
#include "trace/uprobes.h"
#include <bpf/libbpf.h>

#ifdef __clang_analyzer__
/* The analyzer takes a function of a system header to free nothing, and sees a leak. */
void free_skeleton(struct bpf_object_skeleton *skeleton);
#define bpf_object__destroy_skeleton free_skeleton
#endif
#include "tracer.skel.h"

/* The control with which the loader probes itself; no tracee has it. */
enum { CALIBRATION_TRACEE = 0 };

struct kernel {
	struct tracer_bpf *bpf;
	bool multi;
	struct control *controls;
	struct quick_site *quick_sites;
	struct thread_slot *slots;
	struct keyed_stats *keyed_stats;
	/* What one edge costs the thread, on an instruction that is emulated and on one stepped. */
	uint64_t emulated_ns, stepped_ns;
};

/* From here on libbpf says nothing, but for its warnings under --verbose. */
void kernel_route_messages(void);

/* `timeline_bytes` is a power of two, or 0 for no timeline. Says what failed; 0 or -errno. */
int kernel_load(struct kernel *kernel, bool governed, uint32_t timeline_bytes);

/*
 * Traces this very process, which both proves that uprobes work and measures their cost. `cleaning`
 * is the task that takes those probes out again, or NULL. Says what failed; 0 or -errno.
 */
struct task;
int kernel_calibrate(struct kernel *kernel, struct task **cleaning);

/* Tells the programs what the sites mean in one process. 0 or -errno. */
int kernel_add_sites(const struct kernel *kernel, const struct uprobes *uprobes, uint32_t tracee);
void kernel_remove_sites(const struct kernel *kernel, const struct uprobes *uprobes);

/*
 * Copies a slot, and gives an instant at which the copy was true: no edge to come is earlier.
 * False if its thread has been preempted in the middle of a write.
 */
bool kernel_read_slot(const struct kernel *kernel, uint32_t index, struct thread_slot *copy,
		      uint64_t *now);

/* Give back what no thread will write again. */
void kernel_release_slot(const struct kernel *kernel, uint32_t index);
void kernel_release_stats(const struct kernel *kernel, uint32_t index);
/* Comes before that: from here on, no hit finds these stats by their key. */
void kernel_unlink_stats(const struct kernel *kernel, uint32_t index);
void kernel_release_pending_ops(const struct kernel *kernel, uint32_t tracee);
