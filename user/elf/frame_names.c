#include "elf/frame_names.h"
#include "base/hashmap.h"
#include "base/text.h"
#include "base/turn.h"
#include "elf/sandbox.h"
#include "elf/symbolizer.h"
#include "proc/file_version.h"
#include <pthread.h>

enum { MAX_REMEMBERED = 1 << 14 };

#define NAMING_LIMIT_NS (10 * NS_PER_SEC)

struct name_key {
	struct file_version file; /* all zeros for the vDSO */
	uint64_t address;
};

static struct {
	pthread_mutex_t lock;
	struct hashmap frames; /* struct name_key -> struct stack_frame */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

typedef VEC(struct frame_query) query_list;

static void copy_names(struct stack_frame *to, const struct stack_frame *from)
{
	to->function = from->function ? xstrdup(from->function) : NULL;
	to->file = from->file ? xstrdup(from->file) : NULL;
	to->line = from->line;
}

static void forget(void *data)
{
	struct stack_frame *frame = data;

	free(frame->function);
	free(frame->file);
	free(frame);
}

/* Under the lock. Answers those that it can, and keeps the others in the list. */
static void recall(const struct file_version *file, query_list *queries)
{
	size_t kept = 0;

	vec_for_each (query, queries) {
		struct name_key key = { *file, query->address };
		const struct stack_frame *frame = hashmap_get(&known.frames, KEY(key));

		if (frame)
			copy_names(query->frame, frame);
		else
			queries->items[kept++] = *query;
	}
	queries->len = kept;
}

static char *clean_name(char *text, size_t size)
{
	text[size - 1] = '\0';
	return *text ? text_clean(text) : NULL;
}

/* Under the lock. */
static void remember(const struct file_version *file, uint64_t address, struct symbolized *found)
{
	struct name_key key = { *file, address };
	void **slot = hashmap_slot(&known.frames, KEY(key));

	if (*slot)
		return;

	struct stack_frame *frame = *slot = xcalloc(1, sizeof(*frame));
	frame->function = clean_name(found->function, sizeof(found->function));
	frame->file = clean_name(found->file, sizeof(found->file));
	frame->line = frame->file ? MAX(found->line, 0) : 0;
}

static void run(const void *input, void *output)
{
	symbolize(input, output);
}

/* Asks about the first addresses of the list, and answers those queries. */
static int ask(int fd, const struct file_version *file, query_list *queries)
{
	struct symbolizer_input input = { .fd = fd };

	vec_for_each (query, queries) {
		if (input.count < MAX_SYMBOLIZED &&
		    (!input.count || input.addresses[input.count - 1] != query->address))
			input.addresses[input.count++] = query->address;
	}

	struct symbolized *found = xcalloc(input.count, sizeof(*found));
	int error = sandbox_run(&(struct sandbox_job){
		.run = run,
		.input = &input,
		.result = found,
		.result_size = input.count * sizeof(*found),
		.fds = &fd,
		.fd_count = fd >= 0,
		.deadline_ns = now_ns() + NAMING_LIMIT_NS,
	});

	pthread_mutex_lock(&known.lock);
	if (known.frames.len >= MAX_REMEMBERED)
		hashmap_free(&known.frames, forget);
	for (size_t i = 0; !error && i < input.count; i++)
		remember(file, input.addresses[i], &found[i]);
	recall(file, queries);
	pthread_mutex_unlock(&known.lock);
	free(found);
	return error;
}

/* False if it has answered all. */
static bool needs_asking(const struct file_version *file, query_list *queries)
{
	pthread_mutex_lock(&known.lock);
	recall(file, queries);
	pthread_mutex_unlock(&known.lock);
	return queries->len;
}

int frames_name(int fd, const struct frame_query *queries, size_t count)
{
	struct file_version file = { 0 };
	query_list open = { 0 };
	int error = fd < 0 ? 0 : file_version_read(fd, &file);

	for (size_t i = 0; i < count; i++)
		*vec_push(&open) = queries[i];

	bool has_turn = !error && needs_asking(&file, &open) && turn_take(KEY(file));
	while (!error && needs_asking(&file, &open))
		error = ask(fd, &file, &open);
	if (has_turn)
		turn_end(KEY(file));
	vec_free(&open);
	return error;
}
