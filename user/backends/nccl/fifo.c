/* Tells how far a kernel has got with a send's next step, by the same test as the proxy's. */
#include "backends/nccl/known.h"

/*
 * An LL kernel never moves the FIFO's tail. It writes lines of two words, and the upper half of
 * each holds the step's number plus one. A line of LL128 has that number in its last word.
 */
static const struct framing {
	uint32_t line_words, first_flag, flag_shift;
} framings[PROTOCOL_SIMPLE] = { [PROTOCOL_LL] = { 2, 0, 32 }, [PROTOCOL_LL128] = { 16, 15, 0 } };

enum { WORDS_PER_READ = 2048, MAX_STEP_BYTES = 16 << 20 };

bool fifo_locate(struct collector *collector, struct nccl_connection *connection)
{
	struct field buffers = field_of(collector, FIELD_SEND_BUFFERS);
	struct field sizes = field_of(collector, FIELD_SEND_BUFFER_SIZES);
	struct memory *memory = &collector->memory;
	uint64_t resources = connection->resources, uses_gdr;

	memory_want_field(memory, resources, FIELD_SEND_RECV_MEM, &connection->fifo);
	if (!buffers.size || !sizes.size)
		return memory_fetch(memory);
	memory_want_field(memory, resources, FIELD_SEND_USES_GDR, &uses_gdr);
	memory_want(memory, resources + buffers.offset, connection->flagged,
		    sizeof(connection->flagged));
	/* The sizes are of type int, and from 2.31 of size_t. */
	for (size_t i = 0; i < ARRAY_LEN(connection->step_bytes); i++)
		memory_want(memory,
			    resources + sizes.offset + i * sizes.size / (PROTOCOL_SIMPLE + 1),
			    &connection->step_bytes[i], sizeof(connection->step_bytes[i]));

	bool read = memory_fetch(memory);
	for (size_t i = 0; i < ARRAY_LEN(connection->step_bytes); i++)
		connection->step_bytes[i] /= FIFO_STEPS;
	/* With GPUDirect, this buffer is in the GPU's memory, and the proxy trusts the tail too. */
	if (uses_gdr || !field_of(collector, FIELD_SEND_USES_GDR).size)
		connection->flagged[PROTOCOL_LL128] = 0;
	return read;
}

static uint64_t next_step(const struct nccl_op *op)
{
	return op->base + op->transmitted;
}

static void want_entry(struct collector *collector, const struct nccl_op *op,
		       struct fifo_slot *slot)
{
	uint64_t fifo = slot->connection->fifo;
	uint64_t entry = fifo + field_of(collector, FIELD_MEM_FIFO).offset +
			 next_step(op) % FIFO_STEPS * field_of(collector, FIELD_FIFO).size;

	memory_want_field(&collector->memory, fifo, FIELD_MEM_TAIL, &slot->tail);
	memory_want_field(&collector->memory, entry, FIELD_FIFO_SIZE, &slot->size);
}

static bool flags_match(const struct nccl_op *op, const uint64_t *words, size_t count)
{
	const struct framing *framing = &framings[op->protocol];
	uint64_t flag = (next_step(op) + 1) << framing->flag_shift >> framing->flag_shift;

	for (size_t i = 0; i < count; i++) {
		if (i % framing->line_words >= framing->first_flag &&
		    words[i] >> framing->flag_shift != flag)
			return false;
	}
	return true;
}

/* Of a slot that is claimed. The last line is read first, since it is nearly always enough. */
static enum slot_state read_flags(struct memory *memory, const struct nccl_op *op,
				  const struct fifo_slot *slot, bool thoroughly)
{
	uint64_t buffer = slot->connection->flagged[op->protocol], words[WORDS_PER_READ];
	size_t step_bytes = slot->connection->step_bytes[op->protocol];
	size_t line = framings[op->protocol].line_words, count = line;

	if (!buffer || slot->size > MIN(step_bytes, MAX_STEP_BYTES))
		return SLOT_CLAIMED | SLOT_FILLED;
	buffer += next_step(op) % FIFO_STEPS * step_bytes;
	for (size_t end = roundup(slot->size, line * sizeof(*words)) / sizeof(*words); end;
	     count = MIN(end, WORDS_PER_READ)) {
		end -= count;
		if (!memory_read(memory, buffer + end * sizeof(*words), words,
				 count * sizeof(*words)))
			return SLOT_CLAIMED | SLOT_FILLED;
		if (!flags_match(op, words, count))
			return SLOT_CLAIMED;
		if (!thoroughly)
			break;
	}
	return SLOT_FILLED;
}

static enum slot_state slot_state(struct collector *collector, const struct nccl_op *op,
				  const struct fifo_slot *slot, bool thoroughly)
{
	uint32_t size_bytes = field_of(collector, FIELD_FIFO_SIZE).size;

	if (!size_bytes)
		return SLOT_UNREADABLE;
	if (slot->size == (size_bytes == sizeof(uint32_t) ? UINT32_MAX : UINT64_MAX))
		return SLOT_EMPTY;
	if (op->protocol == PROTOCOL_LL)
		return read_flags(&collector->memory, op, slot, thoroughly);
	if (slot->tail <= next_step(op))
		return SLOT_CLAIMED;
	/* The tail comes after the data, so only flags that are seen to lag can contradict it. */
	bool lags = op->protocol == PROTOCOL_LL128 &&
		    read_flags(&collector->memory, op, slot, thoroughly) == SLOT_CLAIMED;
	return lags ? SLOT_CLAIMED : SLOT_FILLED;
}

void fifo_read_slots(struct collector *collector, op_list *ops, const fifo_slot_list *slots,
		     bool thoroughly)
{
	vec_for_each (slot, slots)
		want_entry(collector, &ops->items[slot->op], slot);

	bool all_read = memory_fetch(&collector->memory);
	vec_for_each (slot, slots) {
		struct nccl_op *op = &ops->items[slot->op];

		/* The kernel refuses memory that a driver mapped by page frame. */
		if (!all_read)
			want_entry(collector, op, slot);
		op->slot = memory_fetch(&collector->memory)
				   ? slot_state(collector, op, slot, thoroughly)
				   : SLOT_UNREADABLE;
	}
}
