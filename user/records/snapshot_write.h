/* What the files that write a snapshot's records share. */
#pragma once
#include "records/parts.h"

struct snapshot_writer {
	record_sink *sink;
	void *context;
	const struct run *run;
	const struct process_state *process; /* that the records are about, or NULL */
};

/* With the snapshot's id, and the pid if there is a process. */
struct json *start_record(const struct snapshot_writer *writer, const char *type);
/* These leave out a member that is 0 or NULL. */
void put_nonzero(struct json *record, const char *key, int64_t value);
void put_given(struct json *record, const char *key, const char *text);

void write_torch(const struct snapshot_writer *writer); /* torch.c */
