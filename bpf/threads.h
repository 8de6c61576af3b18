/* A slot for each thread that hits a probe, from its first hit to its exit. */
#pragma once
#include "bpf/ids.h"
#include "bpf/maps.h"

ARRAY(slots, struct thread_slot, MAX_THREADS);
HASH(slot_of_thread, BPF_MAP_TYPE_HASH, __u32, __u32, MAX_THREADS); /* by the kernel's own id */
FREE_LIST(free_slots, MAX_THREADS);

/* The slot of the thread that last had these low bits in its id. That is quicker than the map. */
__u16 likely_slots[4 * MAX_THREADS];

static __always_inline struct thread_slot *find_slot(__u32 kernel_tid, __u32 *index)
{
	__u16 *likely = &likely_slots[kernel_tid % (4 * MAX_THREADS)];

	*index = *likely;
	struct thread_slot *thread = bpf_map_lookup_elem(&slots, index);
	if (thread && thread->kernel_tid == kernel_tid && kernel_tid)
		return thread;

	__u32 *found = bpf_map_lookup_elem(&slot_of_thread, &kernel_tid);
	if (!found)
		return NULL;
	*likely = *index = *found;
	return bpf_map_lookup_elem(&slots, index);
}

static __always_inline struct thread_slot *add_slot(__u32 kernel_tid, __u32 pid, __u32 *index)
{
	struct task_struct *task = (void *)bpf_get_current_task();

	*index = allocate(&free_slots, &slots_used, MAX_THREADS);
	struct thread_slot *thread = bpf_map_lookup_elem(&slots, index);
	if (!thread)
		return NULL;
	if (bpf_map_update_elem(&slot_of_thread, &kernel_tid, index, BPF_ANY)) {
		bpf_map_push_elem(&free_slots, index, BPF_ANY);
		return NULL;
	}
	thread->kernel_tid = kernel_tid;
	thread->pid = pid;
	thread->started_ns = BPF_CORE_READ(task, start_time);
	thread->alarm_ns = ALARM_NS;
	__sync_lock_test_and_set(&thread->tid, visible_id(task));
	wake_tracer(EVENT_THREAD, 0, *index);
	return thread;
}

/*
 * Opens a write, and gives the sequence that closes it.
 * The exchange is a full barrier, and the clock and the window are read after it:
 * whatever the tracer has already counted up to, this write is later than that.
 */
static __always_inline __u64 begin_write(struct thread_slot *thread)
{
	return __sync_lock_test_and_set(&thread->sequence, thread->sequence + 1) + 2;
}

static __always_inline void on_edge(const struct hit *hit, __u32 edge)
{
	struct thread_slot *thread = hit->thread;
	__u16 owner = hit->site->tracee + 1;

	if (thread->owner != owner && thread->owner) /* another library's states came first */
		return;
	__u64 sequence = begin_write(thread);
	__u32 window = *(volatile __u32 *)&hit->control->window;
	if (window) {
		thread->owner = owner;
		state_step(&thread->clock, window, edge, bpf_ktime_get_ns());
	}
	store_release(&thread->sequence, sequence);

	if (timeline_bytes && window) {
		struct timeline_event event = { .type = TIMELINE_EDGE,
						.time_ns = thread->clock.since_ns,
						.state = thread->clock.state,
						.resolved = thread->clock.resolved,
						.window = window };

		emit_timeline(thread, hit->control, &event, sizeof(event));
	}
}

static __always_inline void on_edge_site(const struct hit *hit)
{
	__u32 edge = hit->site->detail;

	if (edge == EDGE_IN_ARGUMENT)
		edge = argument(hit->registers, 2) - FIRST_EDGE_STATE;
	if (edge < EDGE_COUNT)
		on_edge(hit, edge);
}

SEC("raw_tp/sched_process_exit")
int on_thread_exit(void *context __attribute__((unused)))
{
	struct task_struct *task = (void *)bpf_get_current_task();
	__u32 kernel_tid = bpf_get_current_pid_tgid(), index;
	struct thread_slot *thread = find_slot(kernel_tid, &index);

	if (!thread)
		return 0;
	bpf_map_delete_elem(&slot_of_thread, &kernel_tid);
	thread->kernel_tid = 0;

	__u32 tracee = thread->owner - 1;
	struct control *control = bpf_map_lookup_elem(&controls, &tracee);
	if (timeline_bytes && control) {
		struct timeline_event event = { .type = TIMELINE_EXIT,
						.time_ns = bpf_ktime_get_ns() };

		emit_timeline(thread, control, &event, sizeof(event));
	}

	/* The last touch: once the tracer has seen this, the slot may be another thread's. */
	__u64 sequence = begin_write(thread);
	thread->exit_cpu_ns = BPF_CORE_READ(task, se.sum_exec_runtime);
	if (bpf_core_field_exists(task->sched_info.run_delay)) {
		thread->exit_runnable_ns = BPF_CORE_READ(task, sched_info.run_delay);
		thread->exit_timeslices = BPF_CORE_READ(task, sched_info.pcount);
	}
	thread->exited_ns = bpf_ktime_get_ns();
	store_release(&thread->sequence, sequence);
	wake_tracer(EVENT_THREAD, 0, index);
	return 0;
}
