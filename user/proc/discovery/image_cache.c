#include "proc/discovery/image_cache.h"
#include "base/hashmap.h"
#include "base/log.h"
#include "elf/debug_file.h"
#include <pthread.h>

/* Past this many files the index starts afresh, so that `serve` stays flat on a busy node. */
enum { MAX_FILES = 32768 };
/* A failure may be a passing one, such as a file server that was slow. */
static const uint64_t RETRY_NS = 60 * NS_PER_SEC;

struct file_id {
	uint64_t device, inode, size, seconds, nanoseconds;
};

/* The file, and in the second step a zero and then its debug files. Only `count` are the key. */
struct cache_key {
	struct file_id files[2 + MAX_DEBUG_FILES];
	size_t count;
};

struct known_file {
	const struct image *image; /* NULL while a thread is analysing the file */
	uint64_t expires_ns;	   /* 0 for never */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t analysed = PTHREAD_COND_INITIALIZER;
static struct hashmap entries;
static size_t in_progress;
static VEC(struct image *) images;

#define CACHE_KEY(key) (key)->files, (key)->count * sizeof(struct file_id)

static struct file_id id_of(const struct stat *file)
{
	return (struct file_id){ file->st_dev, file->st_ino, file->st_size, file->st_mtim.tv_sec,
				 file->st_mtim.tv_nsec };
}

static bool is_fresh(const struct known_file *entry)
{
	return entry && entry->image && (!entry->expires_ns || now_ns() < entry->expires_ns);
}

const struct image *image_cache_find(const struct stat *file)
{
	struct file_id id = id_of(file);

	pthread_mutex_lock(&lock);
	const struct known_file *entry = hashmap_get(&entries, KEY(id));
	const struct image *image =
		is_fresh(entry) && !entry->image->wants_debug_file ? entry->image : NULL;
	pthread_mutex_unlock(&lock);
	return image;
}

bool image_cache_is_busy(void)
{
	pthread_mutex_lock(&lock);
	bool is_busy = in_progress;
	pthread_mutex_unlock(&lock);
	return is_busy;
}

bool image_cache_has_met(const struct stat *file)
{
	struct file_id id = id_of(file);

	pthread_mutex_lock(&lock);
	bool has_met = hashmap_get(&entries, KEY(id));
	pthread_mutex_unlock(&lock);
	return has_met;
}

/* Copies of one library, as in each job's own container, share an image. Takes `image`. */
static const struct image *intern(struct image *image)
{
	vec_for_each (known, &images) {
		/* Padding that differs only costs a copy. */
		/* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison) */
		if (!memcmp(*known, image, sizeof(*image))) {
			free(image);
			return *known;
		}
	}
	return *vec_push(&images) = image;
}

/* With `debug`, *image is the result of the first step on the way in. */
static int analyze_once(const struct cache_key *key, const struct image_request *request,
			const struct debug_files *debug, const struct image **image)
{
	struct known_file *entry;
	int error = 0;

	pthread_mutex_lock(&lock);
	while ((entry = hashmap_get(&entries, CACHE_KEY(key))) && !entry->image)
		pthread_cond_wait(&analysed, &lock);
	if (!is_fresh(entry)) {
		struct image *made = xcalloc(1, sizeof(*made));

		if (!entry && entries.len >= MAX_FILES && !in_progress)
			hashmap_free(&entries, free);
		if (!entry)
			entry = *hashmap_slot(&entries, CACHE_KEY(key)) =
				xcalloc(1, sizeof(*entry));
		entry->image = NULL;
		in_progress++;
		pthread_mutex_unlock(&lock);

		if (debug)
			memcpy(made, *image, sizeof(*made));
		error = debug ? image_add_debug(request, debug, made)
			      : image_analyze_alone(request, made);
		if (made->library && (debug || !made->wants_debug_file))
			log_debug("%s is %s %s, with %u probe sites", request->path,
				  made->library->type->name, made->version, made->site_count);

		pthread_mutex_lock(&lock);
		in_progress--;
		entry->image = intern(made);
		entry->expires_ns = !error ? 0 : now_ns() + (is_shortage(error) ? 0 : RETRY_NS);
		pthread_cond_broadcast(&analysed);
	}
	*image = entry->image;
	pthread_mutex_unlock(&lock);
	return is_shortage(error) ? error : 0;
}

int image_cache_analyze(const struct stat *file, const struct image_request *request,
			const struct image **image)
{
	struct cache_key key = { { id_of(file) }, 1 };
	struct debug_files debug;
	int error = analyze_once(&key, request, NULL, image);

	if (error || !(*image)->wants_debug_file)
		return error;
	debug_files_open(request, &(*image)->reference, &debug);
	key.count++;
	for (size_t i = 0; i < debug.count; i++) {
		struct stat found = { 0 };

		fstat(debug.fds[i], &found);
		key.files[key.count++] = id_of(&found);
	}
	error = analyze_once(&key, request, &debug, image);
	debug_files_close(&debug);
	return error;
}
