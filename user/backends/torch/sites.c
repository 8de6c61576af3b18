#include "backends/torch/sites.h"
#include "backends/python/interpreter.h"

enum { TRACEBACK_SIZE = 64, MAX_SITE_FRAMES = 128 };

/* CapturedTraceback::PyFrame. The traceback keeps the code object alive. */
struct kept_frame {
	uint64_t code;
	int32_t offset, padding;
};

struct traceback_read {
	struct remote *remote;
	struct object traceback;
	int64_t length;
};

static bool check_traceback(void *data)
{
	struct traceback_read *read = data;

	read->length =
		vector_length(&read->traceback, offset_of(read->remote, TORCH_TRACEBACK_FRAMES),
			      sizeof(struct kept_frame));
	return read->length > 0;
}

static struct call_stack *resolve(struct site_reader *reader, const struct kept_frame *kept,
				  size_t count, bool has_all)
{
	frame_list frames = { 0 };
	struct stack_frame frame;

	if (!reader->has_looked) {
		struct note problem = { 0 }; /* the reader of stacks reports the same */

		reader->interpreter = interpreter_open(reader->space, &problem);
		reader->has_looked = true;
		note_free(&problem);
	}
	while (reader->interpreter && frames.len < count && !remote_is_spent(reader->remote) &&
	       interpreter_frame(reader->interpreter, kept[frames.len].code,
				 kept[frames.len].offset, &frame))
		*vec_push(&frames) = frame;
	return frames.len ? call_stack_new(&frames, has_all && frames.len == count) : NULL;
}

struct call_stack *site_read(struct site_reader *reader, uint64_t traceback)
{
	struct remote *remote = reader->remote;
	struct traceback_read read = { .remote = remote };
	struct kept_frame kept[MAX_SITE_FRAMES];

	if (!object_read(remote, traceback, TRACEBACK_SIZE, &read.traceback) ||
	    !layout_prove(&remote->layout, PART_TRACEBACK, check_traceback, &read))
		return NULL;

	size_t count = MIN(read.length, MAX_SITE_FRAMES);
	if (!remote_read(remote, member(remote, &read.traceback, TORCH_TRACEBACK_FRAMES), kept,
			 count * sizeof(*kept)))
		return NULL;
	for (size_t i = 0; i < count; i++)
		kept[i].padding = 0;

	void **site = hashmap_slot(&reader->sites, kept, count * sizeof(*kept));
	*site = *site ?: resolve(reader, kept, count, read.length <= MAX_SITE_FRAMES);
	return call_stack_share(*site);
}

static void release(void *site)
{
	call_stack_release(site);
}

void site_reader_free(struct site_reader *reader)
{
	hashmap_free(&reader->sites, release);
	interpreter_close(reader->interpreter);
}
