#include "discover/image_cache.h"
#include "base/log.h"
#include <pthread.h>
#include <search.h>
#include <string.h>

/* Past this many files the index starts afresh, so that `serve` stays flat on a busy node. */
enum { MAX_FILES = 32768 };
/* A failure may be a passing one, such as a file server that was slow. */
static const uint64_t RETRY_NS = 60 * NS_PER_SEC;

struct known_file {
	uint64_t key[5];
	const struct image *image; /* NULL while a thread is analysing the file */
	uint64_t expires_ns;	   /* 0 for never */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t analysed = PTHREAD_COND_INITIALIZER;
static void *entries;
static size_t entry_count, in_progress;
static VEC(struct image *) images;

static struct known_file entry_for(const struct stat *file)
{
	return (struct known_file){ .key = { file->st_dev, file->st_ino, file->st_size,
					     file->st_mtim.tv_sec, file->st_mtim.tv_nsec } };
}

static int compare_entries(const void *a, const void *b)
{
	const struct known_file *left = a, *right = b;

	return memcmp(left->key, right->key, sizeof(left->key));
}

static struct known_file *find(const struct stat *file)
{
	struct known_file wanted = entry_for(file);
	struct known_file **node = tfind(&wanted, &entries, compare_entries);

	return node ? *node : NULL;
}

static bool is_fresh(const struct known_file *entry)
{
	return entry && entry->image && (!entry->expires_ns || now_ns() < entry->expires_ns);
}

const struct image *image_cache_find(const struct stat *file)
{
	pthread_mutex_lock(&lock);
	const struct known_file *entry = find(file);
	const struct image *image = is_fresh(entry) ? entry->image : NULL;
	pthread_mutex_unlock(&lock);
	return image;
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

static struct known_file *add(const struct stat *file)
{
	struct known_file *entry = xcalloc(1, sizeof(*entry));

	if (entry_count >= MAX_FILES && !in_progress) {
		tdestroy(entries, free);
		entries = NULL;
		entry_count = 0;
	}
	*entry = entry_for(file);
	tsearch(entry, &entries, compare_entries);
	entry_count++;
	return entry;
}

const struct image *image_cache_analyze(const struct stat *file,
					const struct image_request *request)
{
	struct known_file *entry;

	pthread_mutex_lock(&lock);
	while ((entry = find(file)) && !entry->image)
		pthread_cond_wait(&analysed, &lock);
	if (!is_fresh(entry)) {
		struct image *image = xcalloc(1, sizeof(*image));

		entry = entry ? entry : add(file);
		entry->image = NULL;
		in_progress++;
		pthread_mutex_unlock(&lock);

		int error = image_analyze(request, image);
		if (error)
			image->library = LIBRARY_NONE;
		else if (image->library == LIBRARY_NONE)
			memset(image, 0, sizeof(*image));
		else
			log_debug("%s is %s %s, with %u probe sites", request->path,
				  library_name(image->library), image->version, image->site_count);

		pthread_mutex_lock(&lock);
		in_progress--;
		entry->image = intern(image);
		entry->expires_ns = error ? now_ns() + RETRY_NS : 0;
		pthread_cond_broadcast(&analysed);
	}
	const struct image *result = entry->image;
	pthread_mutex_unlock(&lock);
	return result;
}
