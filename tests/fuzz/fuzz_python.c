/*
 * The reader of Python stacks, over a made-up address space. That starts out as a sound interpreter
 * of the version that the first byte picks. The rest of the input is changes to it, some of which
 * take place during the reading.
 */
#include "backends/python/code.h"
#include "backends/python/states.h"
#include "base/text.h"
#include <string.h>

enum { BASE = 0x100000, OBJECT_BYTES = 1024, BUDGET = 4 << 20 };

/* clang-format off */
enum fake_object {
	RUNTIME, INTERPRETER, GIL, THREAD, OTHER_THREAD, CFRAME, INNER_FRAME, OUTER_FRAME, ENTRY_FRAME,
	CODE, CODE_TYPE, TYPE_NAME, NAME, PATH, STRING_TYPE, LINES, BYTES_TYPE, COPIES, OBJECT_COUNT
};
/* clang-format on */

struct __attribute__((packed)) memory_change {
	uint8_t after_reads; /* of pages */
	uint8_t object, field;
	uint8_t is_pointer; /* the value's low byte is then an object, and the next an offset */
	uint64_t value;
};

struct fake_process {
	uint8_t memory[(OBJECT_COUNT * OBJECT_BYTES / READER_PAGE + 1) * READER_PAGE];
	struct python_reader reader;
	const struct memory_change *changes;
	size_t change_count;
	unsigned reads;
};

static struct fake_process fake;

static uint64_t at(enum fake_object object)
{
	return BASE + (uint64_t)object * OBJECT_BYTES;
}

static void set(enum fake_object object, enum python_field field, uint64_t value)
{
	const struct field *member = &fake.reader.layout.fields[field];
	size_t size = field == PY_BYTES_DATA || field == PY_CODE_BYTECODE ? 8 : member->size;

	memcpy(fake.memory + (at(object) - BASE) + member->offset, &value, size);
}

static bool read_page(UNUSED void *source, uint64_t address, void *into)
{
	for (size_t i = 0; i < fake.change_count; i++) {
		const struct memory_change *change = &fake.changes[i];
		uint64_t pointer =
			at((change->value & 0xff) % OBJECT_COUNT) + (change->value >> 8 & 0xff);

		if (change->after_reads == fake.reads % 256)
			set(change->object % OBJECT_COUNT, change->field % PY_FIELD_COUNT,
			    change->is_pointer & 1 ? pointer : change->value);
	}
	fake.reads++;
	if (address - BASE >= sizeof(fake.memory))
		return false;
	memcpy(into, fake.memory + (address - BASE), READER_PAGE);
	return true;
}

static void make_threads(unsigned minor)
{
	set(RUNTIME, PY_RUNTIME_INTERPRETERS, at(INTERPRETER));
	set(INTERPRETER, PY_INTERPRETER_THREADS, at(THREAD));
	set(INTERPRETER, PY_INTERPRETER_GIL, at(GIL));
	set(THREAD, PY_THREAD_NEXT, at(OTHER_THREAD));
	set(OTHER_THREAD, PY_THREAD_PREVIOUS, at(THREAD));
	for (enum fake_object thread = THREAD; thread <= OTHER_THREAD; thread++) {
		set(thread, PY_THREAD_INTERPRETER, at(INTERPRETER));
		set(thread, PY_THREAD_FRAME, at(INNER_FRAME));
		set(thread, PY_THREAD_CFRAME, at(CFRAME));
	}
	set(CFRAME, PY_CFRAME_FRAME, at(INNER_FRAME));
	for (enum fake_object frame = INNER_FRAME; frame <= OUTER_FRAME; frame++) {
		set(frame, PY_FRAME_CODE, at(CODE));
		set(frame, PY_FRAME_INSTRUCTION,
		    minor == 10 ? 0 : reader_member(&fake.reader, at(CODE), PY_CODE_BYTECODE));
	}
	set(INNER_FRAME, PY_FRAME_CALLER, at(OUTER_FRAME));
	set(OUTER_FRAME, PY_FRAME_IS_ENTRY, 1);
	set(OUTER_FRAME, PY_FRAME_CALLER, minor >= 12 ? at(ENTRY_FRAME) : 0);
	set(ENTRY_FRAME, PY_FRAME_OWNER, 3);
}

static void make_code(unsigned minor)
{
	set(CODE, PY_OBJECT_TYPE, at(CODE_TYPE));
	set(CODE, PY_OBJECT_SIZE, 64);
	set(CODE, PY_CODE_BYTECODE, at(LINES));
	set(CODE, PY_CODE_NAME, at(NAME));
	set(CODE, PY_CODE_FILE, at(PATH));
	set(CODE, PY_CODE_LINES, at(LINES));
	set(CODE, PY_CODE_FIRST_LINE, 7);
	set(CODE, PY_CODE_COPIES, at(COPIES));
	set(CODE_TYPE, PY_TYPE_NAME, at(TYPE_NAME));
	memcpy(fake.memory + (at(TYPE_NAME) - BASE), "code", sizeof("code"));
	for (enum fake_object string = NAME; string <= PATH; string++) {
		set(string, PY_OBJECT_TYPE, at(STRING_TYPE));
		set(string, PY_STRING_LENGTH, 2);
		set(string, PY_STRING_STATE, (8 | 4) << fake.reader.layout.kind_shift);
		set(string, PY_STRING_DATA, 'o' | (uint64_t)'k' << 32);
	}
	set(STRING_TYPE, PY_TYPE_FLAGS, 1 << 28);
	set(LINES, PY_OBJECT_TYPE, at(BYTES_TYPE));
	set(LINES, PY_OBJECT_SIZE, 8);
	set(LINES, PY_BYTES_DATA, minor == 10 ? 0x0110 : 0x02ef); /* one line on, for 16 bytes */
	set(BYTES_TYPE, PY_TYPE_FLAGS, 1 << 27);
}

/* Each offset that the interpreter publishes is made that of its own entry, so none overlap. */
static void make_process(uint8_t choice)
{
	unsigned minor =
		PYTHON_OLDEST_MINOR + choice % (PYTHON_NEWEST_MINOR - PYTHON_OLDEST_MINOR + 1);
	struct debug_offsets offsets = { "xdebugpy", 0x030000f0 | minor << 16, choice >> 7, { 0 } };

	for (size_t i = 0; i < ARRAY_LEN(offsets.entries); i++)
		offsets.entries[i] = offsetof(struct debug_offsets, entries) + 8 * i;
	memset(fake.memory, 0, sizeof(fake.memory));
	fake.reader.read_page = read_page;
	fake.reads = 0;
	if (!python_layout_for(&fake.reader.layout, offsets.version, &offsets))
		abort();
	make_threads(minor);
	make_code(minor);
}

static void check_frame(const struct stack_frame *frame)
{
	char *function = text_clean(frame->function), *file = text_clean(frame->file);

	if (strcmp(function, frame->function) != 0 || strcmp(file, frame->file) != 0 ||
	    frame->line < 0)
		abort();
	free(function);
	free(file);
}

/* Without this, a mistake in the made-up memory would keep the fuzzer from most of the reader. */
static void check_unchanged(const python_thread_list *threads)
{
	const struct call_stack *stack = threads->len == 2 ? threads->items[0].stack : NULL;

	if (!stack || !stack->complete || stack->frames.len != 2 ||
	    stack->frames.items[1].line != 8 || strcmp(stack->frames.items[1].function, "ok") != 0)
		abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	python_thread_list threads = { 0 };
	struct stack_frame frame;

	if (!size)
		return 0;
	make_process(data[0]);
	fake.changes = (const void *)(data + 1);
	fake.change_count = MIN((size - 1) / sizeof(*fake.changes), 32);
	fake.reader.budget = BUDGET;
	python_states_read(&fake.reader, at(RUNTIME), &threads);
	if (!fake.change_count)
		check_unchanged(&threads);
	vec_for_each (thread, &threads) {
		if (thread->stack &&
		    (thread->torn || thread->stack->frames.len > MAX_PYTHON_FRAMES))
			abort();
		for (size_t i = 0; thread->stack && i < thread->stack->frames.len; i++)
			check_frame(&thread->stack->frames.items[i]);
	}
	python_states_free(&threads);

	fake.reader.budget = BUDGET;
	if (code_place(&fake.reader, at(CODE), (int8_t)data[size - 1], &frame)) {
		check_frame(&frame);
		free(frame.function);
		free(frame.file);
	}
	return 0;
}
