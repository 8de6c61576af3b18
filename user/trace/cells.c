/* Feeds rows from the cells that the programs fill. */
#include "rocm/rocm.h"

static void open_account(struct tracee *tracee, const struct cell *cell)
{
	static const enum row_kind kinds[] = { [CELL_CALLS] = ROW_CALLS,
					       [CELL_PEER] = ROW_PEER,
					       [CELL_API] = ROW_ROCM_CALLS,
					       [CELL_FAILURES] = ROW_ROCM_FAILURES };
	struct account *account = account_new(tracee, kinds[cell->key.kind]);

	account->cell = cell;
	account->mark_covered_ns = tracee->library->mark_covered_ns;
	account->row.key = cell->key;
	account->row.tid = cell->key.tid;
	account->row.rank = cell->key.rank;
	account->row.comm = cell->key.comm;
	if (!tracee->rocm)
		account->row.buckets = xcalloc(BUCKETS, sizeof(*account->row.buckets));
}

static void cells_scan(struct tracer *tracer)
{
	const struct kernel *kernel = &tracer->kernel;
	uint64_t made = __atomic_load_n(&kernel->bpf->bss->cells_made, __ATOMIC_ACQUIRE);

	if (made == tracer->cells_made)
		return;
	tracer->cells_made = made;
	for (uint32_t index = 0; index < MIN(kernel->bpf->bss->cells_used, MAX_CELLS); index++) {
		const struct cell *cell = &kernel->cells[index];

		if (tracer->cell_taken[index] || !__atomic_load_n(&cell->ready, __ATOMIC_ACQUIRE))
			continue;
		struct tracee *tracee = tracer->tracee_at[cell->key.tracee];
		if (tracee && tracee->process) {
			tracer->cell_taken[index] = true;
			open_account(tracee, cell);
		} else { /* made by a hit that was under way when its tracee ended */
			kernel_release_cell(kernel, index);
		}
	}
}

/* What began before its window has no known size or time, its share of `sum`: it gets the mean. */
static void estimate_unsized(struct account *account, enum total sum, enum total known)
{
	const uint64_t *seen = account->row.seen;
	uint64_t unsized =
		seen[TOTAL_COUNT] - MIN(seen[TOTAL_COUNT], seen[known] + seen[TOTAL_TAIL_CALLS]);

	if (!seen[known] || unsized <= account->unsized)
		return;
	uint64_t amount = (double)seen[sum] / seen[known] * (unsized - account->unsized);
	account->unsized = unsized;
	account->row.filled[sum] = account->filled[sum] += amount;
	account->mark[sum] -= amount; /* so that it counts in the window's rate; may wrap */
}

/* Whose communicator and GPU it is, where the key does not say. */
static void label(const struct tracee *tracee, struct row *row)
{
	const struct thread *thread =
		row->kind == ROW_PEER ? thread_find(tracee->process, row->tid) : NULL;

	if (thread && thread->account) {
		row->comm = thread->account->row.comm;
		row->rank = row->key.rank < 0 ? thread->account->row.rank : row->key.rank;
	}
	vec_for_each (each, &tracee->ranks) {
		struct row *rank = &(*each)->account->row;

		if (rank->comm != row->comm || rank->rank != row->rank)
			continue;
		row->gpu = rank->gpu;
		rank->sends |= row->key.send && row->key.algorithm != ALGORITHM_SEND_RECV;
	}
}

static void collect(const struct tracee *tracee, struct account *account)
{
	const volatile struct cell *cell = account->cell;
	struct row *row = &account->row;
	/* Written last and read first, so that nothing half written is taken to have no size. */
	uint64_t count = __atomic_load_n(&cell->count, __ATOMIC_ACQUIRE);

	if (row->gpu < 0)
		label(tracee, row);
	if (count == row->seen[TOTAL_COUNT])
		return;
	row->seen[TOTAL_COUNT] = count;
	row->seen[TOTAL_SIZED] = cell->sized;
	row->seen[TOTAL_BYTES] = cell->bytes;
	row->seen[TOTAL_TIMED] = cell->timed;
	row->seen[TOTAL_DURATION] = cell->duration_ns;
	row->max_ns = cell->max_ns;
	for (int i = 0; row->buckets && i < BUCKETS; i++)
		row->buckets[i] += (uint32_t)(cell->buckets[i] - row->buckets[i]);
	if (row->kind != ROW_ROCM_CALLS) {
		estimate_unsized(account, TOTAL_BYTES, TOTAL_SIZED);
		return;
	}
	row->seen[TOTAL_ACTIVE] = row->seen[TOTAL_DURATION];
	row->seen[TOTAL_TAIL_CALLS] = cell->tail_calls;
	row->seen[TOTAL_EMPTY] = cell->empty;
	estimate_unsized(account, TOTAL_ACTIVE, TOTAL_TIMED);
}

void cells_collect(struct tracee *tracee)
{
	if (tracee->rocm) /* its values come by the ring, and belong to the same stretch */
		rocm_drain(tracee->tracer);
	cells_scan(tracee->tracer);
	vec_for_each (account, &tracee->accounts) {
		if ((*account)->cell)
			collect(tracee, *account);
	}
}

void cells_release(struct tracee *tracee, pid_t tid)
{
	struct tracer *tracer = tracee->tracer;

	cells_scan(tracer);
	vec_for_each (each, &tracee->accounts) {
		struct account *account = *each;

		if (!account->cell || (tid && account->row.tid != tid))
			continue;
		uint32_t index = account->cell - tracer->kernel.cells;
		if (!account->row.ended)
			collect(tracee, account);
		if (!account->row.ended && !tracee->window)
			account_fill(account, tracee, tracee->advanced_ns, now_ns());
		account_end(account, now_ns());
		account->cell = NULL;
		kernel_release_cell(&tracer->kernel, index);
		tracer->cell_taken[index] = false;
	}
}
