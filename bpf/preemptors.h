/* Who runs on a CPU while a starved thread waits for it. Attached only for moments. */
#pragma once
#include "bpf/threads.h"

enum { TASK_RUNNING = 0, MAX_WAIT_NS = 1000000000 };

/* The watched thread that last lost this CPU, for as long as it has not run again. */
struct victim {
	__u32 slot, tid, switched_in;
	__u64 since_ns; /* when the task now running got the CPU; 0 if nobody waits */
};

HASH(victims, BPF_MAP_TYPE_PERCPU_ARRAY, __u32, struct victim, 1);
HASH(preemptors, BPF_MAP_TYPE_HASH, struct preemptor_key, __u64, MAX_PREEMPTORS); /* ns */

static __always_inline void charge_preemptor(const struct victim *victim,
					     struct task_struct *preemptor, __u64 ns)
{
	struct preemptor_key key = { .victim_tid = victim->tid, .pid = visible_pid(preemptor) };

	BPF_CORE_READ_STR_INTO(&key.name, preemptor, group_leader, comm);
	__u64 *total = bpf_map_lookup_elem(&preemptors, &key);
	if (total)
		__sync_fetch_and_add(total, ns);
	else
		bpf_map_update_elem(&preemptors, &key, &ns, BPF_NOEXIST);
}

SEC("raw_tp/sched_switch")
int on_switch(__u64 *arguments)
{
	struct task_struct *previous = (void *)arguments[1], *next = (void *)arguments[2];
	__u32 zero = 0, index, previous_id = bpf_get_current_pid_tgid();
	struct victim *victim = bpf_map_lookup_elem(&victims, &zero);
	struct thread_slot *thread;

	if (!victim)
		return 0;
	if (victim->since_ns) {
		__u64 now = bpf_ktime_get_ns(), ran = now - victim->since_ns;

		thread = bpf_map_lookup_elem(&slots, &victim->slot);
		int waiting =
			thread && thread->watched && thread->switched_in == victim->switched_in;
		/* An idle CPU took nothing: a thread that waits then is throttled. */
		if (waiting && previous_id && ran < MAX_WAIT_NS)
			charge_preemptor(victim, previous, ran);
		victim->since_ns = waiting ? now : 0;
	}

	thread = find_slot(previous_id, &index);
	if (thread && thread->watched && BPF_CORE_READ(previous, __state) == TASK_RUNNING)
		*victim = (struct victim){ index, thread->tid, thread->switched_in,
					   bpf_ktime_get_ns() };
	thread = find_slot(BPF_CORE_READ(next, pid), &index);
	if (thread && thread->watched)
		thread->switched_in++;
	return 0;
}
