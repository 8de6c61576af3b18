/*
 * Reads our JSON lines as they come back from many nodes: behind the prefixes of srun, pdsh, clush
 * and kubectl, among banners and error lines, cut short or run together. A bad line costs only
 * itself, and is counted.
 */
#pragma once
#include "base/hashmap.h"
#include "base/json.h"
#include "base/json_tree.h"

/* A host that the fan-out tool, or ncclbpf there, reported an error for. Both are cleaned text. */
struct failed_host {
	char *host; /* as the line has it: a name, a pod or a task number */
	char *message;
	bool is_unreachable; /* as opposed to a command that failed there */
};

typedef VEC(struct failed_host) failure_list;

struct record {
	const char *type;
	const struct json_value *object;
	uint64_t position; /* rises through the input */
	unsigned lane;
};

enum { INPUT_LANES = 64 };

struct input {
	/*
	 * Called for each record of schema 1, which is released afterwards. Returns NULL, or static
	 * text that says why the record is of no use; it then counts as damaged. The records of one
	 * lane come one at a time and in order. Those of different lanes may come at the same time,
	 * on any thread.
	 */
	const char *(*on_record)(void *context, const struct record *record);
	unsigned (*lane_of)(void *context, const struct record *record); /* NULL for one lane */
	json_cutoff *cutoff;						 /* or NULL */
	void *context;
	struct block_queue *queue; /* of what has been read and may not be taken yet */
	struct json_tree tree;	   /* of input_take() */

	/* All that follows is complete after input_finish(), and not to be touched before. */
	uint64_t records;     /* that on_record() accepted */
	uint64_t damaged;     /* records that could not be used */
	uint64_t other_lines; /* with no record and no error that we know: banners, say */
	char *first_damaged, *first_other; /* "FILE:LINE: why or what", or NULL */
	failure_list failed;		   /* each once, by name */

	/* The last message of ncclbpf from each origin, and the origins that records came from. */
	VEC(struct failed_host *) messages;
	struct hashmap message_of_origin, origins;
};

/*
 * Reads a file, all files in and below a folder, or standard input for "-", adding to the counts.
 * If it cannot be read, or is not text that we can use, prints why and returns -errno.
 */
int input_read(struct input *input, const char *path);
/* The same from an open descriptor, which messages call `name`. */
int input_read_fd(struct input *input, int fd, const char *name);

/* Hands one record to on_record(), without counting it. NULL, or why it is of no use. */
const char *input_take(struct input *input, const char *text, size_t length);

/* Waits until on_record() has had every record. */
void input_wait(struct input *input);
/* After that: this host gave records, though their lines may not have had its name before them. */
void input_heard_from(struct input *input, const char *host);
/*
 * After the last file. A host on which ncclbpf said something and printed no record has failed,
 * whatever the words were.
 */
void input_finish(struct input *input);
/* Warns of skipped lines and failed hosts on standard error. */
void input_report(const struct input *input);
/* Adds "skipped_lines", "damaged_records" and "failed_hosts" to a record. */
void input_put_json(struct json *record, const struct input *input);

void input_free(struct input *input);
