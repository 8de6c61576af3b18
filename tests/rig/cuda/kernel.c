/*
 * Plays a kernel's moves through the FIFOs that it shares with a proxy thread or another GPU. The
 * producer of a FIFO advances its tail, and the consumer its head. Each slice makes the stores of
 * NCCL's prims_simple.h, prims_ll.h and prims_ll128.h, in their order:
 *
 * 1. For each output, wait for a free slot. If a proxy serves it, store the slice's size there.
 * 2. Wait for every input: for its tail with Simple, and for its flags with LL and LL128.
 * 3. Store the data, with its flags.
 * 4. Advance each output's tail. LL never does, and LL128 only for a proxy.
 * 5. Advance each input's head.
 */
#include "cuda/kernel.h"
#include "common/control.h"
#include "common/fail.h"
#include <string.h>

/* A slot's mode in which the proxy says where in the buffer the data is. */
enum { SLOT_HAS_OFFSET = 1 };

/*
 * LL and LL128 put a flag, the step's number plus one, after each piece of data, and the receiver
 * watches those instead of the tail. A transfer is a whole number of `unit` pieces.
 */
static const struct framing {
	size_t data, flag, unit;
} framings[] = { [PROTO_LL] = { 4, 4, 2 }, [PROTO_LL128] = { 120, 8, 16 } };

static int fan(void *const *connections)
{
	int count = 0;

	while (count < MAX_FAN && connections[count])
		count++;
	return count;
}

static uint64_t *conn_step(const struct layout *l, void *conn)
{
	return field_address(conn, l->conn.step);
}

/* Only a connection through a proxy has slots. */
static void *conn_slot(const struct layout *l, void *conn)
{
	char *slots = field_pointer(conn, l->conn.slots);
	return slots ? slots + *conn_step(l, conn) % FIFO_SLOTS * l->slot.size : NULL;
}

size_t kernel_fifo_bytes(const struct kernel *kernel, enum proto proto)
{
	return ((int *)field_address(kernel->comm, kernel->layout->comm.buffer_sizes))[proto];
}

static char *conn_data(const struct kernel *kernel, void *conn, enum proto proto)
{
	const struct layout *l = kernel->layout;
	char *buffer = ((char **)field_address(conn, l->conn.buffers))[proto];
	size_t index = *conn_step(l, conn) % FIFO_SLOTS;
	void *slot = conn_slot(l, conn);

	if (proto != PROTO_SIMPLE)
		return buffer + index * (kernel_fifo_bytes(kernel, proto) / FIFO_SLOTS);
	if (slot && field_get(slot, l->slot.mode) == SLOT_HAS_OFFSET)
		return buffer + field_get(slot, l->slot.offset);
	return buffer + index * field_get(conn, l->conn.step_size);
}

static uint64_t counter_load(void *conn, struct field counter)
{
	return __atomic_load_n((uint64_t *)field_pointer(conn, counter), __ATOMIC_ACQUIRE);
}

static void counter_advance(const struct layout *l, void *conn, struct field counter, int steps)
{
	*conn_step(l, conn) += steps;
	__atomic_store_n((uint64_t *)field_pointer(conn, counter), *conn_step(l, conn),
			 __ATOMIC_RELEASE);
}

/*
 * With Simple, an operation starts at a whole chunk, as the proxy expects. The kernel hands back
 * the input slots that it leaves out, but does not move an output's tail over them.
 */
static void align(const struct layout *l, const struct move *m)
{
	for (int i = 0; i < fan(m->send); i++)
		*conn_step(l, m->send[i]) = roundup(*conn_step(l, m->send[i]), m->steps);
	for (int i = 0; i < fan(m->recv); i++)
		counter_advance(l, m->recv[i], l->conn.head, -*conn_step(l, m->recv[i]) % m->steps);
}

static size_t pieces(const struct move *m)
{
	const struct framing *f = &framings[m->proto];
	return roundup(howmany(m->bytes, f->data), f->unit);
}

static size_t wire_bytes(const struct move *m)
{
	if (m->proto == PROTO_SIMPLE)
		return m->bytes;
	return pieces(m) * (framings[m->proto].data + framings[m->proto].flag);
}

static bool has_arrived(const struct kernel *kernel, const struct move *m, void *conn)
{
	const struct layout *l = kernel->layout;
	if (m->proto == PROTO_SIMPLE)
		return counter_load(conn, l->conn.tail) >= *conn_step(l, conn) + m->steps;

	const struct framing *f = &framings[m->proto];
	const char *wire = conn_data(kernel, conn, m->proto);
	uint64_t flag = *conn_step(l, conn) + 1;
	for (size_t i = pieces(m); i--;)
		if (memcmp(wire + i * (f->data + f->flag) + f->data, &flag, f->flag) != 0)
			return false;
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return true;
}

/* Gives the data without its flags. */
static const char *take(const struct kernel *kernel, const struct move *m, void *conn, char *space)
{
	const char *wire = conn_data(kernel, conn, m->proto);
	if (m->proto == PROTO_SIMPLE)
		return wire;

	const struct framing *f = &framings[m->proto];
	for (size_t at = 0; at < m->bytes; at += f->data, wire += f->data + f->flag)
		memcpy(space + at, wire, MIN(f->data, m->bytes - at));
	return space;
}

static void give(const struct kernel *kernel, const struct move *m, void *conn, const char *data)
{
	const struct framing *f = &framings[m->proto];
	char *wire = conn_data(kernel, conn, m->proto);
	uint64_t flag = *conn_step(kernel->layout, conn) + 1;

	if (m->proto == PROTO_SIMPLE) {
		memcpy(wire, data, m->bytes);
		return;
	}
	for (size_t at = 0; at < pieces(m) * f->data; at += f->data) {
		if (at < m->bytes)
			memcpy(wire, data + at, MIN(f->data, m->bytes - at));
		__atomic_thread_fence(__ATOMIC_RELEASE);
		memcpy(wire + f->data, &flag, f->flag);
		wire += f->data + f->flag;
	}
}

/*
 * Each output has a thread of its own, which stores the size as soon as its slot is free. So a size
 * shows that the kernel has come to this slice, and not that the data is there.
 */
static bool announce(const struct kernel *kernel, struct move *m)
{
	const struct layout *l = kernel->layout;
	bool all = true;

	for (int i = 0; i < fan(m->send); i++) {
		void *conn = m->send[i], *slot = conn_slot(l, conn);

		if (m->announced[i])
			continue;
		if (counter_load(conn, l->conn.head) + FIFO_SLOTS <
		    *conn_step(l, conn) + m->steps) {
			all = false;
			continue;
		}
		m->announced[i] = true;
		if (!slot)
			continue;
		if (m->fault[i])
			link_doom(conn_data(kernel, conn, m->proto), wire_bytes(m), m->fault[i]);
		*(volatile ssize_t *)field_address(slot, l->slot.bytes) = wire_bytes(m);
	}
	return all;
}

static bool all_have_arrived(const struct kernel *kernel, const struct move *m)
{
	for (int i = 0; i < fan(m->recv); i++)
		if (!has_arrived(kernel, m, m->recv[i]))
			return false;
	return true;
}

/* On a dead NVLink, the stores of the data never complete. */
static bool meets_dead_nvlink(const struct layout *l, const struct move *m)
{
	for (int i = 0; i < fan(m->send); i++) {
		if (m->fault[i] && !conn_slot(l, m->send[i]) && !control->healed) {
			control->struck = true;
			return true;
		}
	}
	return false;
}

/* The result lasts until the next call. */
static const char *sum_inputs(const struct kernel *kernel, const struct move *m)
{
	static char *scratch; /* room for the sum, then for one input without its flags */
	static size_t room;
	const char *sum = m->in;

	if (room <= m->bytes)
		scratch = xreallocarray(scratch, 2, room = roundup(m->bytes + 1, 16));
	for (int i = 0; i < fan(m->recv); i++) {
		const char *part = take(kernel, m, m->recv[i], sum ? scratch + room : scratch);
		if (sum)
			data_add(kernel->type, scratch, sum, part, m->bytes);
		sum = sum ? scratch : part;
	}
	if (!sum)
		die("a slice has no input");
	return sum;
}

/* False if the move must wait. */
static bool try_move(const struct kernel *kernel, struct move *m)
{
	const struct layout *l = kernel->layout;

	if (m->aligns) {
		align(l, m);
		return true;
	}
	if (!announce(kernel, m) || !all_have_arrived(kernel, m) || meets_dead_nvlink(l, m))
		return false;

	const char *sum = sum_inputs(kernel, m);
	for (int i = 0; i < fan(m->send); i++)
		give(kernel, m, m->send[i], sum);
	if (m->out)
		memmove(m->out, sum, m->bytes);
	for (int i = 0; i < fan(m->send); i++) {
		if (m->proto == PROTO_SIMPLE ||
		    (m->proto == PROTO_LL128 && conn_slot(l, m->send[i])))
			counter_advance(l, m->send[i], l->conn.tail, m->steps);
		else
			*conn_step(l, m->send[i]) += m->steps;
	}
	for (int i = 0; i < fan(m->recv); i++)
		counter_advance(l, m->recv[i], l->conn.head, m->steps);
	return true;
}

/* One of the arrays of progress counters, or NULL unless NCCL_PROGRESS_COUNTERS is on. */
static volatile uint64_t *progress_counters(const struct kernel *kernel, struct field array)
{
	void *block = field_pointer(kernel->comm, kernel->layout->comm.progress);

	return block ? field_address(block, array) : NULL;
}

/* Up to 2.26, a block tells the host how much of the work FIFO it has read. */
static void begin_batch(const struct kernel *kernel, const struct block *block, struct batch *batch)
{
	volatile uint32_t *consumed = field_pointer(kernel->comm, kernel->layout->comm.consumed);
	volatile uint64_t *active = progress_counters(kernel, kernel->layout->progress.active);

	if (consumed && kernel->uses_work_fifo)
		consumed[block->channel] = batch->work_end;
	if (active)
		active[block->channel] = UINT64_C(1) << batch->collective;
	batch->begun = true;
}

/*
 * The stores of 2.32.3's kernels, by their machine code. A work counts as complete when its first
 * channel has ended, although its other channels may still be waiting.
 */
static void end_batch(const struct kernel *kernel, const struct block *block,
		      const struct batch *batch)
{
	const struct layout *l = kernel->layout;
	volatile uint64_t *active = progress_counters(kernel, l->progress.active);

	if (!active)
		return;
	active[block->channel] = 0;
	if (batch->counted) {
		progress_counters(kernel, l->progress.completed_ns)[batch->collective] = wall_ns();
		progress_counters(kernel, l->progress.completed)[batch->collective] +=
			batch->counted;
	}
}

static bool advance_batch(const struct kernel *kernel, struct batch *batch, bool *moved)
{
	bool ended = true;

	vec_for_each (lane, &batch->lanes) {
		while (lane->done < lane->moves.len &&
		       try_move(kernel, &lane->moves.items[lane->done])) {
			lane->done++;
			self->moves++;
			*moved = true;
		}
		ended &= lane->done == lane->moves.len;
	}
	return ended;
}

static bool advance_block(const struct kernel *kernel, struct block *block, bool *moved)
{
	for (; block->done < block->batches.len; block->done++) {
		struct batch *batch = &block->batches.items[block->done];

		if (!batch->begun)
			begin_batch(kernel, block, batch);
		if (!advance_batch(kernel, batch, moved))
			return false;
		end_batch(kernel, block, batch);
	}
	return true;
}

static void free_kernel(struct kernel *kernel)
{
	vec_for_each (block, &kernel->blocks) {
		vec_for_each (batch, &block->batches) {
			vec_for_each (lane, &batch->lanes)
				vec_free(&lane->moves);
			vec_free(&batch->lanes);
		}
		vec_free(&block->batches);
	}
	vec_free(&kernel->blocks);
	free(kernel);
}

bool kernel_advance(struct kernel *kernel, bool *moved)
{
	const volatile uint32_t *aborted = field_pointer(kernel->comm, kernel->layout->comm.abort);
	bool ended = true;

	vec_for_each (block, &kernel->blocks)
		ended &= advance_block(kernel, block, moved);
	if (!ended && !*aborted)
		return false;
	free_kernel(kernel);
	return true;
}
