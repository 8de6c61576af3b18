/* Takes the input in blocks of whole lines, on as many threads as it keeps busy. */
#pragma once
#include "records/input.h"

enum { MAX_LINE = 1 << 20 }; /* bytes; a longer line is skipped */

struct line_block {
	char *file_name;     /* if the block starts a file; it is taken over */
	const char *problem; /* that follows its lines, and counts as a damaged record; or NULL */
	size_t length;
	uint64_t number;
	struct line_block *next;
	char text[MAX_LINE];
};

/* An empty one. It may wait until one that was handed in is done with. */
struct line_block *block_new(struct input *input);
/* The records are taken now, or some time before input_wait() returns. */
void block_hand_in(struct input *input, struct line_block *block);

/* NULL if the record is one of ours, else why it is of no use. The object may be NULL. */
const char *record_check(struct record *record, const struct json_value *object);
/* input.c: a line with no record. These come one at a time, in order. */
void input_other_line(struct input *input, const char *file_name, uint64_t number, const char *text,
		      size_t length);
