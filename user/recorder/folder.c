#include "recorder/folder.h"
#include "base/hashmap.h"
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* An incident's snapshots leave room for its state, and for that file's replacement. */
enum { BLOCK_BYTES = 4096, STATE_BYTES = 100000 };

struct stored_file {
	char *name;
	struct file_name parts; /* without its time */
	uint64_t bytes, wall_ns;
};

/* The files of one incident stay or go together: a snapshot without its state would mislead. */
struct stored_incident {
	struct stored_file *files;
	size_t count;
	uint64_t bytes, wall_ns; /* of the latest */
};

struct holdings {
	int folder;
	VEC(struct stored_file) files;
	VEC(struct stored_incident) incidents;
	struct hashmap bytes_of_owner, incidents_of_job;
	uint64_t bytes;
};

struct phrase file_name_text(const struct file_name *name)
{
	time_t seconds = name->wall_ns / NS_PER_SEC;
	char time[32];
	struct tm parts;

	strftime(time, sizeof(time), "%Y%m%dT%H%M%SZ", gmtime_r(&seconds, &parts));
	return phrase("%s-%08" PRIx32 "-%08" PRIx32 "-%016" PRIx64 ".%04" PRIu32, time, name->owner,
		      name->job, name->incident, name->snapshot);
}

/* Whatever else is in the folder is somebody's own, and stays. */
static bool parse_name(const char *text, struct file_name *name)
{
	int length = 0;

	/* NOLINTNEXTLINE(cert-err34-c): the widths bound the numbers. */
	sscanf(text,
	       "%*8[0-9]T%*6[0-9]Z-%8" SCNx32 "-%8" SCNx32 "-%16" SCNx64 ".%9" SCNu32 ".jsonl%n",
	       &name->owner, &name->job, &name->incident, &name->snapshot, &length);
	return length;
}

/* An incident's state comes last, so that it is the last to be removed. */
static int compare_files(const void *left, const void *right)
{
	const struct file_name *a = &((const struct stored_file *)left)->parts,
			       *b = &((const struct stored_file *)right)->parts;

	return COMPARE(a->incident, b->incident) ?: COMPARE(a->snapshot - 1, b->snapshot - 1);
}

static uintptr_t *tally(struct hashmap *map, uint32_t key)
{
	return (uintptr_t *)hashmap_slot(map, KEY(key));
}

static void list_holdings(struct holdings *holdings)
{
	DIR *listing = fdopendir(openat(holdings->folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));

	for (const struct dirent *entry; listing && (entry = readdir(listing));) {
		struct file_name parts;
		struct stat file;

		if (parse_name(entry->d_name, &parts) &&
		    !fstatat(holdings->folder, entry->d_name, &file, AT_SYMLINK_NOFOLLOW) &&
		    S_ISREG(file.st_mode))
			*vec_push(&holdings->files) = (struct stored_file){
				xstrdup(entry->d_name), parts, MAX(file.st_size, BLOCK_BYTES),
				MAX(file.st_mtime, 0) * NS_PER_SEC + file.st_mtim.tv_nsec
			};
	}
	if (listing)
		closedir(listing);
	vec_sort(&holdings->files, compare_files);
	vec_for_each (file, &holdings->files) {
		if (file == holdings->files.items ||
		    file[-1].parts.incident != file->parts.incident) {
			vec_push(&holdings->incidents)->files = file;
			++*tally(&holdings->incidents_of_job, file->parts.job);
		}

		struct stored_incident *incident =
			&holdings->incidents.items[holdings->incidents.len - 1];
		incident->count++;
		incident->bytes += file->bytes;
		incident->wall_ns = MAX(incident->wall_ns, file->wall_ns);
		*tally(&holdings->bytes_of_owner, file->parts.owner) += file->bytes;
		holdings->bytes += file->bytes;
	}
}

static void remove_file(struct holdings *holdings, struct stored_incident *incident,
			struct stored_file *file)
{
	if (file->bytes)
		unlinkat(holdings->folder, file->name, 0);
	*tally(&holdings->bytes_of_owner, file->parts.owner) -= file->bytes;
	holdings->bytes -= file->bytes;
	incident->bytes -= file->bytes;
	file->bytes = 0;
}

static void remove_incident(struct holdings *holdings, struct stored_incident *incident)
{
	for (size_t i = 0; i < incident->count; i++)
		remove_file(holdings, incident, &incident->files[i]);
	--*tally(&holdings->incidents_of_job, incident->files->parts.job);
}

/* The first snapshot stays, as the one that no abort can have disturbed. */
static bool thin_out(struct holdings *holdings, struct stored_incident *incident, uint64_t size)
{
	uint64_t most = MAX_INCIDENT_BYTES - STATE_BYTES;

	if (incident->files->parts.snapshot && incident->files->bytes + size > most)
		return false;
	for (size_t i = 1; i < incident->count && incident->bytes + size > most; i++) {
		if (incident->files[i].parts.snapshot)
			remove_file(holdings, incident, &incident->files[i]);
	}
	return true;
}

/*
 * A job pays for its new incident with its own older ones. Next come those of an owner that holds
 * over half of the room, as one can that forges many ids, and then those of the job that has most.
 */
static uint64_t expendability(struct holdings *holdings, const struct stored_incident *incident,
			      const struct store_limits *limits, const struct file_name *new)
{
	const struct file_name *name = &incident->files->parts;

	if (new && name->job == new->job && name->owner == new->owner)
		return UINT64_MAX;
	return (uint64_t)(*tally(&holdings->bytes_of_owner, name->owner) > limits->bytes / 2)
		       << 32 |
	       *tally(&holdings->incidents_of_job, name->job);
}

static struct stored_incident *choose_victim(struct holdings *holdings,
					     const struct store_limits *limits,
					     const struct file_name *new)
{
	struct stored_incident *victim = NULL;
	uint64_t most = 0;

	vec_for_each (incident, &holdings->incidents) {
		if (!incident->bytes || (new && incident->files->parts.incident == new->incident))
			continue;

		uint64_t each = expendability(holdings, incident, limits, new);
		if (!victim || each > most ||
		    (each == most && incident->wall_ns < victim->wall_ns)) {
			victim = incident;
			most = each;
		}
	}
	return victim;
}

bool folder_make_room(int folder, const struct store_limits *limits, const struct file_name *name,
		      uint64_t size)
{
	struct holdings holdings = { .folder = folder };
	struct stored_incident *own = NULL, *victim;
	bool fits = true;

	list_holdings(&holdings);
	vec_for_each (incident, &holdings.incidents) {
		if (name && incident->files->parts.incident == name->incident)
			own = incident;
		else if (incident->wall_ns + limits->age_ns < wall_ns())
			remove_incident(&holdings, incident);
	}
	if (own && name->snapshot)
		fits = thin_out(&holdings, own, size);
	size = fits && name ? MAX(size, BLOCK_BYTES) : 0;
	while (holdings.bytes + size > limits->bytes &&
	       (victim = choose_victim(&holdings, limits, name)))
		remove_incident(&holdings, victim);
	vec_for_each (file, &holdings.files)
		free(file->name);
	vec_free(&holdings.files);
	vec_free(&holdings.incidents);
	hashmap_free(&holdings.bytes_of_owner, NULL);
	hashmap_free(&holdings.incidents_of_job, NULL);
	return fits;
}
