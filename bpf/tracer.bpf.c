/*
 * One program serves every probe, so that a single link arms or disarms a whole library. It finds
 * what a site means by its address: attach cookies would need 5.15.
 */
#include "bpf/collectives.h"
#include "bpf/operations.h"
#include "bpf/preemptors.h"
#include "bpf/rocm.h"
#include "bpf/threads.h"

/* The kernel lends its helpers for reading memory only to programs that declare this. */
char LICENSE[] SEC("license") = "Dual BSD/GPL";

/*
 * Every hash map here is preallocated. Until 6.1 (96da3f7d), the kernel answers a tracing program
 * that uses BPF_F_NO_PREALLOC with a WARNING, which panics a node that has panic_on_warn.
 */
HASH(sites, BPF_MAP_TYPE_HASH, struct site_key, struct site, MAX_SITE_ENTRIES);
ARRAY(quick_sites, struct quick_site, 1 << QUICK_SITE_BITS);

static __always_inline const struct site *find_site(const struct site_key *key)
{
	__u32 place = quick_place(key);
	const struct quick_site *quick = bpf_map_lookup_elem(&quick_sites, &place);

	if (quick && quick->key.pid == key->pid && quick->key.address == key->address && key->pid)
		return &quick->site;
	return bpf_map_lookup_elem(&sites, key);
}

/*
 * These have frames of their own, which would otherwise add up: a chain of calls has 512 bytes of
 * stack, and older kernels round each frame up to 32.
 */
static __always_inline void dispatch_large(const struct hit *hit, __u32 slot)
{
	if (hit->site->role == SITE_OP_POSTED)
		on_op_posted(hit);
	else if (hit->site->role == SITE_OP_DONE)
		on_op_done(hit);
	else if (hit->site->role == SITE_COLLECTIVE)
		on_collective(hit);
	else if (hit->site->role == SITE_API)
		on_api(hit, slot);
	else if (hit->site->role == SITE_RECORDS)
		on_records(hit);
}

static __always_inline void dispatch(const struct hit *hit, __u32 slot)
{
	switch (hit->site->role) {
	case SITE_EDGE:
		on_edge_site(hit);
		break;
	case SITE_THREAD_START:
		on_edge(hit, EDGE_START);
		wake_tracer(EVENT_PROXY_START, hit->site->tracee, argument(hit->registers, 0));
		break;
	default: {
		struct hit large = *hit; /* so that the other roles keep theirs in registers */

		large.copy = bpf_map_lookup_elem(&span_copies, &slot);
		if (large.copy)
			dispatch_large(&large, slot);
	}
	}
}

SEC("uprobe")
int on_probe(struct pt_regs *registers)
{
	__u32 kernel_tid = bpf_get_current_pid_tgid(), index;
	struct thread_slot *thread = find_slot(kernel_tid, &index);
	struct site_key key = {
		.address = INSTRUCTION_POINTER(registers),
		.pid = thread ? thread->pid : visible_pid((void *)bpf_get_current_task()),
	};
	const struct site *site = find_site(&key);

	if (!site)
		return 0;
	__u32 tracee = site->tracee;
	struct control *control = bpf_map_lookup_elem(&controls, &tracee);
	if (!control)
		return 0;
	if (!thread)
		thread = add_slot(kernel_tid, key.pid, &index);
	if (!thread) {
		__sync_fetch_and_add(&control->unslotted_ns, site->cost_ns);
		count_loss(control, LOSS_THREADS);
		return 0;
	}

	thread->spent_ns += site->cost_ns;
	if (governed && thread->spent_ns >= thread->alarm_ns) {
		thread->alarm_ns = thread->spent_ns + ALARM_NS;
		wake_tracer(EVENT_ALARM, tracee, index);
	}
	struct hit hit = { registers, site, control, thread, .window = control->window };
	if (hit.window)
		dispatch(&hit, index);
	return 0;
}
