/* The maps and settings that all programs share, and the ways out to the tracer. */
#pragma once
#include <kernel.h>

#include "bpf/shared.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

const volatile __u32 governed;	     /* whether alarms are wanted */
const volatile __u32 timeline_bytes; /* size of that ring; 0 without a timeline */

/* Slots and keyed stats handed out so far, not counting those given back and used again. */
__u32 slots_used, stats_used;
/* Tells the tracer when to look for new keyed stats. */
__u64 stats_made;
/* Those that the tracer has given back; the others that were made are held. */
__u64 stats_released;

#define ARRAY(name, value_type, count)             \
	struct {                                   \
		__uint(type, BPF_MAP_TYPE_ARRAY);  \
		__uint(map_flags, BPF_F_MMAPABLE); \
		__uint(max_entries, count);        \
		__type(key, __u32);                \
		__type(value, value_type);         \
	} name SEC(".maps")

#define HASH(name, kind, key_type, value_type, count) \
	struct {                                      \
		__uint(type, kind);                   \
		__uint(max_entries, count);           \
		__type(key, key_type);                \
		__type(value, value_type);            \
	} name SEC(".maps")

/* Indexes that the tracer has read for the last time and cleared. */
#define FREE_LIST(name, count)                    \
	struct {                                  \
		__uint(type, BPF_MAP_TYPE_QUEUE); \
		__uint(max_entries, count);       \
		__type(value, __u32);             \
	} name SEC(".maps")

#define RING(name, bytes)                           \
	struct {                                    \
		__uint(type, BPF_MAP_TYPE_RINGBUF); \
		__uint(max_entries, bytes);         \
	} name SEC(".maps")

enum { EVENT_RING_BYTES = 1 << 20 };

ARRAY(controls, struct control, MAX_TRACEES);
RING(events, EVENT_RING_BYTES);
RING(timeline, 1 << 16); /* the tracer enlarges it for a timeline */

/* What one hit of a probe works with. */
struct hit {
	struct pt_regs *registers;
	const struct site *site;
	struct control *control;
	struct thread_slot *thread;
	struct span_copy *copy; /* only for operations and calls */
	__u32 window;
};

/* A store that the tracer sees only after those before it. */
static __always_inline void store_release(__u64 *to, __u64 value)
{
#ifdef STORES_ARE_ORDERED
	barrier();
	*(volatile __u64 *)to = value;
#else
	__sync_lock_test_and_set(to, value);
#endif
}

static __always_inline void count_loss(struct control *control, enum loss cause)
{
	__sync_fetch_and_add(&control->lost[cause], 1);
}

/* Takes an index from the free list, else a new one. Past the end, a look-up of it fails. */
static __always_inline __u32 allocate(void *free_list, __u32 *used, __u32 limit)
{
	__u32 index;

	if (!bpf_map_pop_elem(free_list, &index))
		return index;
	return *used < limit ? __sync_fetch_and_add(used, 1) : limit;
}

/* For rare events. None is needed for a right count: the tracer also finds them in the maps. */
static __always_inline void wake_tracer(__u32 type, __u32 tracee, __u64 value)
{
	struct event event = { type, tracee, value };

	bpf_ringbuf_output(&events, &event, sizeof(event), BPF_RB_FORCE_WAKEUP);
}

/* A wake-up costs more than a hit, so frequent events wait for a poll unless the ring fills. */
static __always_inline long output(void *ring, __u64 ring_bytes, void *record, __u64 size)
{
	__u64 waiting = bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
	int crosses = waiting < ring_bytes / 4 && waiting + size + 8 >= ring_bytes / 4;

	return bpf_ringbuf_output(ring, record, size,
				  crosses ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* The caller has set the type, the time and whatever follows the header. */
static __always_inline void emit_timeline(struct thread_slot *thread, struct control *control,
					  struct timeline_event *event, __u64 size)
{
	event->pid = thread->pid;
	event->tid = thread->tid;
	event->after_loss = thread->dropped;
	thread->dropped = output(&timeline, timeline_bytes, event, size) != 0;
	if (thread->dropped)
		count_loss(control, LOSS_RING);
}

/* Argument `index` of the function about to be called or just entered; 0 if it cannot be read. */
static __always_inline __u64 argument(const struct pt_regs *registers, __u64 index)
{
	const volatile __u64 values[] = { REGISTER_ARGUMENTS(registers) };
	__u64 value = 0;

	barrier_var(index); /* keeps the bound on the very register that indexes */
	if (index < REGISTER_ARGUMENT_COUNT)
		return values[index];
	index -= REGISTER_ARGUMENT_COUNT;
	bpf_probe_read_user(&value, sizeof(value),
			    (void *)(STACK_ARGUMENTS(registers) + 8 * index));
	return value;
}
