/* Notes which threads enter the probed functions of CUDA and NCCL while a snapshot watches. */
#include <kernel.h>

#include "bpf/ids.h"
#include "bpf/launches.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* Both are sets. They are preallocated for the reason given in tracer.bpf.c. */
#define SET(name, key_type, count)               \
	struct {                                 \
		__uint(type, BPF_MAP_TYPE_HASH); \
		__uint(max_entries, count);      \
		__type(key, key_type);           \
		__type(value, __u8);             \
	} name SEC(".maps")

SET(poll_sites, struct poll_site, MAX_POLL_SITES);
SET(callers, struct caller, MAX_CALLERS);

/* Hits that could not be noted. */
__u64 lost;

SEC("uprobe")
int on_call(struct pt_regs *registers)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct poll_site site = { INSTRUCTION_POINTER(registers), visible_pid(task) };
	struct caller caller = { site.pid, visible_id(task), 0 };
	__u8 present = 1;

	if (bpf_map_lookup_elem(&poll_sites, &site))
		caller.polled = 1;
	if (!bpf_map_lookup_elem(&callers, &caller) &&
	    bpf_map_update_elem(&callers, &caller, &present, BPF_ANY))
		__sync_fetch_and_add(&lost, 1);
	return 0;
}
