#include "records/input.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "records/blocks.h"
#include "records/failures.h"
#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <inttypes.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <zlib.h>

enum {
	BLOCK_BYTES = 1 << 18, /* read at a time, and so the usual size of a block */
	MAX_ENDLESS = 1 << 28, /* a line this long means that the input is not text */
	MAX_MESSAGE = 1024,    /* bytes looked at of a line that has no record */
	SHOWN_MESSAGE = 300,
	MAX_FAILURES = 1 << 16,
	FAILURES_SHOWN = 10,
};

const char *input_take(struct input *input, const char *text, size_t length)
{
	struct record record;

	tree_clear(&input->tree, length);

	const char *problem =
		record_check(&record, tree_add(&input->tree, text, length, input->cutoff));
	if (problem)
		return problem;
	record.lane = input->lane_of ? input->lane_of(input->context, &record) : 0;
	return input->on_record(input->context, &record);
}

/* Keeps a message of ours, unless it is only a warning. False if the line is none. */
static bool take_message(struct input *input, const char *line)
{
	const char *message = strstr(line, "ncclbpf: "), *origin;
	size_t length = message ? line_origin(line, message - line, &origin) : 0;

	if (!length || !strncmp(message, LOG_WARNING_PREFIX, strlen(LOG_WARNING_PREFIX)))
		return false;

	struct failed_host **last =
		(struct failed_host **)hashmap_slot(&input->message_of_origin, origin, length);
	if (!*last) {
		*last = *vec_push(&input->messages) = xcalloc(1, sizeof(**last));
		(*last)->host = xasprintf("%.*s", (int)length, origin);
	}
	free((*last)->message);
	(*last)->message = text_clean(message);
	return true;
}

void input_other_line(struct input *input, const char *file_name, uint64_t number, const char *text,
		      size_t length)
{
	char line[MAX_MESSAGE];

	snprintf(line, sizeof(line), "%.*s", (int)MIN(length, sizeof(line)), text);
	if (strspn(line, " \t") == length)
		return;
	if (input->failed.len < MAX_FAILURES && failures_parse(line, &input->failed))
		return;
	if (input->messages.len < MAX_FAILURES && take_message(input, line))
		return;
	input->other_lines++;
	line[SHOWN_MESSAGE] = '\0';
	if (!input->first_other)
		input->first_other = xasprintf("%s:%" PRIu64 ": %s", file_name, number, line);
}

static const char *unusable_format(const char *text, size_t length)
{
	static const struct {
		const char *start, *problem;
	} formats[] = {
		{ "\xff\xfe", "it is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`" },
		{ "\xfe\xff", "it is UTF-16; convert it with `iconv -f UTF-16 -t UTF-8`" },
		{ "\x28\xb5\x2f\xfd", "it is compressed; pipe it through zstdcat" },
	};

	for (size_t i = 0; i < ARRAY_LEN(formats); i++) {
		size_t size = strlen(formats[i].start);

		if (length >= size && !memcmp(text, formats[i].start, size))
			return formats[i].problem;
	}
	return NULL;
}

static int compare_failures(const void *a, const void *b)
{
	return strverscmp(((const struct failed_host *)a)->host,
			  ((const struct failed_host *)b)->host);
}

void input_heard_from(struct input *input, const char *host)
{
	hashmap_add(&input->origins, TEXT_KEY(host));
}

void input_finish(struct input *input)
{
	input_wait(input);

	typeof(input->failed) by_tools = input->failed;
	size_t kept = 0;

	/* A host's own message says more than the tool's line about its exit status, so it is
	 * first. */
	memset(&input->failed, 0, sizeof(input->failed));
	vec_for_each (each, &input->messages) {
		struct failed_host *last = *each;

		if (!hashmap_get(&input->origins, TEXT_KEY(last->host)))
			*vec_push(&input->failed) =
				(struct failed_host){ text_clean(last->host),
						      xstrdup(last->message), false };
	}
	vec_for_each (failure, &by_tools)
		*vec_push(&input->failed) = *failure;
	vec_free(&by_tools);

	vec_sort(&input->failed, compare_failures);
	vec_for_each (failure, &input->failed) {
		if (kept && !compare_failures(failure, &input->failed.items[kept - 1])) {
			input->failed.items[kept - 1].is_unreachable |= failure->is_unreachable;
			free(failure->host);
			free(failure->message);
		} else {
			input->failed.items[kept++] = *failure;
		}
	}
	input->failed.len = kept;
}

/* Cuts a file into blocks of whole lines. */
struct block_cutter {
	struct input *input;
	struct line_block *block; /* that is being filled */
	size_t skipped;		  /* of a line that is too long and has not ended; else 0 */
};

/* The length of the text up to its last line end. */
static size_t whole_lines(const char *text, size_t length)
{
	while (length && text[length - 1] != '\n' && text[length - 1] != '\r')
		length--;
	return length;
}

static void drop_start(struct line_block *block, size_t bytes)
{
	block->length -= bytes;
	memmove(block->text, block->text + bytes, block->length);
}

/* Hands in the block's first bytes, and starts the next with the rest. */
static void cut_at(struct block_cutter *cutter, size_t length)
{
	struct line_block *full = cutter->block, *next = cutter->block = block_new(cutter->input);

	next->length = full->length - length;
	memcpy(next->text, full->text + length, next->length);
	full->length = length;
	block_hand_in(cutter->input, full);
}

static void cut_lines(struct block_cutter *cutter)
{
	struct line_block *block = cutter->block;

	if (cutter->skipped) {
		const char *end = block->text + block->length;
		const char *feed = memchr(block->text, '\n', block->length) ?: end;
		const char *stop = memchr(block->text, '\r', feed - block->text) ?: feed;

		cutter->skipped = stop == end ? cutter->skipped + block->length : 0;
		drop_start(block, stop - block->text);
	}

	size_t length = whole_lines(block->text, block->length);
	if (!length && block->length == MAX_LINE) {
		block->problem = "the line is longer than 1 MiB";
		block->length = 0;
		cutter->skipped = MAX_LINE;
	}
	if (length || block->problem)
		cut_at(cutter, length);
}

/* Gives why the text cannot be used, or NULL. */
static const char *read_blocks(struct block_cutter *cutter, gzFile stream)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";

	for (bool is_first = true; cutter->skipped < MAX_ENDLESS; is_first = false) {
		struct line_block *block = cutter->block;
		int got = gzread(stream, block->text + block->length,
				 MIN(BLOCK_BYTES, MAX_LINE - block->length));

		if (got <= 0)
			return NULL;
		block->length += got;
		progress_add_bytes(got);

		const char *problem = is_first ? unusable_format(block->text, got) : NULL;
		if (problem)
			return problem;
		if (is_first && block->length >= strlen(byte_order_mark) &&
		    !memcmp(block->text, byte_order_mark, strlen(byte_order_mark)))
			drop_start(block, strlen(byte_order_mark));
		cut_lines(cutter);
	}
	return "a line goes on for 256 MiB; this is not the output of ncclbpf";
}

int input_read_fd(struct input *input, int fd, const char *name)
{
	struct block_cutter cutter = { input, .block = block_new(input) };
	gzFile stream =
		gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r"); /* which passes plain text on */
	int state = Z_OK;

	cutter.block->file_name = xstrdup(name);

	const char *problem = stream ? read_blocks(&cutter, stream) : strerror(errno);
	int error = problem ? -EINVAL : 0;
	gzerror(stream, &state);
	if (!problem && state == Z_ERRNO)
		error = -errno;
	else if (!problem && state != Z_OK)
		cutter.block->problem = "the compressed file is cut short or damaged";
	else if (!problem && !gztell(stream) && fd != STDIN_FILENO)
		log_warning("%s is empty; the command that was to write it may have failed", name);
	gzclose(stream);
	if (error) {
		log_error("cannot read %s: %s", name, problem ?: strerror(-error));
		cutter.block->length = 0;
	}
	block_hand_in(input, cutter.block);
	return error;
}

static int read_file(struct input *input, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0) {
		int error = errno;

		log_error("cannot open %s: %s", path, strerror(error));
		return -error;
	}
	int error = input_read_fd(input, fd, path);
	close(fd);
	return error;
}

static int compare_entries(const FTSENT **a, const FTSENT **b)
{
	return strverscmp((*a)->fts_name, (*b)->fts_name);
}

/* The kernel's own files pose as plain ones. Some block for good, and reading empties others. */
static bool is_of_kernel(const char *path)
{
	struct statfs system;

	return !statfs(path, &system) &&
	       (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC ||
		system.f_type == DEBUGFS_MAGIC || system.f_type == TRACEFS_MAGIC);
}

/* Only plain files are read, since a FIFO could block for good. No link to a folder is followed. */
static int read_folder(struct input *input, const char *path)
{
	FTS *walk = fts_open((char *[]){ (char *)path, NULL },
			     FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_entries);
	int error = 0;

	if (!walk) {
		error = -errno;
		log_error("cannot list %s: %s", path, strerror(-error));
		return error;
	}
	for (FTSENT *entry; (entry = fts_read(walk));) {
		struct stat file;

		if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR ||
		    entry->fts_info == FTS_NS) {
			log_error("cannot read %s: %s", entry->fts_path,
				  strerror(entry->fts_errno));
			error = -entry->fts_errno;
		} else if (is_of_kernel(entry->fts_path)) {
			fts_set(walk, entry, FTS_SKIP);
		} else if (!stat(entry->fts_path, &file) && S_ISREG(file.st_mode)) {
			error = read_file(input, entry->fts_path) ?: error;
		}
	}
	fts_close(walk);
	return error;
}

int input_read(struct input *input, const char *path)
{
	struct stat file;

	if (!strcmp(path, "-"))
		return input_read_fd(input, STDIN_FILENO, "standard input");
	return !stat(path, &file) && S_ISDIR(file.st_mode) ? read_folder(input, path)
							   : read_file(input, path);
}

void input_report(const struct input *input)
{
	if (input->damaged)
		log_warning("skipped %" PRIu64 " damaged record%s; the first is at %s",
			    input->damaged, plural(input->damaged), input->first_damaged);
	if (input->other_lines)
		log_warning("skipped %" PRIu64 " line%s with no record; the first is at %s",
			    input->other_lines, plural(input->other_lines), input->first_other);
	for (size_t i = 0; i < MIN(input->failed.len, FAILURES_SHOWN); i++)
		log_warning("%s failed: %s", input->failed.items[i].host,
			    input->failed.items[i].message);
	if (input->failed.len > FAILURES_SHOWN)
		log_warning("%zu more hosts failed; -j lists them all",
			    input->failed.len - FAILURES_SHOWN);
}

void input_put_json(struct json *record, const struct input *input)
{
	json_put_int(record, "skipped_lines", input->other_lines);
	json_put_int(record, "damaged_records", input->damaged);
	json_begin_array(record, "failed_hosts");
	vec_for_each (failure, &input->failed) {
		json_begin_object(record, NULL);
		json_put_text(record, "host", failure->host);
		json_put_text(record, "message", failure->message);
		json_end(record);
	}
	json_end(record);
}

void input_free(struct input *input)
{
	input_wait(input);
	vec_for_each (failure, &input->failed) {
		free(failure->host);
		free(failure->message);
	}
	vec_for_each (last, &input->messages) {
		free((*last)->host);
		free((*last)->message);
		free(*last);
	}
	vec_free(&input->failed);
	vec_free(&input->messages);
	hashmap_free(&input->message_of_origin, NULL);
	hashmap_free(&input->origins, NULL);
	tree_free(&input->tree);
	free(input->first_damaged);
	free(input->first_other);
	input->first_damaged = input->first_other = NULL;
}
