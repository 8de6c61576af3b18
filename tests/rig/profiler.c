/*
 * A NCCL profiler plugin that is the ground truth for the tracer, so it shares no code with it.
 * At exit it writes a JSON line for each proxy progress thread to the file $COUNT_PLUGIN_REPORT.
 * It never asks for KernelCh events: they hide the proxy's Idle and Active edges on 2.26 to 2.30.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { EVENT_COLL = 2, EVENT_P2P = 4, EVENT_OP = 8, EVENT_STEP = 16, EVENT_CTRL = 32 };
enum { LAST_OP_STATE = 7, STEP_SENT = 9, STEP_RECEIVED = 11 };
enum { FIRST_EDGE = 13 };
enum edge { IDLE, ACTIVE, SLEEP, WAKEUP, APPEND, APPEND_END, EDGES };

/* The parts of ncclProfilerEventDescr that versions 1 to 4 have in common. */
struct description {
	uint8_t type;
	void *parent;
	int rank;
	union {
		struct {
			const char *name;
			uint64_t comm_hash;
		} task; /* up to version 3 */
		struct {
			pid_t pid;
			uint8_t channel;
			int peer, steps, chunk_size, is_send;
		} op;
	};
};

struct comm {
	_Atomic uint64_t hash;
	bool sizes_by_step; /* from version 4; before it, operations carry a running total */
};

/* One thread's operations with one peer in one direction. */
struct link {
	const struct comm *comm;
	int rank, peer;
	bool is_send;
	uint64_t starts, stops, bytes, total_ns, max_ns;
	struct link *next;
};

struct thread {
	pid_t tid;
	uint64_t edges[EDGES], time_ns[EDGES], resumed_active, first_ns, last_ns;
	enum edge state, polling; /* `polling` is the later of IDLE and ACTIVE */
	struct link *links;
	struct thread *next;
};

/* An event handle points to its event's type. An operation's steps all share one handle. */
struct op {
	uint8_t type, step_type;
	struct link *link;
	uint64_t start_ns, bytes;
	int64_t bytes_before; /* a recycled record keeps its running total; -1 until seen */
};

static _Atomic(struct thread *) threads;

static uint64_t monotonic_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);
	if (!memory)
		abort();
	return memory;
}

static struct thread *this_thread(void)
{
	static _Thread_local struct thread *self;
	if (!self) {
		self = allocate(sizeof(*self));
		self->tid = gettid();
		self->polling = ACTIVE; /* as NCCL's loop starts */
		self->next = atomic_exchange(&threads, self);
	}
	return self;
}

static void record_edge(enum edge edge)
{
	uint64_t now = monotonic_ns();
	struct thread *thread = this_thread();

	if (thread->first_ns)
		thread->time_ns[thread->state] += now - thread->last_ns;
	else
		thread->first_ns = now;
	thread->last_ns = now;
	thread->edges[edge]++;
	if (edge == IDLE || edge == ACTIVE)
		thread->polling = edge;
	thread->resumed_active += edge == WAKEUP && thread->polling == ACTIVE;
	thread->state = edge == SLEEP || edge == APPEND ? edge : thread->polling;
}

static struct op *start_op(const struct comm *comm, const struct description *event)
{
	struct thread *thread = this_thread();
	struct link *link = thread->links;
	bool is_send = event->op.is_send;

	while (link &&
	       (link->comm != comm || link->peer != event->op.peer || link->is_send != is_send))
		link = link->next;
	if (!link) {
		link = allocate(sizeof(*link));
		*link = (struct link){ .comm = comm,
				       .rank = event->rank,
				       .peer = event->op.peer,
				       .is_send = is_send,
				       .next = thread->links };
		thread->links = link;
	}
	link->starts++;

	struct op *op = allocate(sizeof(*op));
	*op = (struct op){ EVENT_OP, EVENT_STEP, link, monotonic_ns(), 0, -1 };
	return op;
}

static int collectives_heard; /* since the last switch */

static int start_event(struct comm *comm, void **handle, const struct description *event)
{
	static uint8_t ctrl_type = EVENT_CTRL, other_type;

	*handle = &other_type; /* without a handle, NCCL leaves out an event's children */
	if (event->type == EVENT_COLL)
		__atomic_fetch_add(&collectives_heard, 1, __ATOMIC_RELAXED);
	if (event->type == EVENT_CTRL)
		*handle = &ctrl_type;
	else if (event->type == EVENT_OP)
		*handle = start_op(comm, event);
	else if (event->type == EVENT_STEP && event->parent)
		*handle = &((struct op *)event->parent)->step_type;
	else if (event->type & (EVENT_COLL | EVENT_P2P) && !comm->sizes_by_step)
		comm->hash = event->task.comm_hash;
	return 0;
}

static int stop_event(uint8_t *handle)
{
	if (!handle || *handle != EVENT_OP)
		return 0;

	struct op *op = (struct op *)handle;
	uint64_t duration = monotonic_ns() - op->start_ns;
	op->link->stops++;
	op->link->bytes += op->bytes;
	op->link->total_ns += duration;
	if (duration > op->link->max_ns)
		op->link->max_ns = duration;
	free(op);
	return 0;
}

static int record_state(uint8_t *handle, int state, const size_t *size)
{
	if (*handle == EVENT_CTRL && state >= FIRST_EDGE && state < FIRST_EDGE + EDGES) {
		record_edge(state - FIRST_EDGE);
	} else if (*handle == EVENT_OP && state <= LAST_OP_STATE) {
		struct op *op = (struct op *)handle;
		if (op->bytes_before < 0)
			op->bytes_before = *size;
		op->bytes = *size - op->bytes_before;
	} else if (*handle == EVENT_STEP && (state == STEP_SENT || state == STEP_RECEIVED)) {
		struct op *op = (struct op *)(handle - offsetof(struct op, step_type));
		if (op->link->comm->sizes_by_step)
			op->bytes += *size;
	}
	return 0;
}

enum { ALL_EVENTS = EVENT_COLL | EVENT_P2P | EVENT_OP | EVENT_STEP | EVENT_CTRL };

/* NCCL has one for the process, and reads it at every call. */
static int *event_mask;

/*
 * For the benchmark, which compares stretches of one run. No call may be under way. Gives how many
 * collectives it has heard of since the last switch.
 */
__attribute__((visibility("default"))) int switch_plugin(bool is_on)
{
	*event_mask = is_on ? ALL_EVENTS : 0;
	return __atomic_exchange_n(&collectives_heard, 0, __ATOMIC_RELAXED);
}

static int init(struct comm **comm, int *mask)
{
	event_mask = mask;
	*comm = allocate(sizeof(**comm));
	*mask = ALL_EVENTS;
	return 0;
}

static int init_v4(struct comm **comm, int *mask, const char *name, uint64_t hash)
{
	(void)name;
	init(comm, mask);
	(*comm)->hash = hash;
	(*comm)->sizes_by_step = true;
	return 0;
}

/* A proxy thread can outlive this call, so its communicator is kept and the report waits. */
static int finalize(void)
{
	return 0;
}

static void report_link(FILE *file, const struct link *link)
{
	fprintf(file,
		"{\"comm\":\"%016" PRIx64 "\",\"rank\":%d,\"peer\":%d,\"direction\":\"%s\","
		"\"starts\":%" PRIu64 ",\"stops\":%" PRIu64 ",\"bytes\":%" PRIu64 ","
		"\"total_ns\":%" PRIu64 ",\"max_ns\":%" PRIu64 "}%s",
		(uint64_t)link->comm->hash, link->rank, link->peer, link->is_send ? "send" : "recv",
		link->starts, link->stops, link->bytes, link->total_ns, link->max_ns,
		link->next ? "," : "");
}

__attribute__((destructor)) static void report(void)
{
	static const char *const names[] = { "idle",   "active", "sleep",
					     "wakeup", "append", "append_end" };
	const char *path = getenv("COUNT_PLUGIN_REPORT");
	FILE *file = path ? fopen(path, "w") : NULL;

	if (!file)
		return;
	for (const struct thread *thread = threads; thread; thread = thread->next) {
		fprintf(file,
			"{\"pid\":%d,\"tid\":%d,\"first_ns\":%" PRIu64 ",\"last_ns\":%" PRIu64
			",\"resumed_active\":%" PRIu64,
			getpid(), thread->tid, thread->first_ns, thread->last_ns,
			thread->resumed_active);
		for (enum edge edge = 0; edge < EDGES; edge++) {
			fprintf(file, ",\"%s\":%" PRIu64, names[edge], thread->edges[edge]);
			if (edge != WAKEUP && edge != APPEND_END)
				fprintf(file, ",\"%s_ns\":%" PRIu64, names[edge],
					thread->time_ns[edge]);
		}
		fputs(",\"links\":[", file);
		for (const struct link *link = thread->links; link; link = link->next)
			report_link(file, link);
		fputs("]}\n", file);
	}
	fclose(file);
}

struct plugin {
	const char *name;
	void *init, *start_event, *stop_event, *record_state, *finalize;
};

/* NCCL takes the newest that it knows. */
const struct plugin ncclProfiler_v1 = { "count",    init,	  start_event,
					stop_event, record_state, finalize };
extern const struct plugin ncclProfiler_v2 __attribute__((alias("ncclProfiler_v1")));
extern const struct plugin ncclProfiler_v3 __attribute__((alias("ncclProfiler_v1")));
const struct plugin ncclProfiler_v4 = { "count",    init_v4,	  start_event,
					stop_event, record_state, finalize };
