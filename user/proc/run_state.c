#include "proc/run_state.h"
#include "base/file.h"
#include "proc/status.h"
#include <errno.h>
#include <string.h>

struct thread_status thread_status_read(pid_t pid, pid_t tid)
{
	struct thread_status thread = { .tid = tid };
	struct process_stat status;

	if (!tid || thread_stat(pid, tid, &status))
		return thread;
	thread.state = status.state;
	thread.cpu_ticks = status.cpu_ticks;
	if (thread.state != 'R')
		file_read(thread.function, sizeof(thread.function), "/proc/%d/task/%d/wchan", pid,
			  tid);
	/* "0" stands for none, and the compiler adds suffixes such as ".constprop.0". */
	thread.function[thread.function[0] == '0' ? 0 : strcspn(thread.function, ".")] = '\0';
	return thread;
}

void thread_statuses_read(pid_t pid, thread_status_list *states)
{
	pid_list threads = { 0 };

	states->len = 0;
	threads_list(pid, &threads);
	vec_for_each (thread, &threads) {
		struct thread_status state = thread_status_read(pid, *thread);

		if (state.state)
			*vec_push(states) = state;
	}
	vec_free(&threads);
}

/* Since Linux 6.1, cgroup v1's freezer leaves threads where they slept, all in state D. */
static bool all_in_disk_wait(pid_t pid)
{
	thread_status_list states = { 0 };

	thread_statuses_read(pid, &states);
	bool all = states.len > 1;
	vec_for_each (thread, &states)
		all &= thread->state == 'D';
	vec_free(&states);
	return all;
}

enum run_state run_state_read(pid_t pid)
{
	/* The second is the first, inlined: nothing else sleeps there in state S. */
	static const char *const freezers[] = { "do_freezer_trap", "get_signal", "__refrigerator" };
	struct thread_status leader = thread_status_read(pid, pid);

	struct process_stat stat;

	/* With no descriptor to read it by, a process must not pass for one that has exited. */
	if (!leader.state && process_stat(pid, &stat) != -ESRCH)
		return RUN_RUNNING;
	if (!leader.state || leader.state == 'Z' || leader.state == 'X')
		return RUN_EXITED;
	if (leader.state == 'T' || leader.state == 't')
		return leader.state == 'T' ? RUN_STOPPED : RUN_TRACED;
	for (size_t i = 0; i < ARRAY_LEN(freezers); i++) {
		if (!strcmp(leader.function, freezers[i]))
			return RUN_FROZEN;
	}
	if (leader.state != 'D')
		return RUN_RUNNING;
	return all_in_disk_wait(pid) ? RUN_FROZEN : RUN_DISK_WAIT;
}
