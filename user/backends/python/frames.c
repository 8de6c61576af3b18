/*
 * A thread can call and return many times during one walk of its frames, so one walk proves
 * nothing, and two can be torn in the same way. So the frames are walked many times, and only the
 * outer ones on which every walk agrees are kept. The last of those may be at another instruction
 * in each walk. The thread did run each of these instructions, under those very callers, so the
 * result is a stack that it really had.
 *
 * For a wrong pair of caller and callee to pass, each walk must catch the caller in one state and
 * the callee in another that excludes it. The chance of that is at most 1 in 4 for one walk.
 */
#include "backends/python/frames.h"
#include "backends/python/code.h"

enum {
	AGREEING_WALKS = 14,
	MAX_WALKS = 4 * AGREEING_WALKS, /* in one attempt, with those that break off */
	ATTEMPTS = 6,
	/* Each Python frame may have a frame of the interpreter's own beside it. */
	FIRST_WALK_LIMIT = 2 * MAX_PYTHON_FRAMES + 2,
	LATER_WALK_LIMIT = 2 * FIRST_WALK_LIMIT,
	MAX_RETURNED_FRAMES = 16,
	THREAD_STATE_BYTES = 512, /* at most */
	CODE_TAG_BITS = 3,	  /* 3.14 keeps flags in the pointer */
};

/* Owners from OWNED_BY_C on mark a call from C. Such a frame lies on the C stack. */
enum { OWNED_BY_GENERATOR = 1, OWNED_BY_C = 3 };
enum { STATE_EXECUTING = 0 };

struct raw_frame {
	uint64_t address, code, instruction;
	uint32_t copy;
	uint8_t owner;
};

enum walk_end {
	WALK_WHOLE,  /* at the thread's first frame */
	WALK_CUT,    /* at the limit */
	WALK_BROKEN, /* at something that is no frame */
};

struct frame_walk {
	VEC(struct raw_frame) frames; /* innermost first */
	enum walk_end end;
	uint64_t c_stack;
};

/* Whether a thread can have begun with this frame. A generator that yields loses its caller. */
static bool can_be_first(struct python_reader *reader, const struct raw_frame *frame)
{
	if (reader->layout.minor == 10)
		return reader_field(reader, frame->address, PY_FRAME_STATE) == STATE_EXECUTING;
	if (reader->layout.minor == 11)
		return reader_field(reader, frame->address, PY_FRAME_IS_ENTRY) &&
		       frame->owner != OWNED_BY_GENERATOR;
	return frame->owner >= OWNED_BY_C;
}

/*
 * 3.11 and 3.12 may publish a new cframe a few instructions before they fill it in, and a thread
 * can lose its CPU in between. The cframe then holds whatever the C stack held: nothing, or a frame
 * that has returned.
 */
static uint64_t innermost_frame(struct python_reader *reader, uint64_t thread, uint64_t cframe)
{
	if (reader_has(reader, PY_THREAD_FRAME))
		return reader_field(reader, thread, PY_THREAD_FRAME);

	uint64_t top = reader_field(reader, thread, PY_THREAD_STACK_TOP);
	uint64_t end = reader_field(reader, thread, PY_THREAD_STACK_END);
	uint64_t frame = reader_field(reader, cframe, PY_CFRAME_FRAME);

	for (int i = 0; frame >= top && frame < end && !reader->failed; i++) {
		frame = reader_field(reader, frame, PY_FRAME_CALLER);
		reader->failed |= !frame || i == MAX_RETURNED_FRAMES;
	}
	/* Only the cframe that is part of the thread state itself has no frame. */
	reader->failed |= !frame && cframe - thread > THREAD_STATE_BYTES;
	return frame;
}

/* Ends at the limit, or after the frame at `last`. A thread that has ended has no frames. */
static void walk_frames(struct python_reader *reader, const struct python_thread *thread,
			size_t limit, uint64_t last, struct frame_walk *walk)
{
	reader_refresh(reader);
	walk->frames.len = 0;
	walk->end = WALK_WHOLE;
	if (reader_field(reader, thread->address, PY_THREAD_SERIAL) != thread->serial &&
	    !reader->failed)
		return;
	walk->c_stack = reader_field(reader, thread->address, PY_THREAD_CFRAME);

	uint64_t at = innermost_frame(reader, thread->address, walk->c_stack);
	/* A cycle comes back to a frame that was marked; the mark moves at each power of two. */
	for (uint64_t marked = 0; at && !reader->failed;) {
		struct raw_frame frame = {
			.address = at,
			.code = reader_field(reader, at, PY_FRAME_CODE) & ~(uint64_t)CODE_TAG_BITS,
			.instruction = reader_field(reader, at, PY_FRAME_INSTRUCTION),
			.copy = reader_field(reader, at, PY_FRAME_COPY),
			.owner = reader_field(reader, at, PY_FRAME_OWNER),
		};

		at = reader_field(reader, at, PY_FRAME_CALLER);
		if (reader->failed)
			break;
		if (frame.address == marked) {
			walk->frames.len = 0;
			reader->failed = true;
			break;
		}
		if (frame.owner >= OWNED_BY_C) {
			walk->c_stack = walk->c_stack ?: frame.address;
			frame.code = frame.instruction = frame.copy = 0; /* they may not be set */
		}
		*vec_push(&walk->frames) = frame;
		if (powerof2(walk->frames.len))
			marked = frame.address;
		if (at && (frame.address == last || walk->frames.len == limit)) {
			walk->end = WALK_CUT;
			return;
		}
		reader->failed = !at && !can_be_first(reader, &frame);
	}
	walk->end = reader->failed ? WALK_BROKEN : WALK_WHOLE;
}

/* Counting from the outermost. */
static const struct raw_frame *outer_frame(const struct frame_walk *walk, size_t depth)
{
	return &walk->frames.items[walk->frames.len - 1 - depth];
}

/* How many of the first walk's outer frames, up to `most`, the other bears out. */
static size_t agreeing(const struct frame_walk *first, const struct frame_walk *other, size_t most)
{
	for (size_t depth = 0; depth < most; depth++) {
		if (depth == other->frames.len)
			return depth;

		const struct raw_frame *a = outer_frame(first, depth),
				       *b = outer_frame(other, depth);
		if (a->address != b->address || a->code != b->code || a->owner != b->owner)
			return depth;
		if (a->instruction != b->instruction)
			return depth + 1;
	}
	return most;
}

static int64_t instruction_offset(struct python_reader *reader, const struct raw_frame *frame)
{
	uint64_t bytecode = reader_member(reader, frame->code, PY_CODE_BYTECODE);

	if (reader->layout.minor == 10)
		return (int64_t)(int32_t)frame->instruction * CODE_UNIT;
	if (frame->copy) {
		uint64_t copies = reader_field(reader, frame->code, PY_CODE_COPIES);

		reader_copy(reader,
			    reader_member(reader, copies, PY_COPIES_ENTRIES) +
				    frame->copy * sizeof(bytecode),
			    &bytecode, sizeof(bytecode));
	}
	return (int64_t)(frame->instruction - bytecode);
}

/* A raw frame, with its names. */
struct named_frame {
	struct stack_frame place;
	bool valid;
	bool shown; /* Python itself hides its own frames, and one that has yet to start */
};

static struct named_frame name_frame(struct python_reader *reader, const struct raw_frame *frame)
{
	struct named_frame named = { .valid = true };

	if (frame->owner >= OWNED_BY_C)
		return named;

	int64_t offset = instruction_offset(reader, frame);
	int64_t start = (int32_t)reader_field(reader, frame->code, PY_CODE_FIRST_TRACEABLE);
	named.valid = code_place(reader, frame->code, offset, &named.place);
	named.shown = reader->layout.minor == 10 || frame->owner == OWNED_BY_GENERATOR ||
		      offset >= start * CODE_UNIT;
	return named;
}

/* A walk that ends elsewhere has gone astray, and says nothing about the first. */
static bool end_alike(const struct frame_walk *a, const struct frame_walk *b)
{
	if (a->end != b->end || !a->frames.len || !b->frames.len)
		return a->end == b->end && a->frames.len == b->frames.len;
	return outer_frame(a, 0)->address == outer_frame(b, 0)->address;
}

/* How many outer frames of the first walk stay the same; or -1 if too few walks can be compared. */
static ssize_t count_steady(struct python_reader *reader, const struct python_thread *thread,
			    const struct frame_walk *first)
{
	uint64_t last = first->end == WALK_CUT ? outer_frame(first, 0)->address : 0;
	struct frame_walk other = { 0 };
	size_t steady = first->frames.len;
	int compared = 0;

	for (int i = 0; i < MAX_WALKS && compared < AGREEING_WALKS; i++) {
		walk_frames(reader, thread, LATER_WALK_LIMIT, last, &other);
		if (end_alike(first, &other)) {
			steady = agreeing(first, &other, steady);
			compared++;
		}
	}
	vec_free(&other.frames);
	return compared == AGREEING_WALKS ? (ssize_t)steady : -1;
}

/*
 * Of `count` frames, innermost first, takes those up to the first that is not valid. NULL if there
 * is such a one, unless part of a stack will do.
 */
static struct call_stack *assemble(struct named_frame *named, size_t count, bool whole,
				   bool part_will_do)
{
	frame_list frames = { 0 };
	size_t i = 0;

	for (; i < count && named[i].valid; i++) {
		if (!named[i].shown)
			continue;
		if (frames.len == MAX_PYTHON_FRAMES)
			break;
		*vec_push(&frames) = named[i].place;
		named[i].place = (struct stack_frame){ 0 };
	}
	if (frames.len && (i == count || named[i].valid || part_will_do))
		return call_stack_new(&frames, whole && i == count);
	frames_free(&frames);
	return NULL;
}

/* The names are read between the walks, so a frame that stays keeps its code object alive. */
static struct call_stack *confirm(struct python_reader *reader, const struct python_thread *thread,
				  const struct frame_walk *first, bool part_will_do)
{
	size_t count = first->frames.len;
	struct named_frame *named = xcalloc(count, sizeof(*named));
	struct call_stack *stack = NULL;

	for (size_t i = 0; i < count; i++)
		named[i] = name_frame(reader, &first->frames.items[i]);

	ssize_t steady = count_steady(reader, thread, first);
	/* Only memory that stands still is damaged; any other fault comes from the reading. */
	bool still = steady == (ssize_t)count;
	if (steady > 0 && (still || first->end != WALK_BROKEN))
		stack = assemble(named + count - steady, steady, first->end == WALK_WHOLE,
				 part_will_do && still);
	for (size_t i = 0; i < count; i++) {
		free(named[i].place.function);
		free(named[i].place.file);
	}
	free(named);
	return stack;
}

/* A torn walk can find no frame at all, so this too takes many. */
static bool has_no_frames(struct python_reader *reader, const struct python_thread *thread,
			  struct frame_walk *walk)
{
	for (int i = 0; i < AGREEING_WALKS; i++) {
		walk_frames(reader, thread, FIRST_WALK_LIMIT, 0, walk);
		if (walk->frames.len || walk->end != WALK_WHOLE)
			return false;
	}
	return true;
}

/* Seeks a walk that does not break off. False if the thread runs no Python. */
static bool walk_first(struct python_reader *reader, const struct python_thread *thread,
		       struct frame_walk *walk)
{
	for (int i = 0; i < MAX_WALKS; i++) {
		if (has_no_frames(reader, thread, walk))
			return false;
		if (walk->end != WALK_BROKEN)
			break;
	}
	return true;
}

void python_thread_read(struct python_reader *reader, struct python_thread *thread)
{
	struct frame_walk first = { 0 };

	thread->torn = true;
	for (int attempt = 1; attempt <= ATTEMPTS && thread->torn; attempt++) {
		bool is_last = attempt == ATTEMPTS;

		if (!walk_first(reader, thread, &first)) {
			thread->torn = false;
		} else if (first.frames.len && (first.end != WALK_BROKEN || is_last)) {
			thread->stack = confirm(reader, thread, &first, is_last);
			thread->torn = !thread->stack;
		}
	}
	thread->c_stack = first.c_stack;
	vec_free(&first.frames);
}
