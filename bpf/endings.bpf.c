/*
 * Notes how the watched processes end, and who has signalled them. Each process has a slot, and no
 * ring is used, so that no flood of signals can push an exit out.
 */
#include <kernel.h>

#include "bpf/endings.h"
#include "bpf/ids.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

/* From the kernel's sched/signal.h, siginfo.h and trace/events/signal.h. */
enum { SIGNAL_GROUP_EXIT = 4, SEND_SIG_NOINFO = 0, SEND_SIG_PRIV = 1, TRACE_SIGNAL_IGNORED = 1 };
enum { SI_USER = 0, SI_QUEUE = -1, SI_TKILL = -6, SI_CODE_OFFSET = 8 };
enum { BPF_F_USER_STACK = 1 << 8 };
/* SIGALRM, SIGCHLD, SIGURG, SIGVTALRM, SIGPROF, SIGWINCH and SIGIO, which healthy programs use. */
#define FREQUENT_SIGNALS (1 << 14 | 1 << 17 | 1 << 23 | 1 << 26 | 1 << 27 | 1 << 28 | 1 << 29)

/*
 * A handler often raises its signal again, and a launcher repeats its request. Of the same signal
 * within this time, the first is kept.
 */
#define REPEAT_NS (10 * 1000000000ULL)

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, MAX_WATCHED);
	__type(key, __u32);
	__type(value, struct ending_slot);
} endings SEC(".maps");

static __always_inline struct ending_slot *living_slot(struct task_struct *task)
{
	__u32 pid = visible_pid(task);
	struct ending_slot *slot = bpf_map_lookup_elem(&endings, &pid);

	return slot && !slot->exit_ns ? slot : NULL;
}

/* From one of the process's own threads. Older kernels have freed its memory before an exit shows.
 */
static __always_inline void copy_warning(struct ending_slot *slot)
{
	char first = 0;

	bpf_probe_read_user(&first, sizeof(first), (void *)slot->warning_address);
	if (first)
		bpf_probe_read_user_str(slot->warning, sizeof(slot->warning),
					(void *)slot->warning_address);
}

static __always_inline int is_by_task(__u64 info)
{
	int code = SI_USER;

	if (info == SEND_SIG_PRIV)
		return 0;
	if (info != SEND_SIG_NOINFO)
		bpf_probe_read_kernel(&code, sizeof(code), (void *)(info + SI_CODE_OFFSET));
	return code == SI_USER || code == SI_QUEUE || code == SI_TKILL;
}

SEC("raw_tp/signal_generate")
int on_signal(struct bpf_raw_tracepoint_args *context)
{
	struct task_struct *target = (void *)context->args[2];
	struct task_struct *sender = (void *)bpf_get_current_task();
	__u64 number = (__u32)context->args[0], now = bpf_ktime_get_ns();

	if (number >= STANDARD_SIGNALS || FREQUENT_SIGNALS >> number & 1 ||
	    (__u32)context->args[4] == TRACE_SIGNAL_IGNORED)
		return 0;

	struct ending_slot *slot = living_slot(target);
	if (!slot)
		return 0;

	struct signal_slot *signal = &slot->signals[number % STANDARD_SIGNALS];
	if (signal->time_ns && now < signal->time_ns + REPEAT_NS)
		return 0;

	struct task_struct *leader = BPF_CORE_READ(sender, group_leader);
	signal->by_task = is_by_task(context->args[1]);
	signal->by_itself = leader == BPF_CORE_READ(target, group_leader);
	signal->by_main_thread = leader == sender;
	signal->sender = visible_id(leader);
	signal->time_ns = now;
	if (!signal->by_itself) {
		BPF_CORE_READ_STR_INTO(&signal->name, leader, comm);
		return 0;
	}
	bpf_get_current_comm(signal->name, sizeof(signal->name));
	copy_warning(slot);
	if (!signal->by_task)
		bpf_get_stack(context, &slot->fault_ip, sizeof(slot->fault_ip), BPF_F_USER_STACK);
	return 0;
}

/* The first thread to leave a process that is ending gives the instant. */
SEC("raw_tp/sched_process_exit")
int on_process_exit(void *context __attribute__((unused)))
{
	struct task_struct *task = (void *)bpf_get_current_task();
	struct signal_struct *shared = BPF_CORE_READ(task, signal);
	int is_group_exit = BPF_CORE_READ(shared, flags) & SIGNAL_GROUP_EXIT;

	if (!is_group_exit && BPF_CORE_READ(shared, live.counter))
		return 0;

	__u32 pid = visible_pid(task);
	struct ending_slot *slot = bpf_map_lookup_elem(&endings, &pid);
	/* The killer marks its victim just after the signal, so a first thread may not show it. */
	int oom_killed = BPF_CORE_READ(shared, oom_mm) != NULL;

	if (slot && !slot->exit_ns) {
		slot->status = is_group_exit ? BPF_CORE_READ(shared, group_exit_code)
					     : BPF_CORE_READ(task, exit_code);
		slot->oom_killed = oom_killed;
		copy_warning(slot);
		__sync_lock_test_and_set(&slot->exit_ns, bpf_ktime_get_ns());
	} else if (slot && oom_killed) {
		slot->oom_killed = 1;
	} else if (oom_killed && (slot = living_slot(BPF_CORE_READ(task, real_parent)))) {
		slot->oom_child = pid;
		slot->oom_child_ns = bpf_ktime_get_ns();
	}
	return 0;
}
