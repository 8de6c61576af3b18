/* What the files that write a snapshot's records share. */
#pragma once
#include "records/parts.h"

struct snapshot_writer {
	record_sink *sink;
	void *context;
	const struct run *run;
	const struct process_state *process; /* that the records are about, or NULL */
	struct hashmap *stacks;		     /* those written so far, by their stored id */
};

/* With the snapshot's id, and the pid if there is a process. */
struct json *start_record(const struct snapshot_writer *writer, const char *type);
/* These leave out a member that is 0 or NULL. */
void put_nonzero(struct json *record, const char *key, int64_t value);
void put_given(struct json *record, const char *key, const char *text);

/* All records of the snapshot. */
void snapshot_write_more(const struct snapshot_writer *of_run);
void write_torch(const struct snapshot_writer *writer); /* torch.c */
/*
 * Refers to the stack in the record, unless it is NULL. The first time in a snapshot, it also gives
 * the sink the records that hold the frames. field_call_stack() reads the reference.
 */
void write_call_stack(const struct snapshot_writer *writer, struct json *record, const char *key,
		      const struct call_stack *stack);
/* Of the process's threads. */
void write_stacks(const struct snapshot_writer *writer);
/* setup.c: once for the snapshot, and for each process. */
void write_settings(const struct snapshot_writer *writer);
void write_setup(const struct snapshot_writer *writer);
