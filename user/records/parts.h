/* What the files that read and write records share among themselves. */
#pragma once
#include "model/shard.h"
#include "records/fields.h"
#include "records/records.h"

/* So that sums of a few cannot overflow. */
#define MAX_TOTAL (INT64_C(1) << 62)

/* Each reads one record into the shard, or leaves that as it was and sets a problem. */
typedef void record_reader(struct shard *shard, struct fields *fields);

record_reader read_snapshot, read_process, read_comm, read_link; /* snapshot_read.c */
record_reader read_cpu_note;					 /* the same */
record_reader read_port, read_gpu, read_warning;		 /* hardware.c */
record_reader read_torch, read_group;				 /* torch.c */
record_reader read_frames, read_stack, read_stack_note;		 /* stacks.c */
record_reader read_settings, read_setup, read_stalled_socket;	 /* setup.c */
record_reader read_incident, read_incident_end, read_history, read_joins, read_progress,
	read_last_call, read_last_warning, read_end; /* recording.c */
record_reader read_run, read_totals, read_timing, read_call_sample, read_finding,
	read_note; /* summary_read.c */
record_reader read_links, read_steps, read_profile, read_place,
	read_environment; /* performance.c */

/* The trace to add the record to, once its other fields are read. NULL if it is bad or a repeat. */
struct run *summary_claim(struct shard *shard, struct fields *fields);
/* Gives how many it has put in `numbers`. A later version's further ones are ignored. */
size_t summary_get_numbers(struct fields *fields, const char *key, uint64_t *numbers, size_t most);

/* The process that a record is about; NULL if it, or anything read from it so far, is bad. */
struct seen_process *process_of(struct shard *shard, struct fields *fields);

/*
 * The stack that a record refers to, for the caller to release; NULL if it refers to none. It has
 * its frames after fleet_finish(), and none if they were lost.
 */
struct call_stack *field_call_stack(struct shard *shard, struct fields *fields, const char *key);

/* A text that is longer than `most` bytes loses its middle. */
void put_fitted(struct json *record, const char *key, const char *raw, size_t most);
/* A row of "frames", with no text longer than `most` bytes; and the most that such a row takes. */
void put_stored_frame(struct json *record, const struct stack_frame *frame, size_t most);
size_t stored_frame_bytes(const struct stack_frame *frame, size_t most);
void get_stored_frames(struct fields *fields, const struct json_value *rows, frame_list *frames);

/* Puts the settings from *next on that fit the record, and moves *next past them. */
void settings_put_part(struct json *record, const struct settings *settings, int part,
		       enum setting *next);
/* Adds such a part to the fleet's copy of the settings, and gives that; NULL if it is bad. */
struct settings *settings_from_fields(struct shard *shard, struct fields *fields);

/* NCCL's number for the name; UNKNOWN_NUMBER for one that only a later NCCL has. */
uint8_t field_nccl_number(const struct fields *fields, const char *key,
			  const char *(*name_of)(unsigned));

/* Its `history` and its `end`, as a verdict has them. */
void history_put_json(struct json *record, const struct rank_history *history);
void port_put_json(struct json *record, const struct port_state *port);
void gpu_put_json(struct json *record, const struct gpu_state *gpu);

void job_setup_put_json(struct json *record, const struct job_setup *setup);

void job_from_fields(const struct fields *fields, struct job *job);
struct trainer trainer_from_fields(struct fields *fields);
/* Of a trace. If `fields` then has a problem, the finding is only fit to free. */
void finding_from_fields(struct fields *fields, struct finding *finding);

/* What a finding of a trace leaves out, to fit a line. */
struct brevity {
	size_t culprits, frames; /* the most of each */
	enum { KEEPS_ALL, KEEPS_ADVICE, KEEPS_ACTION, KEEPS_LEAST } keeps;
};

void finding_put_briefly(struct json *record, const struct finding *finding, uint64_t wall_ns,
			 struct brevity brevity);
/* Leaves out the next thing. False if nothing more can go. */
bool brevity_increase(struct brevity *brevity);

/* The places in a row of a link's "channels". */
enum {
	COLUMN_CHANNEL,
	COLUMN_MOTION,
	COLUMN_BASE,
	COLUMN_STEPS,
	/* The row of a connection with no work ends here. */
	COLUMN_POSTED,
	COLUMN_RECEIVED,
	COLUMN_TRANSMITTED,
	COLUMN_DONE,
	COLUMN_READY,
	COLUMN_QUEUED,
	COLUMN_CLAIMED, /* of a send; release 0.1.0 did not write it */
	COLUMN_COUNT
};

/* What "lacks" calls each enum feature, by its bit. */
extern const char *const stored_features[4];
/* The order of "seen" and "filled". Stored files depend on it: only ever append. */
extern const enum total stored_totals[29];

/* The order of a timing's "seen", each after `at`. Only ever append. Release 0.1.0 had the first 6.
 */
#define TIMING_TOTALS(at)                                                                 \
	at launched, at samples, at sampled_ns, at inside_ns, at inside_not_ring_ns,      \
		at elsewhere_ns, at untold_ns, at suspect_ns, at uncounted, at behind_ns, \
		at late_calls, at called_late_ns, at stall_ns, at stall_inside_ns,        \
		at unlaunched_ns, at queued_ns, at payload, at bus_bytes, at stall_absent_ns
enum { FIRST_TIMING_TOTALS = 6 };

/*
 * Long lists of numbers are packed into a string, 5 bits a base64 character, the lowest first, with
 * the sixth bit set on all but a number's last. That is short, and is read many times faster than
 * a JSON array.
 */
enum { MAX_PACKED_NUMBER = 13 }; /* characters */
/* Appends a number and a NUL, and returns the address of the NUL. */
char *pack_number(char *end, uint64_t number);
/* Gives how many there were, or -1 if the text is damaged or has more than `most`. */
ssize_t unpack_numbers(const char *text, uint64_t *numbers, size_t most);
