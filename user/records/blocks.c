/*
 * A thread takes a block through three stages. It parses the lines, which needs no order. Then, in
 * the order of the blocks, it draws a ticket for each lane that it has records for. Last, it hands
 * over each lane's records when that ticket is called. So a lane gets its records in the order of
 * the input, and the result does not depend on the number of threads.
 */
#include "records/blocks.h"
#include "base/parallel.h"
#include "records/failures.h"
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>

/* An input shorter than this starts no thread. */
enum { LEAST_PARALLEL_BYTES = 1 << 20 };
enum { SPIN_NS = 300000 };

_Static_assert(INPUT_LANES <= 64, "a set of lanes is 64 bits");

/* No string can hold this, since its quotes would be escaped: it always starts a record. */
static const char record_start[] = "{\"schema\"";

/* Lines are counted from 0 in their block. */
struct parsed_record {
	struct record record;
	uint32_t line;
	uint32_t next; /* the index of the next of its lane; 0 after the last */
};

struct line_part {
	const char *text;
	uint32_t length, line;
};

/* What one thread knows of the block that it is at. */
struct block_worker {
	struct input *input;
	pthread_t thread;
	const struct line_block *block;
	struct json_tree tree;
	VEC(struct parsed_record) records;
	VEC(struct line_part) other_lines, origins;
	uint32_t lines;

	uint64_t lanes; /* a bit for each whose records are yet to be handed over */
	struct {
		uint32_t first, last;
		uint64_t ticket;
	} of_lane[INPUT_LANES];
	const char *file_name;
	uint64_t first_line;

	uint64_t accepted, damaged;
	const char *first_problem;
	uint64_t problem_position;
	uint32_t problem_line;
};

struct block_queue {
	pthread_mutex_t lock;
	pthread_cond_t has_waiting, has_unused, turn_passed;
	struct line_block *waiting, **last_waiting, *unused;
	size_t block_count, idle_workers, most_workers;
	uint64_t handed_in, bytes;
	bool is_closed;
	struct block_worker own; /* of the thread that reads */
	VEC(struct block_worker *) workers;

	_Atomic uint64_t turns_passed; /* of either kind */
	uint64_t turn;		       /* the number of the block that draws its tickets next */
	uint64_t drawn[INPUT_LANES], called[INPUT_LANES];
	VEC(char *) file_names;
	uint64_t line;
	uint64_t problem_position; /* of the input's first_damaged */
};

/* ---- Parsing ---- */

const char *record_check(struct record *record, const struct json_value *object)
{
	const struct json_value *schema = value_member(object, "schema");
	int64_t version = json_is(schema, VALUE_INTEGER) ? schema->integer : 0;

	*record = (struct record){ value_text(value_member(object, "type")), .object = object };
	if (!object)
		return "it is cut short or damaged";
	if (version > JSON_SCHEMA)
		return "a later ncclbpf wrote it; use that version here";
	return version != JSON_SCHEMA || !*record->type ? "it has no schema or no type" : NULL;
}

static uint64_t position_of(const struct block_worker *worker, size_t offset)
{
	return worker->block->number * (MAX_LINE + 1) + offset;
}

static void count_damaged(struct block_worker *worker, const char *problem, uint64_t position,
			  uint32_t line)
{
	if (worker->damaged++ && worker->problem_position < position)
		return;
	worker->first_problem = problem;
	worker->problem_position = position;
	worker->problem_line = line;
}

static void parse_record(struct block_worker *worker, const char *text, size_t length)
{
	const struct input *input = worker->input;
	uint64_t position = position_of(worker, text - worker->block->text);
	uint32_t index = worker->records.len;
	struct record record;
	const char *problem =
		record_check(&record, tree_add(&worker->tree, text, length, input->cutoff));

	if (problem) {
		count_damaged(worker, problem, position, worker->lines);
		return;
	}
	record.position = position;
	record.lane = input->lane_of ? input->lane_of(input->context, &record) : 0;
	*vec_push(&worker->records) = (struct parsed_record){ record, .line = worker->lines };

	typeof(*worker->of_lane) *lane = &worker->of_lane[record.lane];
	if (worker->lanes >> record.lane & 1)
		worker->records.items[lane->last].next = index;
	else
		lane->first = index;
	lane->last = index;
	worker->lanes |= UINT64_C(1) << record.lane;
}

static const char *find_record(const char *text, const char *end)
{
	const size_t length = strlen(record_start);

	for (; (text = memchr(text, '{', end - text)) && (size_t)(end - text) >= length; text++) {
		if (!memcmp(text, record_start, length))
			return text;
	}
	return NULL;
}

static void note_origin(struct block_worker *worker, const char *line, size_t prefix_length)
{
	const struct line_part *last =
		worker->origins.len ? &worker->origins.items[worker->origins.len - 1] : NULL;
	const char *origin;
	size_t length = line_origin(line, prefix_length, &origin);

	if (length && (!last || last->length != length || memcmp(last->text, origin, length) != 0))
		*vec_push(&worker->origins) = (struct line_part){ origin, .length = length };
}

/* When a writer is cut off, the next one's record follows on the same line. */
static void parse_line(struct block_worker *worker, const char *text, size_t length)
{
	const char *end = text + length, *record = find_record(text, end);

	/* A tool may have sorted the keys, or spaced them out. */
	if (!record && memmem(text, length, "\"schema\"", strlen("\"schema\"")))
		record = memchr(text, '{', length);
	if (record)
		note_origin(worker, text, record - text);
	else if (length)
		*vec_push(&worker->other_lines) = (struct line_part){ text, length, worker->lines };
	while (record) {
		const char *next = find_record(record + 1, end);

		parse_record(worker, record, (next ?: end) - record);
		record = next;
	}
}

/* Lines end in LF, CRLF or CR. */
static void parse_block(struct block_worker *worker, const struct line_block *block)
{
	const char *end = block->text + block->length, *feed = NULL, *carriage = NULL;

	worker->block = block;
	worker->records.len = worker->other_lines.len = worker->origins.len = 0;
	worker->lines = worker->accepted = worker->damaged = 0;
	tree_clear(&worker->tree, roundup(block->length, MAX_LINE / 4));
	for (const char *line = block->text, *stop; line < end; line = stop + 1) {
		if (!feed || feed < line)
			feed = memchr(line, '\n', end - line) ?: end;
		if (!carriage || carriage < line)
			carriage = memchr(line, '\r', end - line) ?: end;
		stop = MIN(feed, carriage);
		parse_line(worker, line, stop - line);
		worker->lines += stop < carriage;
	}
	if (block->problem)
		count_damaged(worker, block->problem, position_of(worker, block->length),
			      worker->lines);
}

/* ---- Handing over. These hold the lock. ---- */

static void pass_turn(struct block_queue *queue)
{
	queue->turns_passed++;
	pthread_cond_broadcast(&queue->turn_passed);
}

/* A turn mostly passes sooner than a thread can go to sleep and be woken. */
static void await_turn(struct block_queue *queue)
{
	uint64_t passed = queue->turns_passed, until_ns = now_ns() + SPIN_NS;

	pthread_mutex_unlock(&queue->lock);
	while (queue->turns_passed == passed && now_ns() < until_ns)
		sched_yield();
	pthread_mutex_lock(&queue->lock);
	if (queue->turns_passed == passed)
		pthread_cond_wait(&queue->turn_passed, &queue->lock);
}

static void draw_tickets(struct block_worker *worker, struct block_queue *queue)
{
	while (queue->turn != worker->block->number)
		await_turn(queue);
	if (worker->block->file_name) {
		*vec_push(&queue->file_names) = worker->block->file_name;
		queue->line = 1;
	}
	worker->file_name = queue->file_names.items[queue->file_names.len - 1];
	worker->first_line = queue->line;
	queue->line += worker->lines;
	vec_for_each (other, &worker->other_lines)
		input_other_line(worker->input, worker->file_name, worker->first_line + other->line,
				 other->text, other->length);
	vec_for_each (origin, &worker->origins)
		hashmap_add(&worker->input->origins, origin->text, origin->length);
	for (unsigned lane = 0; lane < INPUT_LANES; lane++) {
		if (worker->lanes >> lane & 1)
			worker->of_lane[lane].ticket = queue->drawn[lane]++;
	}
	queue->turn++;
	pass_turn(queue);
}

/*
 * A host's lines mostly stay together, so the next block starts in the lane in which this one
 * ends. That lane is served first.
 */
static unsigned await_lane(const struct block_worker *worker, struct block_queue *queue)
{
	unsigned first = worker->records.items[worker->records.len - 1].record.lane;

	for (;; await_turn(queue)) {
		for (unsigned i = 0; i < INPUT_LANES; i++) {
			unsigned lane = (first + i) % INPUT_LANES;

			if (worker->lanes >> lane & 1 &&
			    worker->of_lane[lane].ticket == queue->called[lane])
				return lane;
		}
	}
}

static void serve_lane(struct block_worker *worker, struct block_queue *queue, unsigned lane)
{
	const struct input *input = worker->input;
	uint32_t index = worker->of_lane[lane].first;

	pthread_mutex_unlock(&queue->lock);
	do {
		const struct parsed_record *parsed = &worker->records.items[index];
		const char *problem = input->on_record(input->context, &parsed->record);

		if (problem)
			count_damaged(worker, problem, parsed->record.position, parsed->line);
		worker->accepted += !problem;
		index = parsed->next;
	} while (index);
	pthread_mutex_lock(&queue->lock);
	worker->lanes &= ~(UINT64_C(1) << lane);
	queue->called[lane]++;
	pass_turn(queue);
}

static void add_counts(const struct block_worker *worker, struct block_queue *queue)
{
	struct input *input = worker->input;

	if (worker->damaged &&
	    (!input->first_damaged || worker->problem_position < queue->problem_position)) {
		free(input->first_damaged);
		input->first_damaged =
			xasprintf("%s:%" PRIu64 ": %s", worker->file_name,
				  worker->first_line + worker->problem_line, worker->first_problem);
		queue->problem_position = worker->problem_position;
	}
	input->records += worker->accepted;
	input->damaged += worker->damaged;
}

static void take_block(struct block_worker *worker, struct line_block *block)
{
	struct block_queue *queue = worker->input->queue;

	pthread_mutex_unlock(&queue->lock);
	parse_block(worker, block);
	pthread_mutex_lock(&queue->lock);
	draw_tickets(worker, queue);
	block->next = queue->unused;
	queue->unused = block;
	pthread_cond_signal(&queue->has_unused);
	while (worker->lanes)
		serve_lane(worker, queue, await_lane(worker, queue));
	add_counts(worker, queue);
}

/* ---- The threads ---- */

static void *run_worker(void *data)
{
	struct block_worker *worker = data;
	struct block_queue *queue = worker->input->queue;

	pthread_mutex_lock(&queue->lock);
	while (queue->waiting || !queue->is_closed) {
		struct line_block *block = queue->waiting;

		if (block) {
			if (!(queue->waiting = block->next))
				queue->last_waiting = &queue->waiting;
			take_block(worker, block);
		} else {
			queue->idle_workers++;
			pthread_cond_wait(&queue->has_waiting, &queue->lock);
			queue->idle_workers--;
		}
	}
	pthread_mutex_unlock(&queue->lock);
	return NULL;
}

/*
 * By default a thread's heap grows a page at a time, and each step holds up the others' page
 * faults. Memory that is not touched costs nothing.
 */
static void grow_heaps_in_large_steps(void)
{
	mallopt(M_TOP_PAD, 64 << 20);
	mallopt(M_TRIM_THRESHOLD, 256 << 20);
	mallopt(M_MMAP_THRESHOLD, 4 << 20);
}

static void add_worker(struct input *input, struct block_queue *queue)
{
	struct block_worker *worker = xcalloc(1, sizeof(*worker));

	if (!queue->workers.len)
		grow_heaps_in_large_steps();
	worker->input = input;
	if (!pthread_create(&worker->thread, NULL, run_worker, worker)) {
		*vec_push(&queue->workers) = worker;
		return;
	}
	queue->most_workers = queue->workers.len;
	free(worker);
}

static struct block_queue *queue_new(struct input *input)
{
	struct block_queue *queue = xcalloc(1, sizeof(*queue));
	size_t width = parallel_width();

	*queue = (struct block_queue){ PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
				       PTHREAD_COND_INITIALIZER,
				       PTHREAD_COND_INITIALIZER,
				       PTHREAD_COND_INITIALIZER,
				       .last_waiting = &queue->waiting,
				       .most_workers = width > 1 ? width : 0,
				       .own.input = input };
	return queue;
}

struct line_block *block_new(struct input *input)
{
	struct block_queue *queue = input->queue ?: (input->queue = queue_new(input));
	struct line_block *block;

	pthread_mutex_lock(&queue->lock);
	/* One for each thread to work on, one to wait for it, and two that are being filled. */
	while (!queue->unused && queue->block_count >= 2 * queue->workers.len + 2)
		pthread_cond_wait(&queue->has_unused, &queue->lock);
	if ((block = queue->unused)) {
		queue->unused = block->next;
	} else {
		block = xreallocarray(NULL, 1, sizeof(*block));
		queue->block_count++;
	}
	pthread_mutex_unlock(&queue->lock);
	memset(block, 0, offsetof(struct line_block, text));
	return block;
}

void block_hand_in(struct input *input, struct line_block *block)
{
	struct block_queue *queue = input->queue;

	pthread_mutex_lock(&queue->lock);
	block->number = queue->handed_in++;
	queue->bytes += block->length;
	if (queue->bytes >= LEAST_PARALLEL_BYTES && !queue->idle_workers &&
	    queue->workers.len < queue->most_workers)
		add_worker(input, queue);
	if (queue->workers.len) {
		*queue->last_waiting = block;
		queue->last_waiting = &block->next;
		pthread_cond_signal(&queue->has_waiting);
	} else {
		take_block(&queue->own, block);
	}
	pthread_mutex_unlock(&queue->lock);
}

static void worker_free(struct block_worker *worker)
{
	tree_free(&worker->tree);
	vec_free(&worker->records);
	vec_free(&worker->other_lines);
	vec_free(&worker->origins);
}

void input_wait(struct input *input)
{
	struct block_queue *queue = input->queue;

	if (!queue)
		return;
	pthread_mutex_lock(&queue->lock);
	queue->is_closed = true;
	pthread_cond_broadcast(&queue->has_waiting);
	pthread_mutex_unlock(&queue->lock);
	vec_for_each (worker, &queue->workers) {
		pthread_join((*worker)->thread, NULL);
		worker_free(*worker);
		free(*worker);
	}
	worker_free(&queue->own);
	for (struct line_block *block; (block = queue->unused); free(block))
		queue->unused = block->next;
	vec_for_each (name, &queue->file_names)
		free(*name);
	vec_free(&queue->file_names);
	vec_free(&queue->workers);
	free(queue);
	input->queue = NULL;
}
