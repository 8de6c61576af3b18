/* Lists the user registers that the threads of one process had when they last entered the kernel.
 */
#include <kernel.h>

#include "bpf/ids.h"
#include "bpf/saved_registers.h"

char LICENSE[] SEC("license") = "Dual BSD/GPL";

__u32 wanted_pid;

/* bpf_task_pt_regs() is from Linux 5.15 (dd6e10fb). */
SEC("iter/task")
int list_registers(struct bpf_iter__task *context)
{
	struct task_struct *task = context->task;

	if (!task || visible_pid(task) != wanted_pid)
		return 0;

	struct saved_registers_record record = { visible_id(task), task->nvcsw + task->nivcsw, {} };

	_Static_assert(sizeof(struct pt_regs) <= sizeof(record.words), "room for every register");
	if (!bpf_probe_read_kernel(record.words, sizeof(struct pt_regs),
				   (void *)bpf_task_pt_regs(task)))
		bpf_seq_write(context->meta->seq, &record, sizeof(record));
	return 0;
}
