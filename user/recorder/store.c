#include "recorder/store.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include "recorder/folder.h"
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

/* Smaller files stay plain, for grep and jq. */
enum { COMPRESS_FROM_BYTES = 250000, MAX_QUEUED_BYTES = 64 << 20 };

static const uint64_t RETRY_NS = 2 * NS_PER_SEC, SLOW_NS = 10 * NS_PER_SEC;
static const uint64_t OPEN_NS = 2 * NS_PER_SEC, CLOSE_NS = 5 * NS_PER_SEC;
static const uint64_t TIDY_NS = 600 * NS_PER_SEC;

struct queued_file {
	struct file_name name;
	char *text;
	size_t size;
	uint64_t ticket, queued_ns;
	bool has_failed;
};

struct store {
	char *root, *path; /* the folder that was given, and this host's within it */
	struct store_limits limits;
	struct task *writer;

	pthread_mutex_t lock; /* of the rest */
	pthread_cond_t changed;
	VEC(struct queued_file *) queue; /* the first is being written */
	size_t queued_bytes;
	uint64_t tickets;
	bool has_opened, is_closing;
	int error; /* of the latest try */
};

/* ---- On the writer's thread ---- */

/* Anew for each file, so that a folder which was removed or mounted again is found. */
static int open_folder(const struct store *store)
{
	if ((mkdir(store->root, 0700) && errno != EEXIST) ||
	    (mkdir(store->path, 0700) && errno != EEXIST))
		return -errno;

	int fd = open(store->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}

/* Gives a new buffer, or NULL. */
static char *gzip(const char *text, size_t *size)
{
	enum { GZIP_WINDOW = 16 + MAX_WBITS };
	z_stream stream = { .next_in = (Bytef *)text, .avail_in = *size };

	if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, GZIP_WINDOW, MAX_MEM_LEVEL,
			 Z_DEFAULT_STRATEGY) != Z_OK)
		return NULL;
	stream.avail_out = deflateBound(&stream, *size);

	char *packed = xreallocarray(NULL, stream.avail_out, 1);
	stream.next_out = (Bytef *)packed;
	deflate(&stream, Z_FINISH);
	*size = stream.total_out;
	deflateEnd(&stream);
	return packed;
}

static int write_whole(int folder, const char *name, const char *bytes, size_t size)
{
	struct phrase part = phrase("%s.part", name);
	int fd = openat(folder, part.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
	int error = !file || fwrite(bytes, 1, size, file) != size || fflush(file) || fsync(fd)
			    ? -errno
			    : 0;

	if ((file ? fclose(file) : fd >= 0 && close(fd)) && !error)
		error = -errno;
	if (!error && renameat(folder, part.text, folder, name))
		error = -errno;
	if (error)
		unlinkat(folder, part.text, 0);
	else
		fsync(folder);
	return error;
}

/* With no file, it only tidies, and tries whether the folder can be written. */
static int write_file(const struct store *store, const struct queued_file *file)
{
	int folder = open_folder(store), error = MIN(folder, 0);
	size_t size = file ? file->size : 0;
	/* An incident's state keeps its name, so that each replaces the last. */
	char *packed =
		size >= COMPRESS_FROM_BYTES && file->name.snapshot ? gzip(file->text, &size) : NULL;

	if (!error && folder_make_room(folder, &store->limits, file ? &file->name : NULL, size) &&
	    file)
		error = write_whole(
			folder,
			phrase("%s.jsonl%s", file_name_text(&file->name).text, packed ? ".gz" : "")
				.text,
			packed ?: file->text, size);
	else if (!error && file)
		log_warning("a further snapshot is left out, as its incident has no room for it");
	else if (!error && faccessat(folder, ".", W_OK, AT_EACCESS))
		error = -errno;
	if (folder >= 0)
		close(folder);
	free(packed);
	return error;
}

static void dequeue(struct store *store, size_t index)
{
	struct queued_file **at = &store->queue.items[index];

	store->queued_bytes -= (*at)->size;
	free((*at)->text);
	free(*at);
	memmove(at, at + 1, (--store->queue.len - index) * sizeof(*at));
}

/* Files keep their order, so that no snapshot is ever newer on disk than its incident's state. */
static void take_turn(struct store *store)
{
	struct queued_file *file = store->queue.len ? store->queue.items[0] : NULL;

	pthread_mutex_unlock(&store->lock);
	int error = write_file(store, file);
	pthread_mutex_lock(&store->lock);

	if (error && error != store->error && store->has_opened)
		log_warning(
			"cannot write to %s: %s; what is recorded waits in memory until that is mended",
			store->path, strerror(-error));
	if (file && !error)
		dequeue(store, 0);
	vec_for_each (each, &store->queue)
		(*each)->has_failed |= error != 0;
	store->error = error;
	store->has_opened = true;
	pthread_cond_broadcast(&store->changed);
}

static void run_writer(void *data)
{
	struct store *store = data;
	uint64_t due_ns = 0;

	/*
	 * Closing a file flushes it, and every fork that parses a library closes all that it
	 * inherits. With descriptors of its own, this thread is the only one that stalled storage
	 * can hold.
	 */
	close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_UNSHARE);
	pthread_mutex_lock(&store->lock);
	while (!store->is_closing || store->queue.len) {
		if (now_ns() < due_ns && (store->error || !store->queue.len)) {
			condition_wait(&store->changed, &store->lock, due_ns);
			continue;
		}
		take_turn(store);
		due_ns = now_ns() + (store->error ? RETRY_NS : TIDY_NS);
	}
	pthread_mutex_unlock(&store->lock);
}

/* ---- On any other ---- */

static char *host_folder(const char *root)
{
	char *path = xasprintf("%s/%s", root, host_name()), *name = path + strlen(root) + 1;

	for (char *letter = name; *letter; letter++) {
		if (!isalnum((unsigned char)*letter) && (letter == name || !strchr("-.", *letter)))
			*letter = '_';
	}
	return path;
}

struct store *store_open(const char *path, struct store_limits limits)
{
	/* Never freed: a writer that storage holds may outlive store_close(). */
	static struct store the_store = { .lock = PTHREAD_MUTEX_INITIALIZER,
					  .changed = PTHREAD_COND_INITIALIZER };
	struct store *store = &the_store;
	uint64_t deadline_ns = now_ns() + OPEN_NS;

	store->root = xstrdup(path);
	store->path = host_folder(path);
	store->limits = limits;
	store->writer = task_start(run_writer, NULL, store);
	pthread_mutex_lock(&store->lock);
	while (store->writer && !store->has_opened && now_ns() < deadline_ns)
		condition_wait(&store->changed, &store->lock, deadline_ns);

	int error = store->writer ? store->error : -EAGAIN;
	/* A full disk may be cleared before anything happens. */
	bool is_fatal = error && error != -ENOSPC && error != -EDQUOT;
	if (is_fatal)
		log_error(
			"--record %s: cannot write to %s: %s; give a folder that can be made and written",
			path, store->path, strerror(-error));
	else if (error || !store->has_opened)
		log_warning(
			"--record %s: %s; what is recorded waits in memory until that is mended",
			path, error ? strerror(-error) : "its storage does not answer");
	store->has_opened = true;
	pthread_mutex_unlock(&store->lock);
	return is_fatal ? NULL : store;
}

/* What a newer file of the incident makes needless: its state, and any snapshot but the first. */
static void drop_outdated(struct store *store, const struct file_name *new)
{
	for (size_t i = store->queue.len; i-- > 1;) {
		const struct file_name *name = &store->queue.items[i]->name;

		if (name->incident == new->incident && name->snapshot != 1 &&
		    !name->snapshot == !new->snapshot)
			dequeue(store, i);
	}
}

uint64_t store_put(struct store *store, struct file_name name, char *text, size_t size)
{
	pthread_mutex_lock(&store->lock);
	drop_outdated(store, &name);

	uint64_t ticket = ++store->tickets;
	/* States are small, and without its state a pause would read as a hang. */
	if (store->queued_bytes + size > MAX_QUEUED_BYTES / (name.snapshot ? 2 : 1)) {
		log_warning(
			"a record is lost: %s does not take what is written, and %s wait already",
			store->path, text_bytes(store->queued_bytes).text);
		free(text);
	} else {
		struct queued_file *file = *vec_push(&store->queue) = xcalloc(1, sizeof(*file));

		*file = (struct queued_file){ name, text, size, ticket, now_ns(), false };
		store->queued_bytes += size;
	}
	pthread_cond_broadcast(&store->changed);
	pthread_mutex_unlock(&store->lock);
	return ticket;
}

static bool is_tried(const struct store *store, uint64_t ticket)
{
	vec_for_each (file, &store->queue) {
		if ((*file)->ticket <= ticket && !(*file)->has_failed)
			return false;
	}
	return true;
}

bool store_wait(struct store *store, uint64_t ticket, uint64_t deadline_ns)
{
	pthread_mutex_lock(&store->lock);
	while (!is_tried(store, ticket) && now_ns() < deadline_ns)
		condition_wait(&store->changed, &store->lock, deadline_ns);

	bool tried = is_tried(store, ticket);
	pthread_mutex_unlock(&store->lock);
	return tried;
}

size_t store_backlog(struct store *store)
{
	size_t count = 0;

	pthread_mutex_lock(&store->lock);
	vec_for_each (file, &store->queue)
		count += (*file)->has_failed || now_ns() > (*file)->queued_ns + SLOW_NS;
	pthread_mutex_unlock(&store->lock);
	return count;
}

const char *store_folder(const struct store *store)
{
	return store->path;
}

bool store_close(struct store *store)
{
	pthread_mutex_lock(&store->lock);
	store->is_closing = true;
	pthread_cond_broadcast(&store->changed);
	pthread_mutex_unlock(&store->lock);
	task_wait(store->writer, now_ns() + CLOSE_NS);

	pthread_mutex_lock(&store->lock);
	size_t lost = store->queue.len;
	if (lost)
		log_error("cannot write to %s: %s; %zu file%s of the record will be missing",
			  store->path,
			  store->error ? strerror(-store->error) : "its storage does not answer",
			  lost, plural(lost));
	pthread_mutex_unlock(&store->lock);
	return !lost;
}
