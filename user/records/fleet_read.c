/* Hands each record to the reader of its type. */
#include "base/log.h"
#include "records/parts.h"

/* The most frequent come first. */
static const struct record_type {
	const char *name;
	enum run_kind kind;
	record_reader *read;
} record_types[] = {
	{ "link", RUN_OF_SNAPSHOT, read_link },
	{ "comm", RUN_OF_SNAPSHOT, read_comm },
	{ "group", RUN_OF_SNAPSHOT, read_group },
	{ "frames", RUN_OF_SNAPSHOT, read_frames },
	{ "stack", RUN_OF_SNAPSHOT, read_stack },
	{ "pace", RUN_OF_TRACE, read_timing },
	{ "totals", RUN_OF_TRACE, read_totals },
	{ "place", RUN_OF_TRACE, read_place },
	{ "links", RUN_OF_TRACE, read_links },
	{ "profile", RUN_OF_TRACE, read_profile },
	{ "process", RUN_OF_SNAPSHOT, read_process },
	{ "gpu", RUN_OF_SNAPSHOT, read_gpu },
	{ "torch", RUN_OF_SNAPSHOT, read_torch },
	{ "setup", RUN_OF_SNAPSHOT, read_setup },
	{ "settings", RUN_OF_SNAPSHOT, read_settings },
	{ "stalled_socket", RUN_OF_SNAPSHOT, read_stalled_socket },
	{ "port", RUN_OF_SNAPSHOT, read_port },
	{ "warning", RUN_OF_SNAPSHOT, read_warning },
	{ "cpu_note", RUN_OF_SNAPSHOT, read_cpu_note },
	{ "stack_note", RUN_OF_SNAPSHOT, read_stack_note },
	{ "last_call", RUN_OF_SNAPSHOT, read_last_call },
	{ "history", RUN_OF_SNAPSHOT, read_history },
	{ "joins", RUN_OF_SNAPSHOT, read_joins },
	{ "progress", RUN_OF_SNAPSHOT, read_progress },
	{ "end", RUN_OF_SNAPSHOT, read_end },
	{ "last_warning", RUN_OF_SNAPSHOT, read_last_warning },
	{ "incident", RUN_OF_SNAPSHOT, read_incident },
	{ "incident_end", RUN_OF_SNAPSHOT, read_incident_end },
	{ "steps", RUN_OF_TRACE, read_steps },
	{ "environment", RUN_OF_TRACE, read_environment },
	{ "witness", RUN_OF_TRACE, read_call_sample },
	{ "note", RUN_OF_TRACE, read_note },
	{ "verdict", RUN_OF_TRACE, read_finding },
	{ "snapshot", RUN_OF_SNAPSHOT, read_snapshot },
	{ "run", RUN_OF_TRACE, read_run },
};

/* To name a host whose output ends before the records of its run. */
static void add_counting_host(struct shard *shard, const struct fields *fields)
{
	const char *host = field_text(fields, "host");
	size_t count = shard->counting_hosts.len;

	if (*host && (!count || strcmp(shard->counting_hosts.items[count - 1], host) != 0))
		*vec_push(&shard->counting_hosts) = field_copy(fields, "host");
}

_Static_assert((int)FLEET_SHARDS == INPUT_LANES, "each lane leads to one shard");

/* By the id of its run; for a counter, which has none, by its host. */
static unsigned shard_of(void *context, const struct record *record)
{
	const struct fleet *fleet = context;
	struct fields fields = { .record = record->object };
	uint64_t id = fleet->kind == RUN_OF_TRACE ? field_hash(&fields, "run")
						  : field_hash(&fields, "id");

	return (fields.problem ? scramble_text(0, field_text(&fields, "host")) : scramble(id)) %
	       FLEET_SHARDS;
}

static const char *add_record(void *context, const struct record *record)
{
	const struct fleet *fleet = context;
	struct shard *shard = &fleet->shards[record->lane];
	struct fields fields = { .record = record->object };
	const struct record_type *type = record_types, *end = type + ARRAY_LEN(record_types);

	if (same_word(record->type, "counter")) {
		add_counting_host(shard, &fields);
		return NULL;
	}
	while (type < end && !same_word(type->name, record->type))
		type++;
	shard->has_reports |= type == end && !strcmp(record->type, "fleet");
	shard->has_other_runs |= type < end && type->kind != fleet->kind &&
				 (type->read == read_snapshot || type->read == read_incident ||
				  type->read == read_run);
	/* Other commands print verdicts and notes too, which belong to no run. */
	if (fleet->kind == RUN_OF_TRACE && !field_get(&fields, "run"))
		return NULL;
	if (type == end || type->kind != fleet->kind)
		return fleet->kind == RUN_OF_TRACE ? FIELD_TOO_NEW : NULL;
	if (shard_is_full(shard))
		return "the input has more than 4 million processes or 33 million links";

	struct member_index index;
	member_index_make(&index, fields.record);
	fields.index = &index;
	shard->position = record->position;
	type->read(shard, &fields);
	return fields.problem;
}

/* Counters are most of a trace's output, and only their host is of use. */
static bool ends_at_host(const struct json_value *record, const struct json_value *text)
{
	return same_word(text->key, "host") && value_member(record, "schema") &&
	       same_word(value_text(value_member(record, "type")), "counter");
}

struct input fleet_input(struct fleet *fleet)
{
	shards_open(fleet);
	return (struct input){ .on_record = add_record,
			       .lane_of = shard_of,
			       .context = fleet,
			       .cutoff = fleet->kind == RUN_OF_TRACE ? ends_at_host : NULL };
}

static void take_local_record(void *input, struct json *record)
{
	size_t length;
	const char *text = json_finish(record, &length), *problem = input_take(input, text, length);

	if (problem)
		log_warning("left out a record of this node: %s", problem);
	json_free(record);
}

void fleet_add_local(struct fleet *fleet, const struct run *snapshot)
{
	struct input input = fleet_input(fleet);

	snapshot_write(snapshot, take_local_record, &input);
	input_free(&input);
	fleet->local = true;
}

void fleet_input_finish(struct input *input)
{
	struct fleet *fleet = input->context;

	input_wait(input);
	shards_gather(fleet);
	vec_for_each (run, &fleet->runs) {
		if ((*run)->host)
			input_heard_from(input, (*run)->host);
	}
	input_finish(input);
	fleet->hosts_failed = input->failed.len;
	vec_for_each (failure, &input->failed) {
		if (failure->is_unreachable &&
		    !hashmap_get(&input->origins, TEXT_KEY(failure->host)))
			*vec_push(&fleet->silent_hosts) = xstrdup(failure->host);
	}
}
