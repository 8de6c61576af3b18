/* The ids of processes and threads, as the tracer's PID namespace numbers them. */
#pragma once
#include <kernel.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

enum { MAX_PID_LEVELS = 33 };

const volatile __u32 pid_namespace; /* the tracer's, by inode number */

/* The id that the tracer knows a task by; 0 if it is outside the tracer's namespace. */
static __noinline __u32 visible_id(struct task_struct *task)
{
	struct pid *pid = BPF_CORE_READ(task, thread_pid);
	__u32 levels = BPF_CORE_READ(pid, level) + 1;
	char *numbers = (char *)pid + bpf_core_field_offset(struct pid, numbers);

	for (__u32 level = 0; level < MAX_PID_LEVELS && level < levels; level++) {
		struct upid *id = (void *)(numbers + level * bpf_core_type_size(struct upid));

		if (BPF_CORE_READ(id, ns, ns.inum) == pid_namespace)
			return BPF_CORE_READ(id, nr);
	}
	return 0;
}

static __always_inline __u32 visible_pid(struct task_struct *task)
{
	return visible_id(BPF_CORE_READ(task, group_leader));
}
