/* Notes which threads enter the probed functions of CUDA and NCCL while a snapshot watches. */
#include <kernel.h>

#include "bpf/ids.h"
#include "bpf/launches.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* They are preallocated for the reason given in tracer.bpf.c. */
#define HASH(name, key_type, value_type, count)  \
	struct {                                 \
		__uint(type, BPF_MAP_TYPE_HASH); \
		__uint(max_entries, count);      \
		__type(key, key_type);           \
		__type(value, value_type);       \
	} name SEC(".maps")

HASH(poll_sites, struct poll_site, __u8, MAX_POLL_SITES);  /* to an enum poll_role */
HASH(callers, struct caller, __u8, MAX_LAUNCHING_THREADS); /* a set */
HASH(polls, struct polled, struct poll_times, MAX_POLLED);

/* Callers, and polls, that could not be noted. */
__u64 lost, lost_polls;

static __always_inline void note_poll(const struct polled *what, __u32 tid)
{
	__u64 now = bpf_ktime_get_ns();
	struct poll_times *times = bpf_map_lookup_elem(&polls, what);
	struct poll_times first = { now, now, 0, 1, tid };

	if (!times) {
		if (bpf_map_update_elem(&polls, what, &first, BPF_ANY))
			__sync_fetch_and_add(&lost_polls, 1);
		return;
	}

	/* Another thread may have stored a later time since this one read the clock. */
	__s64 gap = now - times->last_ns;
	if (gap < MIN_POLL_GAP_NS)
		return;
	if ((__u64)gap > times->longest_gap_ns)
		times->longest_gap_ns = gap;
	times->last_ns = now;
	times->count++;
	times->tid = tid;
}

SEC("uprobe")
int on_call(struct pt_regs *registers)
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct poll_site site = { INSTRUCTION_POINTER(registers), visible_pid(task) };
	struct caller caller = { site.pid, visible_id(task), CALLER_LAUNCHED };
	const __u8 *role = bpf_map_lookup_elem(&poll_sites, &site);
	__u8 present = 1;

	if (role && *role == WAIT_FOR_GPU) {
		caller.deed = CALLER_WAITED;
	} else if (role) {
		const __u64 arguments[] = { REGISTER_ARGUMENTS(registers) };
		struct polled what = { arguments[0], caller.pid, *role == POLL_OF_STREAM,
				       caller.tid == caller.pid };

		if (*role == RECORD_OF_EVENT) {
			bpf_map_delete_elem(&polls, &what);
			what.by_main_thread = !what.by_main_thread;
			bpf_map_delete_elem(&polls, &what);
			return 0;
		}
		note_poll(&what, caller.tid);
		caller.deed = CALLER_POLLED;
	}
	if (!bpf_map_lookup_elem(&callers, &caller) &&
	    bpf_map_update_elem(&callers, &caller, &present, BPF_ANY))
		__sync_fetch_and_add(&lost, 1);
	return 0;
}
