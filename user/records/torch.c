/*
 * PyTorch's state in a snapshot. A group and its calls share one record, so a group is never seen
 * without its pending work, and the `torch` record counts the groups.
 */
#include "records/snapshot_write.h"
#include <limits.h>

enum {
	/* Sizes of texts, such that the first pending call always fits on its group's line. */
	VERSION_SIZE = 64,
	PROBLEM_SIZE = 320,
	GROUP_NAME_SIZE = 64,
	CALL_NAME_SIZE = 48,
	SHAPE_SIZE = 64,
	ROW_BYTES = 128, /* the most that a call's row takes besides its two texts */
	LINE_BYTES = MAX_RECORD_BYTES - 64,
	USUAL_GROUPS = 64, /* room for more is made only as they come */
};

/* The places in a call's row. */
enum {
	CELL_NUMBER,
	CELL_STATE,
	CELL_NAME,
	CELL_SHAPE,
	CELL_SITE,
	CELL_AGE,
	CELL_TIMEOUT,
	CELL_FLAGS,
	CELL_PEER,
	CELL_COUNT
};

enum { FLAG_OVERDUE = 1, FLAG_P2P = 2, FLAG_SEND = 4, FLAG_RECEIVE = 8, FLAG_MAY_BE_P2P = 16 };

/* ---- Writing ---- */

static void put_cut(struct json *record, const char *key, const char *text, size_t size)
{
	char cut[PROBLEM_SIZE];

	text_clean_into(cut, size, text ?: "");
	json_put_text(record, key, text ? cut : NULL);
}

/* JSON takes two bytes for a quote or a backslash. */
static size_t stored_length(const char *text, size_t size)
{
	size_t length = 0;

	for (size_t i = 0; text && text[i] && i < size; i++)
		length += 1 + (text[i] == '"' || text[i] == '\\');
	return length;
}

static bool has_room(const struct json *record, const struct torch_work *work)
{
	return json_length(record) + ROW_BYTES + stored_length(work->name, CALL_NAME_SIZE) +
		       stored_length(work->shape, SHAPE_SIZE) <=
	       LINE_BYTES;
}

static void put_work(const struct snapshot_writer *writer, struct json *record, const char *key,
		     const struct torch_work *work)
{
	json_begin_array(record, key);
	json_put_int(record, NULL, MIN(work->number, MAX_TOTAL));
	json_put_text(record, NULL, work_state_names[work->state]);
	put_cut(record, NULL, work->name, CALL_NAME_SIZE);
	put_cut(record, NULL, work->shape, SHAPE_SIZE);
	if (work->site && work->site->frames.len)
		write_call_stack(writer, record, NULL, work->site);
	else
		json_put_null(record, NULL);
	json_put_int(record, NULL, MIN(work->age_ns, MAX_TOTAL));
	json_put_int(record, NULL, MIN(work->timeout_ns, MAX_TOTAL));
	json_put_int(record, NULL,
		     work->overdue * FLAG_OVERDUE | work->p2p * FLAG_P2P |
			     work->may_be_p2p * FLAG_MAY_BE_P2P |
			     (work->direction == P2P_SEND) * FLAG_SEND |
			     (work->direction == P2P_RECEIVE) * FLAG_RECEIVE);
	if (work->direction)
		json_put_int(record, NULL, work->peer);
	json_end(record);
}

static void write_group(const struct snapshot_writer *writer, const struct process_group *group)
{
	struct json *record = start_record(writer, "group");

	json_put_hash(record, "group", group->id);
	put_cut(record, "name", group->name, GROUP_NAME_SIZE);
	json_put_int(record, "rank", group->rank);
	json_put_int(record, "size", group->size);
	if (group->comm)
		json_put_hash(record, "comm", group->comm);
	put_nonzero(record, "collectives", MIN(group->collectives, MAX_TOTAL));
	put_nonzero(record, "p2ps", MIN(group->p2ps, MAX_TOTAL));
	json_put_flag(record, "default", group->is_default);
	json_put_flag(record, "moved", group->moved);
	json_put_flag(record, "aborted", group->aborted);
	if (group->tracks_work)
		json_put_int(record, "pending", group->pending_count);
	if (group->pending.len) {
		json_begin_array(record, "work");
		vec_for_each (work, &group->pending) {
			if (!has_room(record, work))
				break;
			put_work(writer, record, NULL, work);
		}
		json_end(record);
	}
	if (group->last.number && has_room(record, &group->last))
		put_work(writer, record, "last", &group->last);
	writer->sink(writer->context, record);
}

void write_torch(const struct snapshot_writer *writer)
{
	const struct torch_state *torch = &writer->process->torch;

	if (!torch->version)
		return;

	struct json *record = start_record(writer, "torch");
	put_cut(record, "version", torch->version, VERSION_SIZE);
	json_put_flag(record, "known", torch->known);
	json_put_int(record, "groups", torch->groups.len);
	if (torch->problem.text) {
		put_cut(record, "problem", torch->problem.text, PROBLEM_SIZE);
		json_put_text(record, "problem_code", torch->problem.code);
	}
	writer->sink(writer->context, record);
	vec_for_each (group, &torch->groups)
		write_group(writer, group);
}

/* ---- Reading ---- */

void read_torch(struct shard *shard, struct fields *fields)
{
	uint32_t groups = field_number(fields, "groups", 0, MAX_GROUPS);

	field_require(fields, *field_text(fields, "version"));

	struct seen_process *process = process_of(shard, fields);
	if (!process || process->state.torch.version)
		return;

	struct torch_state *torch = &process->state.torch;
	torch->version = field_copy(fields, "version");
	torch->known = field_flag(fields, "known");
	torch->groups_promised = groups;
	torch->problem =
		(struct note){ .pid = process->state.pid, .text = field_copy(fields, "problem") };
	text_clean_into(torch->problem.code, NOTE_CODE_SIZE, field_text(fields, "problem_code"));
}

static const char *work_state_name(unsigned state)
{
	return work_state_names[state];
}

static struct torch_work get_work(struct shard *shard, struct fields *fields,
				  const struct json_value *row, int group_size)
{
	const struct json_value *cells[CELL_COUNT] = { 0 };

	value_items(row, cells, CELL_COUNT);

	int state = number_named(value_text(cells[CELL_STATE]), work_state_name, WORK_STATE_COUNT);
	unsigned flags = field_check(fields, cells[CELL_FLAGS], 0, INT_MAX);
	struct torch_work work = {
		.number = field_check(fields, cells[CELL_NUMBER], 0, MAX_TOTAL),
		.state = state == NOT_KNOWN ? WORK_UNTRACKED : state,
		.name = value_pooled(&shard->pool, cells[CELL_NAME], SHAPE_SIZE),
		.shape = value_pooled(&shard->pool, cells[CELL_SHAPE], SHAPE_SIZE),
		.age_ns = field_check(fields, cells[CELL_AGE], 0, MAX_TOTAL),
		.timeout_ns = field_check(fields, cells[CELL_TIMEOUT], 0, MAX_TOTAL),
		.overdue = flags & FLAG_OVERDUE,
		.p2p = flags & FLAG_P2P,
		.may_be_p2p = flags & FLAG_MAY_BE_P2P,
		.direction = flags & FLAG_SEND	    ? P2P_SEND
			     : flags & FLAG_RECEIVE ? P2P_RECEIVE
						    : P2P_UNKNOWN,
	};

	field_require(fields, state != NOT_KNOWN);
	if (work.direction)
		work.peer = field_check(fields, cells[CELL_PEER], 0, group_size - 1);

	uint64_t site;
	if (parse_hash(cells[CELL_SITE], &site) && !fields->problem)
		work.site = stack_table_get(&shard->stacks, field_hash(fields, "id"), site);
	return work;
}

void read_group(struct shard *shard, struct fields *fields)
{
	const struct json_value *rows[MAX_LISTED_WORK], *last = field_get(fields, "last");
	size_t listed = value_items(field_get(fields, "work"), rows, MAX_LISTED_WORK);
	int64_t pending = field_optional(fields, "pending", UINT32_MAX, NOT_KNOWN);
	struct process_group group = {
		.id = field_hash(fields, "group"),
		.name = field_pooled(&shard->pool, fields, "name"),
		.size = field_number(fields, "size", 1, MAX_RANKS),
		.comm = field_get(fields, "comm") ? field_hash(fields, "comm") : 0,
		.collectives = field_optional(fields, "collectives", MAX_TOTAL, 0),
		.p2ps = field_optional(fields, "p2ps", MAX_TOTAL, 0),
		.is_default = field_flag(fields, "default"),
		.moved = field_flag(fields, "moved"),
		.aborted = field_flag(fields, "aborted"),
		.tracks_work = pending != NOT_KNOWN,
		.pending_count = MAX(pending, 0),
	};

	group.rank = field_number(fields, "rank", 0, group.size - 1);
	field_require(fields,
		      group.name && listed <= group.pending_count && (listed || pending <= 0));
	listed = MIN(listed, MAX_LISTED_WORK);
	vec_reserve(&group.pending, listed);
	for (size_t i = 0; i < listed; i++)
		*vec_push(&group.pending) = get_work(shard, fields, rows[i], group.size);
	if (last)
		group.last = get_work(shard, fields, last, group.size);

	struct seen_process *process = process_of(shard, fields);
	if (!process) {
		process_group_free(&group);
		return;
	}
	vec_reserve(&process->state.torch.groups,
		    MIN(process->state.torch.groups_promised, USUAL_GROUPS));
	*vec_push(&process->state.torch.groups) = group;
	shard->row_count++;
}
