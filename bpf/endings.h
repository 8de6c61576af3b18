/* What the programs of endings.bpf.c note of a watched process. Times are CLOCK_MONOTONIC. */
#pragma once

enum { MAX_WATCHED = 2048, STANDARD_SIGNALS = 32, TASK_NAME_SIZE = 16, RAW_WARNING_SIZE = 400 };

struct signal_slot {
	__u64 time_ns; /* 0 if none was sent */
	__u32 sender;
	__u8 by_task; /* or else by the kernel */
	__u8 by_itself, by_main_thread;
	char name[TASK_NAME_SIZE];
};

struct ending_slot {
	__u64 warning_address; /* the only member that the tracer sets */
	__u64 exit_ns;	       /* 0 until then; the slot takes no later signal */
	__u64 fault_ip;	       /* where the kernel last raised a signal in one of its threads */
	__u64 oom_child_ns;
	__u32 oom_child, oom_killed;
	__u32 status; /* as wait() gives it */
	struct signal_slot signals[STANDARD_SIGNALS];
	char warning[RAW_WARNING_SIZE];
};
