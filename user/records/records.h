/*
 * The one writer and the one reader of stored data. It is a stream of JSON records, which
 * docs/snapshots.md and docs/fleet.md describe. srun splits lines at 1,024 bytes, so no record is
 * longer: lists are packed, or spread over several.
 */
#pragma once
#include "base/json.h"
#include "model/fleet.h"
#include "records/input.h"

enum { MAX_RECORD_BYTES = 1024 };

/* Takes one record, and frees it. */
typedef void record_sink(void *context, struct json *record);

/* Gives the records of a snapshot. */
void snapshot_write(const struct run *snapshot, record_sink *sink, void *context);
/*
 * Gives the records of one of the recorder's files: the run's recording, and its snapshot if it has
 * a header. `epoch_ns` is added to the recording's times.
 */
void recording_write(const struct run *run, uint64_t epoch_ns, record_sink *sink, void *context);
/* Prints the records that end a trace. `interval` is that of the last one printed, or 0. */
void summary_write(FILE *stream, const struct reading *reading, const finding_list *findings,
		   uint64_t interval);

/* An input that adds what it reads to the fleet, whose `kind` says which runs are wanted. */
struct input fleet_input(struct fleet *fleet);
/* input_finish() for such an input. */
void fleet_input_finish(struct input *input);
/* Adds a snapshot of this node by way of its records, so that it is judged as a stored one is. */
void fleet_add_local(struct fleet *fleet, const struct run *snapshot);

/* Parts of records, which the views print too. */
void job_put_json(struct json *record, const struct job *job);
/* Puts nothing if the rank is not known. */
void trainer_put_json(struct json *record, const struct trainer *trainer);
/* The trainer's rank and the group, as far as they are known. */
void rank_names_put_json(struct json *record, const struct rank_id *who);
void tags_put_json(struct json *record, const struct row *row);
/* An array of frames, innermost first; null if there is no stack. */
void call_stack_put_json(struct json *record, const char *key, const struct call_stack *stack);
/* The members of one frame: `function`, `file`, `line` and, if it is native, `module`. */
void frame_put_json(struct json *record, const struct stack_frame *frame);
void note_put_json(struct json *record, const struct note *note);
/* Only its `culprits` and `hosts`. */
void finding_put_culprits(struct json *record, const struct finding *finding);
/* `wall_ns` is when it was found, or 0 if that is not known. */
void finding_put_json(struct json *record, const struct finding *finding, uint64_t wall_ns);
