/* PyTorch's state through a snapshot's lines, which may be lost, repeated or reordered. */
#include "records/records.h"
#include "unit.h"

enum { GROUPS = 3, NO_LINE = -1 };

static VEC(char *) lines;

static void keep_line(UNUSED void *context, struct json *record)
{
	size_t length;

	*vec_push(&lines) = xstrdup(json_finish(record, &length));
	assert_in_range(length, 1, MAX_RECORD_BYTES - 32);
	json_free(record);
}

static struct torch_work work_of(const char *text, uint64_t number)
{
	frame_list frames = { 0 };

	*vec_push(&frames) =
		(struct stack_frame){ xstrdup("train"), NULL, xstrdup("train.py"), 107 };
	return (struct torch_work){
		.number = number,
		.p2p = true,
		.overdue = true,
		.state = WORK_NOT_STARTED,
		.direction = P2P_RECEIVE,
		.peer = 5,
		.name = xstrdup(text),
		.shape = xstrdup(text),
		.site = call_stack_new(&frames, true),
		.age_ns = number,
		.timeout_ns = number,
	};
}

/* Group N has N calls pending and listed. All texts and counts are these. */
static void write_lines(const char *text, uint64_t number)
{
	struct run *snapshot = xcalloc(1, sizeof(*snapshot));
	struct process_state *state = &run_add_process(snapshot, 4194304)->state;

	snapshot->host = xstrdup("node");
	state->torch = (struct torch_state){ .version = xstrdup("2.16.0"), .known = true };
	for (uint32_t i = 0; i < GROUPS; i++) {
		struct process_group *group = vec_push(&state->torch.groups);

		*group = (struct process_group){
			.id = i + 1,
			.name = xstrdup(text),
			.rank = 99998,
			.size = 99999,
			.comm = 7,
			.collectives = number,
			.p2ps = number,
			.is_default = true,
			.moved = true,
			.aborted = true,
			.tracks_work = true,
			.pending_count = i,
			.last = work_of(text, number),
		};
		while (group->pending.len < i)
			*vec_push(&group->pending) = work_of(text, number);
	}
	vec_for_each (line, &lines)
		free(*line);
	vec_free(&lines);
	snapshot_write(snapshot, keep_line, NULL);
	run_free(snapshot);
}

/* Backwards and twice over, without one of them. */
static const struct torch_state *read_lines(struct fleet *fleet, ssize_t lost)
{
	*fleet = (struct fleet){ .kind = RUN_OF_SNAPSHOT };

	struct input input = fleet_input(fleet);
	for (size_t turn = 2 * lines.len; turn--;) {
		const char *line = lines.items[turn % lines.len];

		if ((ssize_t)(turn % lines.len) != lost)
			assert_null(input_take(&input, line, strlen(line)));
	}
	input_free(&input);
	fleet_finish(fleet, NULL);
	return &fleet->runs.items[0]->processes.items[0]->state.torch;
}

static void all_is_read_back_once(UNUSED void **unused)
{
	struct fleet fleet;

	write_lines("recv 1<-5", 4112);

	const struct torch_state *torch = read_lines(&fleet, NO_LINE);
	assert_true(torch->known);
	assert_int_equal(torch->groups.len, GROUPS);

	const struct process_group *group = &torch->groups.items[2];
	const struct torch_work *work = &group->pending.items[1];
	assert_true(group->tracks_work && group->pending_count == 2 && group->pending.len == 2);
	assert_true(group->collectives == 4112 && group->comm == 7 && group->last.number == 4112);
	assert_true(work->p2p && work->overdue && !work->may_be_p2p &&
		    work->state == WORK_NOT_STARTED);
	assert_true(work->direction == P2P_RECEIVE && work->peer == 5 && work->age_ns == 4112);
	assert_string_equal(work->name, "recv 1<-5");
	assert_int_equal(work->site->frames.items[0].line, 107);
	fleet_free(&fleet);
}

static void a_lost_line_never_reads_as_nothing_pending(UNUSED void **unused)
{
	size_t noticed = 0;

	write_lines("all_reduce", 1);
	for (size_t lost = 0; lost < lines.len; lost++) {
		struct fleet fleet;
		const struct torch_state *torch = read_lines(&fleet, lost);
		size_t pending = 0;

		vec_for_each (group, &torch->groups)
			pending += group->pending.len;
		if (torch->known)
			assert_true(torch->groups.len == GROUPS && pending == 3);
		else
			assert_string_equal(torch->problem.code, "torch-records-lost");
		noticed += !torch->known;
		fleet_free(&fleet);
	}
	assert_int_equal(noticed, 1 + GROUPS);
}

static void the_oldest_call_fits_its_line_whatever_the_names(UNUSED void **unused)
{
	char quotes[256] = { 0 };
	struct fleet fleet;

	write_lines(memset(quotes, '"', sizeof(quotes) - 1), UINT64_MAX);

	const struct torch_state *torch = read_lines(&fleet, NO_LINE);
	assert_true(torch->known && torch->groups.items[2].pending.len);
	assert_int_equal(torch->groups.items[2].pending_count, 2);
	fleet_free(&fleet);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(all_is_read_back_once),
		cmocka_unit_test(a_lost_line_never_reads_as_nothing_pending),
		cmocka_unit_test(the_oldest_call_fits_its_line_whatever_the_names),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
