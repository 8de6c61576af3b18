/* The records of how processes are set up. Equal settings are written once for a node. */
#include "records/snapshot_write.h"
#include <limits.h>

enum {
	/* A record ends once it is this long. A name and an escaped value then still fit. */
	SETTINGS_RECORD_BYTES = 700,
	MAX_PARTS = 64,
	MAX_TCP_PORT = 65535,
	PROBLEM_SIZE = 160,
};

/* ---- Writing ---- */

void settings_put_part(struct json *record, const struct settings *settings, int part,
		       enum setting *next)
{
	json_put_hash(record, "settings", settings->id);
	json_put_flag(record, "variables", settings->has_variables);
	json_put_int(record, "part", part);
	json_begin_object(record, "values");
	for (; *next < SETTING_COUNT && json_length(record) < SETTINGS_RECORD_BYTES; ++*next)
		put_given(record, setting_types[*next].name, settings->values[*next]);
	json_end(record);
	json_put_flag(record, "last", *next == SETTING_COUNT);
}

static void write_set(const struct snapshot_writer *writer, const struct settings *settings)
{
	enum setting next = 0;

	for (int part = 0; next < SETTING_COUNT; part++) {
		struct json *record = start_record(writer, "settings");

		settings_put_part(record, settings, part, &next);
		writer->sink(writer->context, record);
	}
}

void write_settings(const struct snapshot_writer *writer)
{
	struct hashmap written = { 0 };

	vec_for_each (process, &writer->run->processes) {
		const struct settings *settings = (*process)->state.setup.settings;

		if (settings && hashmap_add(&written, KEY(settings->id)))
			write_set(writer, settings);
	}
	hashmap_free(&written, NULL);
}

static void put_interface(struct json *record, const struct interface *interface)
{
	put_given(record, "interface", *interface->name ? interface->name : NULL);
	put_given(record, "ip", *interface->ip ? interface->ip : NULL);
}

static void write_sockets(const struct snapshot_writer *writer, const struct process_setup *setup)
{
	vec_for_each (socket, &setup->stalled) {
		struct json *record = start_record(writer, "stalled_socket");

		put_interface(record, &socket->from);
		json_put_text(record, "to_ip", socket->to_ip);
		json_put_int(record, "to_port", socket->to_port);
		json_put_flag(record, "open", socket->is_open);
		writer->sink(writer->context, record);
	}
}

void write_setup(const struct snapshot_writer *writer)
{
	const struct process_setup *setup = &writer->process->setup;

	if (!setup->settings)
		return;

	struct json *record = start_record(writer, "setup");
	json_put_hash(record, "settings", setup->settings->id);
	put_interface(record, &setup->interface);
	put_given(record, "rdma_port", setup->rdma_port);
	put_nonzero(record, "parent", setup->parent);
	put_nonzero(record, "cpus", setup->cpus);
	put_nonzero(record, "parent_cpus", setup->parent_cpus);
	put_nonzero(record, "descriptors", setup->descriptors);
	put_nonzero(record, "descriptor_limit", setup->descriptor_limit);
	json_put_flag(record, "rccl", setup->is_rccl);
	json_put_flag(record, "had_comms", setup->has_had_comms);
	if (setup->inherited_comm) {
		json_put_hash(record, "inherited_comm", setup->inherited_comm);
		json_put_int(record, "inherited_rank", setup->inherited_rank);
	}
	if (setup->listening.len) {
		json_begin_array(record, "listening");
		vec_for_each (port, &setup->listening)
			json_put_int(record, NULL, *port);
		json_end(record);
	}
	if (setup->problem.text) {
		char text[PROBLEM_SIZE];

		text_clean_into(text, sizeof(text), setup->problem.text);
		json_put_text(record, "problem", text);
		json_put_text(record, "problem_code", setup->problem.code);
	}
	writer->sink(writer->context, record);
	write_sockets(writer, setup);
}

/* ---- Reading ---- */

/*
 * One copy serves the whole fleet, so another node's record makes up for one that is lost. The
 * caller holds the fleet's lock.
 */
static struct settings *fleet_settings(struct shard *shard, uint64_t id)
{
	struct settings **settings =
		(struct settings **)hashmap_slot(&shard->fleet->settings, KEY(id));

	if (!*settings) {
		*settings = settings_new();
		(*settings)->id = id;
		shard->row_count += SETTING_COUNT;
	}
	return *settings;
}

static void add_part(struct settings *settings, uint64_t part, const struct fields *fields)
{
	settings->parts_seen |= part;
	settings->has_variables = field_flag(fields, "variables");
	if (field_flag(fields, "last"))
		settings->parts = part | (part - 1);
	value_for_each (value, field_get(fields, "values")) {
		enum setting setting = setting_named(value->key);

		if (setting < SETTING_COUNT)
			settings_put(settings, setting, value_text(value));
	}
}

struct settings *settings_from_fields(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "settings");
	uint64_t part = UINT64_C(1) << field_number(fields, "part", 0, MAX_PARTS - 1);

	field_require(fields, json_is(field_get(fields, "values"), VALUE_OBJECT));
	if (fields->problem)
		return NULL;
	pthread_mutex_lock(&shard->fleet->lock);

	struct settings *settings = fleet_settings(shard, id);
	if (!(settings->parts_seen & part))
		add_part(settings, part, fields);
	pthread_mutex_unlock(&shard->fleet->lock);
	return settings;
}

void read_settings(struct shard *shard, struct fields *fields)
{
	settings_from_fields(shard, fields);
}

static struct interface get_interface(const struct fields *fields)
{
	struct interface interface = { 0 };

	text_clean_into(interface.name, sizeof(interface.name), field_text(fields, "interface"));
	text_clean_into(interface.ip, sizeof(interface.ip), field_text(fields, "ip"));
	return interface;
}

void read_setup(struct shard *shard, struct fields *fields)
{
	uint64_t id = field_hash(fields, "settings");
	struct process_setup setup = {
		.interface = get_interface(fields),
		.parent = field_optional(fields, "parent", INT_MAX, 0),
		.cpus = field_optional(fields, "cpus", INT_MAX, 0),
		.parent_cpus = field_optional(fields, "parent_cpus", INT_MAX, 0),
		.descriptors = field_optional(fields, "descriptors", INT_MAX, 0),
		.descriptor_limit = field_optional(fields, "descriptor_limit", INT_MAX, 0),
		.is_rccl = field_flag(fields, "rccl"),
		.has_had_comms = field_flag(fields, "had_comms"),
		.inherited_comm = field_get(fields, "inherited_comm")
					  ? field_hash(fields, "inherited_comm")
					  : 0,
		.inherited_rank = field_optional(fields, "inherited_rank", MAX_RANKS, 0),
	};

	value_for_each (port, field_get(fields, "listening")) {
		if (setup.listening.len < MAX_LISTENERS)
			*vec_push(&setup.listening) = field_check(fields, port, 0, MAX_TCP_PORT);
	}

	struct seen_process *process = process_of(shard, fields);
	if (!process || process->state.setup.settings) {
		process_setup_free(&setup);
		return;
	}
	pthread_mutex_lock(&shard->fleet->lock);
	setup.settings = settings_share(fleet_settings(shard, id));
	pthread_mutex_unlock(&shard->fleet->lock);
	setup.rdma_port = field_copy(fields, "rdma_port");
	setup.problem =
		(struct note){ .pid = process->state.pid, .text = field_copy(fields, "problem") };
	text_clean_into(setup.problem.code, NOTE_CODE_SIZE, field_text(fields, "problem_code"));
	setup.stalled = process->state.setup.stalled;
	process->state.setup = setup;
}

void read_stalled_socket(struct shard *shard, struct fields *fields)
{
	struct stalled_socket socket = {
		.from = get_interface(fields),
		.to_port = field_number(fields, "to_port", 0, MAX_TCP_PORT),
		.is_open = field_flag(fields, "open"),
	};
	struct seen_process *process = process_of(shard, fields);

	if (!process || process->state.setup.stalled.len == MAX_STALLED_SOCKETS)
		return;
	text_clean_into(socket.to_ip, sizeof(socket.to_ip), field_text(fields, "to_ip"));
	vec_for_each (known, &process->state.setup.stalled) {
		if (known->to_port == socket.to_port && !strcmp(known->to_ip, socket.to_ip))
			return;
	}
	*vec_push(&process->state.setup.stalled) = socket;
}
