#include "backends/python/tids.h"
#include "proc/status.h"
#include <sys/syscall.h>
#include <unistd.h>

/* glibc has the list's head 736 bytes into a thread's descriptor on x86-64, and 224 on aarch64. */
enum { DESCRIPTOR_BYTES = 1024 };

int thread_ids_read(pid_t pid, thread_id_list *ids)
{
	pid_list tids = { 0 };
	int error = threads_list(pid, &tids);
	bool nested = thread_inner_id(pid, pid) != 0;

	vec_for_each (tid, &tids) {
		struct thread_ids *thread = vec_push(ids);
		size_t size;

		thread->tid = *tid;
		thread->inner_tid = nested ? thread_inner_id(pid, *tid) : *tid;
		if (syscall(SYS_get_robust_list, *tid, &thread->robust_list, &size))
			thread->robust_list = 0;
	}
	vec_free(&tids);
	return error;
}

/*
 * 3.10 keeps no tid, and in some later releases the child of a fork keeps its parent's. Then the
 * pthread_t decides: it points to the thread's descriptor, which holds its list of robust mutexes,
 * and the kernel knows where that list is.
 */
pid_t thread_ids_find(const thread_id_list *ids, const struct python_thread *thread)
{
	pid_t by_descriptor = 0;

	vec_for_each (id, ids) {
		if (thread->inner_tid && id->inner_tid == thread->inner_tid)
			return id->tid;
		if (id->robust_list && id->robust_list - thread->pthread < DESCRIPTOR_BYTES)
			by_descriptor = id->tid;
	}
	return by_descriptor;
}
