/* Ports, GPUs and NCCL's last warning: their members, in a snapshot's records and in a verdict. */
#include "records/parts.h"
#include <limits.h>

/* ---- Writing ---- */

static void put_errno(struct json *record, const char *key, int error)
{
	if (error)
		json_put_int(record, key, error);
}

void port_put_json(struct json *record, const struct port_state *port)
{
	json_put_text(record, "adapter", port->adapter);
	json_put_known(record, "number", port->number ?: NOT_KNOWN);
	if (port->logical)
		json_put_text(record, "state", logical_state_names[port->logical]);
	if (port->physical)
		json_put_text(record, "physical_state", physical_state_names[port->physical]);
	if (port->has_counters) {
		json_begin_object(record, "counters");
		for (size_t i = 0; i < PORT_COUNTER_COUNT; i++) {
			if (port->counters[i])
				json_put_int(record, port_counter_names[i], port->counters[i]);
		}
		json_end(record);
	}
	if (port->has_queue_pairs) {
		json_begin_object(record, "queue_pairs");
		for (size_t i = 0; i < QUEUE_PAIR_STATE_COUNT; i++) {
			if (port->queue_pairs[i])
				json_put_int(record, queue_pair_state_names[i],
					     port->queue_pairs[i]);
		}
		json_end(record);
	}
	put_errno(record, "state_errno", port->state_error);
	put_errno(record, "counters_errno", port->counters_error);
	put_errno(record, "queue_pairs_errno", port->queue_pairs_error);
}

void gpu_put_json(struct json *record, const struct gpu_state *gpu)
{
	json_put_text(record, "pci", gpu->pci);
	if (*gpu->uuid)
		json_put_text(record, "uuid", gpu->uuid);
	if (gpu->max_width) {
		json_put_int(record, "width", gpu->width);
		json_put_int(record, "max_width", gpu->max_width);
	}
	if (gpu->xids.len) {
		json_begin_array(record, "xids");
		vec_for_each (xid, &gpu->xids) {
			json_begin_object(record, NULL);
			json_put_int(record, "xid", xid->code);
			json_put_int(record, "age", xid->age_ns);
			json_put_text(record, "text", xid->text);
			json_end(record);
		}
		json_end(record);
	}
	put_errno(record, "uuid_errno", gpu->uuid_error);
	put_errno(record, "width_errno", gpu->width_error);
	put_errno(record, "xids_errno", gpu->xids_error);
}

/* ---- Reading ---- */

/* A later kernel may have states that we lack, and those are unknown. */
static unsigned state_named(const char *text, const char *const *names, unsigned count)
{
	while (--count && strcmp(text, names[count]) != 0)
		;
	return count;
}

void read_port(struct shard *shard, struct fields *fields)
{
	size_t index = field_number(fields, "index", 0, MAX_PORTS - 1);
	struct fields counters = { .record = field_get(fields, "counters") };
	struct fields pairs = { .record = field_get(fields, "queue_pairs") };
	struct port_state port = {
		.number = field_optional(fields, "number", MAX_PORT_NUMBER, 0),
		.logical = state_named(field_text(fields, "state"), logical_state_names,
				       LOGICAL_STATE_COUNT),
		.physical = state_named(field_text(fields, "physical_state"), physical_state_names,
					PHYSICAL_STATE_COUNT),
		.state_error = field_optional(fields, "state_errno", MAX_ERRNO, 0),
		.counters_error = field_optional(fields, "counters_errno", MAX_ERRNO, 0),
		.queue_pairs_error = field_optional(fields, "queue_pairs_errno", MAX_ERRNO, 0),
		.has_counters = counters.record,
		.has_queue_pairs = pairs.record,
	};

	text_clean_into(port.adapter, sizeof(port.adapter), field_text(fields, "adapter"));
	for (size_t i = 0; counters.record && i < PORT_COUNTER_COUNT; i++)
		port.counters[i] = field_optional(&counters, port_counter_names[i], UINT32_MAX, 0);
	for (size_t i = 0; pairs.record && i < QUEUE_PAIR_STATE_COUNT; i++)
		port.queue_pairs[i] = field_optional(&pairs, queue_pair_state_names[i], INT_MAX, 0);
	field_require(fields, *port.adapter && !counters.problem && !pairs.problem);

	struct seen_process *process = process_of(shard, fields);
	if (!process)
		return;
	vec_reserve(&process->state.ports, index + 1);
	for (; process->state.ports.len <= index; shard->row_count++)
		vec_push(&process->state.ports);
	process->state.ports.items[index] = port;
}

static void get_xids(struct fields *fields, struct gpu_state *gpu)
{
	value_for_each (each, field_get(fields, "xids")) {
		struct fields members = { each, .problem = fields->problem };

		if (gpu->xids.len == MAX_XIDS)
			return;

		struct xid *xid = vec_push(&gpu->xids);
		xid->code = field_number(&members, "xid", 0, INT_MAX);
		xid->age_ns = field_number(&members, "age", 0, INT64_MAX);
		text_clean_into(xid->text, sizeof(xid->text), field_text(&members, "text"));
		fields->problem = members.problem;
	}
}

void read_gpu(struct shard *shard, struct fields *fields)
{
	struct gpu_state gpu = {
		.gpu = field_number(fields, "gpu", INT_MIN, INT_MAX),
		.width = field_optional(fields, "width", UINT8_MAX, 0),
		.max_width = field_optional(fields, "max_width", UINT8_MAX, 0),
		.uuid_error = field_optional(fields, "uuid_errno", MAX_ERRNO, 0),
		.width_error = field_optional(fields, "width_errno", MAX_ERRNO, 0),
		.xids_error = field_optional(fields, "xids_errno", MAX_ERRNO, 0),
	};

	text_clean_into(gpu.pci, sizeof(gpu.pci), field_text(fields, "pci"));
	text_clean_into(gpu.uuid, sizeof(gpu.uuid), field_text(fields, "uuid"));
	get_xids(fields, &gpu);
	field_require(fields, *gpu.pci);

	struct seen_process *process = process_of(shard, fields);
	if (!process || process->state.gpus.len == MAX_GPUS ||
	    process_gpu(&process->state, gpu.gpu)) {
		vec_free(&gpu.xids);
		return;
	}
	vec_reserve(&process->state.gpus, process->state.gpus.len + 1);
	*vec_push(&process->state.gpus) = gpu;
	shard->row_count++;
}

void read_warning(struct shard *shard, struct fields *fields)
{
	field_require(fields, *field_text(fields, "text"));

	struct seen_process *process = process_of(shard, fields);
	if (process && !process->state.warning)
		process->state.warning = field_copy(fields, "text");
}
