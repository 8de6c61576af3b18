#include "records/input.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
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
	MAX_LINE = 1 << 20,    /* bytes; a longer line is skipped */
	MAX_ENDLESS = 1 << 28, /* and one this long means that the input is not text */
	MAX_MESSAGE = 1024,    /* bytes looked at of a line that has no record */
	SHOWN_MESSAGE = 300,
	MAX_FAILURES = 1 << 16,
	FAILURES_SHOWN = 10,
};

/* No string can hold this, since its quotes would be escaped: it always starts a record. */
static const char record_start[] = "{\"schema\"";

struct input_file {
	struct input *input;
	const char *name;
	uint64_t line;
};

static void note_first(const struct input_file *source, char **first, const char *what)
{
	if (!*first)
		*first = xasprintf("%s:%" PRIu64 ": %s", source->name, source->line, what);
}

static void count_damaged(const struct input_file *source, const char *why)
{
	source->input->damaged++;
	note_first(source, &source->input->first_damaged, why);
}

const char *input_take(struct input *input, const char *text, size_t length)
{
	const struct json_value *object = tree_parse(&input->tree, text, length);
	const struct json_value *schema = value_member(object, "schema");
	struct record record = { value_text(value_member(object, "type")), object };
	int64_t version = json_is(schema, VALUE_INTEGER) ? schema->integer : 0;

	if (!object)
		return "it is cut short or damaged";
	if (version > JSON_SCHEMA)
		return "a later ncclbpf wrote it; use that version here";
	if (version != JSON_SCHEMA || !*record.type)
		return "it has no schema or no type";
	return input->on_record(input->context, &record);
}

static void take_record(const struct input_file *source, const char *text, size_t length)
{
	struct input *input = source->input;
	const char *problem = input_take(input, text, length);

	if (problem)
		count_damaged(source, problem);
	else
		input->records++;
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

static void take_other_line(const struct input_file *source, const char *text, size_t length)
{
	struct input *input = source->input;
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
	note_first(source, &input->first_other, line);
}

static const char *find_record(const char *text, const char *end)
{
	return memmem(text, end - text, record_start, strlen(record_start));
}

/* When a writer is cut off, the next one's record follows on the same line. */
static void take_line(const struct input_file *source, const char *text, size_t length)
{
	const char *end = text + length, *record = find_record(text, end);

	/* A tool may have sorted the keys, or spaced them out. */
	if (!record && memmem(text, length, "\"schema\"", strlen("\"schema\"")))
		record = memchr(text, '{', length);
	if (!record)
		take_other_line(source, text, length);

	const char *origin;
	size_t origin_length = record ? line_origin(text, record - text, &origin) : 0;
	if (origin_length)
		hashmap_add(&source->input->origins, origin, origin_length);
	while (record) {
		const char *next = find_record(record + 1, end);

		take_record(source, record, (next ?: end) - record);
		record = next;
	}
}

/* Takes the whole lines, which end in LF, CRLF or CR. Returns how many bytes they were. */
static size_t take_lines(struct input_file *source, const char *text, size_t length, bool *skipping)
{
	const char *line = text, *end = text + length, *feed = NULL;

	while (line < end) {
		if (!feed || feed < line)
			feed = memchr(line, '\n', end - line) ?: end;
		const char *stop = memchr(line, '\r', feed - line) ?: feed;
		if (stop == end)
			break;
		if (!*skipping)
			take_line(source, line, stop - line);
		*skipping = false;
		source->line += *stop == '\n';
		line = stop + 1;
	}
	return line - text;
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

int input_read_fd(struct input *input, int fd, const char *name)
{
	static const char byte_order_mark[] = "\xef\xbb\xbf";
	struct input_file source = { input, name, 1 };
	char *buffer = xreallocarray(NULL, MAX_LINE, 1);
	gzFile stream =
		gzdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "r"); /* which passes plain text on */
	const char *problem = stream ? NULL : strerror(errno);
	size_t held = 0, skipped = 0;
	bool skipping = false, first = true;
	ssize_t got = 0;

	while (!problem && (got = gzread(stream, buffer + held, MAX_LINE - held)) > 0) {
		size_t taken = 0;

		held += got;
		progress_add_bytes(got);
		if (first && (problem = unusable_format(buffer, held)))
			break;
		if (first && held >= strlen(byte_order_mark) &&
		    !memcmp(buffer, byte_order_mark, strlen(byte_order_mark)))
			taken = strlen(byte_order_mark);
		first = false;
		taken += take_lines(&source, buffer + taken, held - taken, &skipping);
		held -= taken;
		memmove(buffer, buffer + taken, held);
		if (held < MAX_LINE)
			continue;
		if (!skipping)
			count_damaged(&source, "the line is longer than 1 MiB");
		skipped = skipping ? skipped + held : held;
		if (skipped >= MAX_ENDLESS)
			problem = "a line goes on for 256 MiB; this is not the output of ncclbpf";
		skipping = true;
		held = 0;
	}
	int error = problem ? -EINVAL : 0, state = Z_OK;

	gzerror(stream, &state);
	if (!problem && state == Z_ERRNO)
		error = -errno;
	else if (!problem && state != Z_OK)
		count_damaged(&source, "the compressed file is cut short or damaged");
	else if (!problem && first && fd != STDIN_FILENO)
		log_warning("%s is empty; the command that was to write it may have failed", name);
	gzclose(stream);
	if (error)
		log_error("cannot read %s: %s", name, problem ?: strerror(-error));
	else if (!skipping)
		take_line(&source, buffer, held);
	free(buffer);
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
