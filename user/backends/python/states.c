#include "backends/python/states.h"
#include "base/hashmap.h"

enum { MAX_INTERPRETERS = 1024, ATTEMPTS = 8 };

/* Interpreters may share a GIL. Each is read once, so that it never seems to have two holders. */
static void note_holder(struct python_reader *reader, uint64_t gil, struct hashmap *gils,
			struct hashmap *holders)
{
	if (!gil || !hashmap_add(gils, KEY(gil)))
		return;

	uint64_t holder = reader_field(reader, gil, PY_GIL_HOLDER);
	if ((int32_t)reader_field(reader, gil, PY_GIL_LOCKED) > 0)
		hashmap_add(holders, KEY(holder));
}

/* Each state points back to the one before it, which shows both a cycle and a change. */
static enum python_states_result list_threads(struct python_reader *reader, uint64_t interpreter,
					      python_thread_list *threads)
{
	uint64_t at = reader_field(reader, interpreter, PY_INTERPRETER_THREADS);

	for (uint64_t previous = 0; at;) {
		if (threads->len == MAX_PYTHON_THREADS)
			return PYTHON_STATES_LIMIT;
		if (reader_field(reader, at, PY_THREAD_INTERPRETER) != interpreter ||
		    reader_field(reader, at, PY_THREAD_PREVIOUS) != previous)
			return PYTHON_STATES_BROKEN;
		*vec_push(threads) = (struct python_thread){
			.address = at,
			.serial = reader_field(reader, at, PY_THREAD_SERIAL),
			.pthread = reader_field(reader, at, PY_THREAD_PTHREAD),
			.inner_tid = (pid_t)reader_field(reader, at, PY_THREAD_TID),
		};
		previous = at;
		at = reader_field(reader, at, PY_THREAD_NEXT);
	}
	return reader->failed ? PYTHON_STATES_BROKEN : PYTHON_STATES_ALL;
}

static enum python_states_result list_all(struct python_reader *reader, uint64_t runtime,
					  python_thread_list *threads)
{
	enum python_states_result result = PYTHON_STATES_ALL;
	struct hashmap seen = { 0 }, gils = { 0 }, holders = { 0 };

	reader_refresh(reader);
	threads->len = 0;
	for (uint64_t at = reader_field(reader, runtime, PY_RUNTIME_INTERPRETERS); at;
	     at = reader_field(reader, at, PY_INTERPRETER_NEXT)) {
		if (seen.len == MAX_INTERPRETERS || !hashmap_add(&seen, KEY(at))) {
			result = seen.len == MAX_INTERPRETERS ? PYTHON_STATES_LIMIT
							      : PYTHON_STATES_BROKEN;
			break;
		}
		note_holder(reader,
			    reader_has(reader, PY_RUNTIME_GIL)
				    ? reader_member(reader, runtime, PY_RUNTIME_GIL)
				    : reader_field(reader, at, PY_INTERPRETER_GIL),
			    &gils, &holders);

		enum python_states_result listed = list_threads(reader, at, threads);
		result = MAX(result, listed);
	}
	vec_for_each (thread, threads)
		thread->holds_gil = hashmap_get(&holders, KEY(thread->address));
	hashmap_free(&seen, NULL);
	hashmap_free(&gils, NULL);
	hashmap_free(&holders, NULL);
	return reader->failed ? MAX(result, PYTHON_STATES_BROKEN) : result;
}

enum python_states_result python_states_read(struct python_reader *reader, uint64_t runtime,
					     python_thread_list *threads)
{
	enum python_states_result result = PYTHON_STATES_BROKEN;

	for (int attempt = 0; attempt < ATTEMPTS && result == PYTHON_STATES_BROKEN; attempt++)
		result = list_all(reader, runtime, threads);
	/* The main thread is last in the lists, and must not be the one that the budget misses. */
	for (size_t i = threads->len; i--;) {
		struct python_thread *thread = &threads->items[i];

		python_thread_read(reader, thread);
		if (thread->torn && reader->budget <= 0) {
			thread->torn = false;
			result = PYTHON_STATES_LIMIT;
		}
	}
	return result;
}

void python_states_free(python_thread_list *threads)
{
	vec_for_each (thread, threads)
		call_stack_release(thread->stack);
	vec_free(threads);
}
