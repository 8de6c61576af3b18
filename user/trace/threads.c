/* Ties the slots that the programs fill, and the threads that samples find, to rows. */
#include "trace/engine.h"

struct thread *thread_find(const struct traced_process *process, pid_t tid)
{
	return hashmap_get(&process->thread_of_tid, KEY(tid));
}

static struct thread *find_or_add(struct traced_process *process, pid_t tid)
{
	struct thread *thread = thread_find(process, tid);

	if (!thread) {
		thread = *vec_push(&process->threads) = xcalloc(1, sizeof(*thread));
		*thread = (struct thread){
			.tid = tid, .slot = -1, .seed = STATE_UNKNOWN, .gpu_share = -1
		};
		*hashmap_slot(&process->thread_of_tid, KEY(tid)) = thread;
	}
	return thread;
}

/* Time that a reading has already passed over cannot be added to it, so it starts no earlier. */
static void open_account(struct tracee *tracee, struct thread *thread, uint64_t since_ns)
{
	uint64_t earliest = MAX(tracee->tracer->read_ns,
				tracee->window ? tracee->opened_ns : tracee->advanced_ns);

	thread->tracee = tracee;
	thread->account = account_new(tracee, tracee->backend->thread_rows);
	thread->account->row.tid = thread->tid;
	thread->stopwatch = (struct stopwatch){ .accounted_ns = MAX(since_ns, earliest) };
	tracee->tracer->has_new_threads = true;
	pthread_cond_signal(&tracee->tracer->wake_sched_reader);
}

struct thread *thread_adopt(struct tracee *tracee, pid_t tid, uint64_t since_ns)
{
	struct thread *thread = thread_find(tracee->process, tid);

	if (thread && thread->account)
		return thread->tracee == tracee ? thread : NULL;
	/* Accounts are set aside only after this long, so one that has just ended is still here. */
	vec_for_each (account, &tracee->accounts) {
		if ((*account)->row.tid == tid && (*account)->row.ended &&
		    (*account)->row.type->has_states && (*account)->ended_ns + STALE_NS > now_ns())
			return NULL;
	}
	thread = find_or_add(tracee->process, tid);
	open_account(tracee, thread, since_ns);
	return thread;
}

/* The probes tell how long a proxy was idle, and the samples what for. Without probes, both. */
static void divide_idle_time(struct thread *thread, uint64_t idle_ns, double blind_share)
{
	uint64_t *totals = thread->account->row.seen;

	if (thread->waited_ns) {
		thread->gpu_share = (double)thread->waited_for_gpu_ns / thread->waited_ns;
		thread->network_share = (double)thread->waited_for_network_ns / thread->waited_ns;
	}
	idle_ns += blind_share * thread->waited_ns;
	thread->waited_ns = thread->waited_for_gpu_ns = thread->waited_for_network_ns = 0;
	idle_ns += thread->undivided_ns;
	thread->undivided_ns = thread->gpu_share < 0 ? idle_ns : 0;
	if (thread->gpu_share < 0)
		return;
	totals[TOTAL_WAIT_GPU] += (uint64_t)(thread->gpu_share * idle_ns);
	totals[TOTAL_WAIT_NETWORK] += (uint64_t)(thread->network_share * idle_ns);
}

void thread_advance(struct tracer *tracer, struct thread *thread)
{
	const struct tracee *tracee = thread->tracee;
	struct row *row = &thread->account->row;
	struct thread_slot slot = { 0 };
	uint64_t from = thread->stopwatch.accounted_ns, now = now_ns();
	uint64_t idle = row_value(row, TOTAL_IDLE), blind = 0;

	if (tracee->phase != TRACEE_TRACED ||
	    (thread->slot >= 0 && !kernel_read_slot(&tracer->kernel, thread->slot, &slot, &now)))
		return;
	now = MAX(from, slot.exited_ns ? slot.exited_ns : now);
	row->seen[TOTAL_LIFETIME] += now - from;
	row->seen[TOTAL_COUNT] += slot.ops - thread->ops;
	thread->ops = slot.ops;

	if (tracee->window && row_has(row, FEATURE_STATES)) {
		row->seen[TOTAL_COVERED] += now - from;
		stopwatch_advance(&thread->stopwatch, &slot.clock, tracee->window, thread->seed,
				  now, row->seen);
	} else {
		blind = account_fill(thread->account, tracee, from, now);
		row->seen[TOTAL_BLIND] += blind;
		row->filled[TOTAL_UNKNOWN] = thread->account->filled[TOTAL_UNKNOWN] += blind;
		thread->stopwatch.accounted_ns = now;
	}
	divide_idle_time(thread, row_value(row, TOTAL_IDLE) - idle,
			 (double)blind / MAX(now - from, 1));
}

void thread_close_account(struct tracer *tracer, struct thread *thread)
{
	struct thread_slot *slot = thread->slot < 0 ? NULL : &tracer->kernel.slots[thread->slot];

	sched_close(thread, slot && slot->exited_ns ? slot : NULL);
	account_end(thread->account, now_ns());
	thread->account = NULL;
	thread->tracee = NULL;
	if (slot)
		slot->owner = slot->watched = 0;
}

void thread_end(struct tracer *tracer, struct traced_process *process, struct thread *thread)
{
	if (thread->account) {
		thread_advance(tracer, thread);
		thread_close_account(tracer, thread);
	}
	vec_for_each (tracee, &process->tracees)
		keyed_release(*tracee, thread->tid);
	if (thread->slot >= 0) {
		struct thread_slot *slot = &tracer->kernel.slots[thread->slot];

		process->cost_ns += slot->spent_ns - thread->spent_ns;
		/* If it lives on and is traced again, it starts from nothing. */
		slot->spent_ns = slot->alarm_ns = slot->ops = 0;
		tracer->thread_at[thread->slot] = NULL;
		vec_remove(&process->slotted, thread);
	}
	vec_remove(&process->threads, thread);
	hashmap_remove(&process->thread_of_tid, KEY(thread->tid));
	free(thread);
}

static void scan_slot(struct tracer *tracer, uint32_t index)
{
	const struct thread_slot *slot = &tracer->kernel.slots[index];
	struct thread *thread = tracer->thread_at[index];
	pid_t tid = __atomic_load_n(&slot->tid, __ATOMIC_ACQUIRE);
	/* An exit is complete, and everything before it visible, once the sequence is even again.
	 */
	bool exited = __atomic_load_n(&slot->exited_ns, __ATOMIC_ACQUIRE) &&
		      __atomic_load_n(&slot->sequence, __ATOMIC_ACQUIRE) % 2 == 0;

	if (!tid || (thread && !exited && (thread->account || !slot->owner)))
		return;
	struct traced_process *process = traced_find(tracer, slot->pid);
	if (process && !thread) {
		thread = find_or_add(process, tid);
		if (thread->slot >= 0) /* the id is in use again: its last holder is ended first */
			return;
		tracer->thread_at[index] = thread;
		thread->slot = index;
		tracer->slots_taken++;
		*vec_push(&process->slotted) = thread;
	}
	struct tracee *owner =
		slot->owner ? tracer->tracee_at[(slot->owner - 1) % MAX_TRACEES] : NULL;
	if (process && !thread->account && owner && owner->process == process)
		open_account(owner, thread, slot->started_ns);
	if (!exited)
		return;
	if (process)
		thread_end(tracer, process, thread);
	kernel_release_slot(&tracer->kernel, index);
}

void threads_scan(struct tracer *tracer)
{
	uint32_t used = MIN(tracer->kernel.bpf->bss->slots_used, MAX_THREADS);

	for (uint32_t index = 0; index < used; index++)
		scan_slot(tracer, index);
}
