#include "backends/python/interpreter.h"
#include "backends/python/code.h"
#include "backends/python/runtime.h"
#include "backends/python/states.h"
#include "backends/python/tids.h"
#include "proc/memory.h"

/* The first is about half a second of reading, and at most 16 MB of names. */
enum { THREADS_BUDGET = 1 << 30, FRAME_BUDGET = 16 << 20 };

struct interpreter {
	struct memory memory;
	struct address_space space; /* only its data */
	struct python_runtime runtime;
	struct python_reader reader;
	/* The thread that interpreter_stack() was last asked for, and its state; that may be 0. */
	pid_t followed_tid;
	struct python_thread followed;
	uint64_t looked_ns;
};

/* A pointer from a torn read may lead anywhere, and a file's page can block or a device's act. */
static bool read_page(void *source, uint64_t address, void *into)
{
	struct interpreter *interpreter = source;
	const struct data_range *image = &interpreter->runtime.image;
	bool safe = data_range_at(&interpreter->space, address) ||
		    (address + READER_PAGE > image->start && address < image->end) ||
		    memory_is_resident(&interpreter->memory, address);

	return safe && memory_read(&interpreter->memory, address, into, READER_PAGE);
}

static struct note unreadable(const struct interpreter *interpreter, int error)
{
	return note_new(interpreter->memory.pid, "python-unreadable",
			"no Python stacks: its interpreter cannot be read: %s", strerror(-error));
}

static struct note choose_layout(struct interpreter *interpreter)
{
	const struct python_runtime *runtime = &interpreter->runtime;
	struct python_reader *reader = &interpreter->reader;
	struct debug_offsets offsets = { 0 };

	reader->budget = FRAME_BUDGET;
	/* In 3.10, _PyRuntime is smaller than the list, so only a lost process is a failure. */
	if (runtime->address && !reader_copy(reader, runtime->address, &offsets, sizeof(offsets)) &&
	    interpreter->memory.error)
		return unreadable(interpreter, interpreter->memory.error);

	uint32_t version = runtime->version ?: debug_offsets_version(&offsets);
	if (runtime->address && python_layout_for(&reader->layout, version, &offsets))
		return (struct note){ 0 };
	return note_new(
		interpreter->memory.pid, "python-unknown",
		"no Python stacks: the layout of %s is not known; the releases from 3.%d to "
		"3.%d can be read",
		version ? text_label("this Python %u.%u.%u", version >> 24, version >> 16 & 0xff,
				     version >> 8 & 0xff)
				  .text
			: "this Python, which states no version,",
		PYTHON_OLDEST_MINOR, PYTHON_NEWEST_MINOR);
}

struct interpreter *interpreter_open(const struct address_space *space, struct note *problem)
{
	struct python_runtime runtime;

	*problem = (struct note){ 0 };
	if (!python_runtime_find(space, &runtime, problem))
		return NULL;

	struct interpreter *interpreter = xcalloc(1, sizeof(*interpreter));
	interpreter->memory.pid = space->pid;
	interpreter->runtime = runtime;
	interpreter->reader.read_page = read_page;
	interpreter->reader.source = interpreter;
	vec_reserve(&interpreter->space.data, space->data.len);
	vec_for_each (range, &space->data)
		*vec_push(&interpreter->space.data) = *range;

	*problem = choose_layout(interpreter);
	if (!problem->text)
		return interpreter;
	interpreter_close(interpreter);
	return NULL;
}

/* A new stack, of a thread that runs `inner` in another interpreter, called from `outer`. */
static struct call_stack *join(const struct call_stack *inner, const struct call_stack *outer)
{
	const struct call_stack *parts[] = { inner, outer };
	frame_list frames = { 0 };
	bool complete = true;

	for (size_t i = 0; i < ARRAY_LEN(parts) && complete; i++) {
		size_t count = MIN(parts[i]->frames.len, MAX_PYTHON_FRAMES - frames.len);

		for (size_t j = 0; j < count; j++) {
			const struct stack_frame *frame = &parts[i]->frames.items[j];

			*vec_push(&frames) = (struct stack_frame){
				.function = xstrdup(frame->function),
				.file = xstrdup(frame->file),
				.line = frame->line,
			};
		}
		complete = parts[i]->complete && count == parts[i]->frames.len;
	}
	return call_stack_new(&frames, complete);
}

/* A thread's states must come innermost first. */
static void add_state(struct thread_stack *thread, const struct python_thread *state)
{
	struct call_stack *inner = thread->python;

	thread->holds_gil |= state->holds_gil;
	thread->torn |= state->torn;
	if (!thread->torn && !state->stack)
		return;
	thread->python = thread->torn ? NULL
			 : inner      ? join(inner, state->stack)
				      : call_stack_share(state->stack);
	call_stack_release(inner);
}

static int compare_depths(const void *a, const void *b)
{
	const struct python_thread *first = a, *second = b;

	return COMPARE(first->c_stack, second->c_stack);
}

/* Gives the number of states that run Python in a thread which was not found. */
static size_t add_threads(const python_thread_list *states, const thread_id_list *ids,
			  thread_stack_list *threads)
{
	struct hashmap places = { 0 }; /* tid -> its index in `threads`, from 1 */
	size_t lost = 0;

	vec_for_each (state, states) {
		pid_t tid = thread_ids_find(ids, state);

		if (!tid) {
			lost += state->stack != NULL;
			continue;
		}

		void **place = hashmap_slot(&places, KEY(tid));
		if (!*place) {
			vec_push(threads)->tid = tid;
			*place = (void *)threads->len;
		}
		add_state(&threads->items[(size_t)*place - 1], state);
	}
	hashmap_free(&places, NULL);
	return lost;
}

struct note interpreter_threads(struct interpreter *interpreter, thread_stack_list *threads)
{
	pid_t pid = interpreter->memory.pid;
	python_thread_list states = { 0 };
	thread_id_list ids = { 0 };
	int error = memory_open(&interpreter->memory) ?: thread_ids_read(pid, &ids);

	interpreter->reader.budget = error ? 0 : THREADS_BUDGET;

	enum python_states_result result =
		python_states_read(&interpreter->reader, interpreter->runtime.address, &states);
	vec_sort(&states, compare_depths);

	size_t lost = add_threads(&states, &ids, threads);
	python_states_free(&states);
	vec_free(&ids);
	if (error || interpreter->memory.error)
		return unreadable(interpreter, error ?: interpreter->memory.error);
	if (result == PYTHON_STATES_LIMIT)
		return note_new(
			pid, "python-limit",
			"some Python stacks are left out: it has too many threads or frames");
	if (result == PYTHON_STATES_BROKEN)
		return note_new(
			pid, "python-partial",
			"some Python stacks may be left out: its list of threads is damaged, "
			"or changed during every read");
	if (lost)
		return note_new(pid, "python-partial",
				"%zu Python stack%s left out, for which no thread was found", lost,
				lost == 1 ? " is" : "s are");
	return (struct note){ 0 };
}

static void follow(struct interpreter *interpreter, pid_t tid)
{
	python_thread_list states = { 0 };
	thread_id_list ids = { 0 };

	interpreter->followed_tid = tid;
	interpreter->followed = (struct python_thread){ 0 };
	interpreter->looked_ns = now_ns();
	interpreter->reader.budget =
		thread_ids_read(interpreter->memory.pid, &ids) ? 0 : THREADS_BUDGET;
	python_states_read(&interpreter->reader, interpreter->runtime.address, &states);
	vec_for_each (state, &states) {
		if (thread_ids_find(&ids, state) == tid)
			interpreter->followed =
				(struct python_thread){ state->address, state->serial,
							state->pthread,
							.inner_tid = state->inner_tid };
	}
	python_states_free(&states);
	vec_free(&ids);
}

struct call_stack *interpreter_stack(struct interpreter *interpreter, pid_t tid,
				     bool *is_collecting)
{
	struct python_reader *reader = &interpreter->reader;

	*is_collecting = false;
	if (memory_open(&interpreter->memory))
		return NULL;
	if (tid != interpreter->followed_tid ||
	    (!interpreter->followed.address && now_ns() > interpreter->looked_ns + 5 * NS_PER_SEC))
		follow(interpreter, tid);

	struct python_thread thread = interpreter->followed;
	if (!thread.address)
		return NULL;
	reader->budget = FRAME_BUDGET;
	python_thread_read(reader, &thread);
	if (!thread.stack && !thread.torn) {
		interpreter->followed.address = 0;
		return NULL;
	}

	uint64_t own = reader_field(reader, thread.address, PY_THREAD_INTERPRETER);
	*is_collecting = own && reader_field(reader, reader_member(reader, own, PY_INTERPRETER_GC),
					     PY_GC_COLLECTING) == 1;
	return thread.stack;
}

bool interpreter_frame(struct interpreter *interpreter, uint64_t code, int offset,
		       struct stack_frame *frame)
{
	interpreter->reader.budget = FRAME_BUDGET;
	reader_refresh(&interpreter->reader);
	return code_place(&interpreter->reader, code, offset, frame);
}

void interpreter_close(struct interpreter *interpreter)
{
	if (!interpreter)
		return;
	memory_close(&interpreter->memory);
	address_space_free(&interpreter->space);
	/* The pages hold the job's values, and a child in the sandbox gets a copy of our heap. */
	explicit_bzero(interpreter, sizeof(*interpreter));
	free(interpreter);
}
