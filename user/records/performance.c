/* The records of a trace that say how fast the job ran: links, steps, profiles and settings. */
#include "model/nccl.h"
#include "records/summary_write.h"
#include <limits.h>

enum {
	LINKS_RECORD_BYTES = 700, /* a record ends once it is this long; one more link then fits */
	MAX_STORED_SPANS = 1024,
	SPANS_PER_RECORD = 128,
	MAX_STORED_PLACES = 6,
	MAX_STORED_PLACE_FRAMES = 4,
	PLACE_RECORD_BYTES = 990,
	PLACE_TEXT_BYTES = 70,
};

/* A place with less of the time than this is stored only for a long stay. */
static const double MIN_PLACE_SHARE = 0.02;
static const uint64_t MIN_PLACE_STAY_NS = 200 * NS_PER_MS;

/* The order of a link's packed numbers, with their units. Only ever append. */
/* clang-format off */
#define LINK_NUMBERS(X) \
	X(samples, 1) \
	X(sampled_ns, NS_PER_US) \
	X(busy_ns, NS_PER_US) \
	X(busy_alone_ns, NS_PER_US) \
	X(fifo_steps, 1) \
	X(bytes, 1) \
	X(backlogged_ns, NS_PER_US) \
	X(backlog_bytes, 1) \
	X(unready_ns, NS_PER_US) \
	X(retransmits, 1) \
	X(port_errors, 1) \
	X(port_congestion, 1) \
	X(hardware.port_mbps, 1) \
	X(hardware.adapter_lanes, 1) \
	X(hardware.adapter_max_lanes, 1) \
	X(hardware.gpu_lanes, 1) \
	X(hardware.gpu_max_lanes, 1)
/* clang-format on */
enum { MAX_LINK_NUMBERS = 32 };

/* The places in a row of "ends", and the bits of its kind. The network is above those. */
enum { END_RANK, END_PEER, END_KIND, END_ADAPTER, END_NUMBERS, END_COLUMNS };
enum { KIND_SEND = 1, KIND_P2P = 2, KIND_EXACT_BYTES = 4, KIND_NETWORK_SHIFT = 3 };

/* ---- Links ---- */

static void put_end(struct json *record, const struct link_end *end)
{
	char text[MAX_LINK_NUMBERS * MAX_PACKED_NUMBER + 1], *next = text;

#define X(member, unit) \
	next = pack_number(next, MIN((uint64_t)end->member / (unit), MAX_TOTAL / (unit)));
	LINK_NUMBERS(X)
#undef X
	json_begin_array(record, NULL);
	json_put_int(record, NULL, end->rank);
	json_put_int(record, NULL, end->peer);
	json_put_int(record, NULL,
		     end->send * KIND_SEND | end->p2p * KIND_P2P |
			     end->has_exact_bytes * KIND_EXACT_BYTES |
			     end->network << KIND_NETWORK_SHIFT);
	json_put_text(record, NULL, end->adapter);
	json_put_text(record, NULL, text);
	json_end(record);
}

static void write_links(struct summary_writer *writer)
{
	const struct link_end *end = writer->reading->links.items,
			      *last = end ? end + writer->reading->links.len : NULL;

	while (end < last) {
		const struct link_end *first = end;
		struct json *record = summary_add_record(writer, "links");

		json_put_int(record, "of", first->parent);
		json_put_hash(record, "comm", first->comm);
		json_begin_array(record, "ends");
		do
			put_end(record, end++);
		while (end < last && end->parent == first->parent && end->comm == first->comm &&
		       json_length(record) < LINKS_RECORD_BYTES);
		json_end(record);
	}
}

static void get_end(struct fields *fields, const struct json_value *row, struct link_end *end)
{
	const struct json_value *cells[END_COLUMNS] = { 0 };
	uint64_t numbers[MAX_LINK_NUMBERS] = { 0 }, *next = numbers;

	value_items(row, cells, END_COLUMNS);
	end->rank = field_check(fields, cells[END_RANK], 0, MAX_RANKS);
	end->peer = field_check(fields, cells[END_PEER], NOT_KNOWN, MAX_RANKS);

	int kind = field_check(fields, cells[END_KIND], 0, INT_MAX);
	if (kind >> KIND_NETWORK_SHIFT >= NETWORK_COUNT)
		field_refuse(fields, FIELD_TOO_NEW);
	end->send = kind & KIND_SEND;
	end->p2p = kind & KIND_P2P;
	end->has_exact_bytes = kind & KIND_EXACT_BYTES;
	end->network = kind >> KIND_NETWORK_SHIFT;
	text_clean_into(end->adapter, sizeof(end->adapter), value_text(cells[END_ADAPTER]));
	field_require(fields, unpack_numbers(value_text(cells[END_NUMBERS]), numbers,
					     ARRAY_LEN(numbers)) > 0);
#define X(member, unit)                                     \
	field_require(fields, *next <= MAX_TOTAL / (unit)); \
	end->member = *next++ * (unit);
	LINK_NUMBERS(X)
#undef X
	field_require(fields, end->samples && end->busy_alone_ns <= end->busy_ns);
}

void read_links(struct shard *shard, struct fields *fields)
{
	struct link_end shared = { .parent = field_number(fields, "of", 0, INT64_MAX),
				   .comm = field_hash(fields, "comm") };
	const struct json_value *rows = field_get(fields, "ends");
	link_end_list ends = { 0 };

	field_require(fields, json_is(rows, VALUE_ARRAY));
	value_for_each (row, rows) {
		*vec_push(&ends) = shared;
		get_end(fields, row, &ends.items[ends.len - 1]);
	}

	struct run *run = summary_claim(shard, fields);
	for (size_t i = 0; run && i < ends.len; i++)
		*vec_push(&run->reading.links) = ends.items[i];
	shard->row_count += ends.len;
	vec_free(&ends);
}

/* ---- Steps ---- */

static void write_steps(struct summary_writer *writer, const struct step_series *series)
{
	const struct step_span *spans = series->spans.items;

	for (size_t first = series->spans.len - MIN(series->spans.len, MAX_STORED_SPANS),
		    end = first;
	     first < series->spans.len; first = end) {
		char text[LINKS_RECORD_BYTES + MAX_PACKED_NUMBER + 1], *next = text;
		struct json *record = summary_add_record(writer, "steps");

		for (; end < MIN(first + SPANS_PER_RECORD, series->spans.len) &&
		       next < text + LINKS_RECORD_BYTES;
		     end++)
			next = pack_number(next, (spans[end].step_ns + NS_PER_US / 2) / NS_PER_US);
		json_put_int(record, "of", series->parent);
		json_put_known(record, "gpu", series->gpu);
		json_put_int(record, "stride", series->stride);
		json_put_int(record, "resolution", series->resolution_ns);
		json_put_int(record, "first_end", spans[first].end_ns);
		json_put_text(record, "lengths", text);
	}
}

static int compare_spans(const void *a, const void *b)
{
	return COMPARE(((const struct step_span *)a)->end_ns,
		       ((const struct step_span *)b)->end_ns);
}

void read_steps(struct shard *shard, struct fields *fields)
{
	enum { MAX_STRIDE = 1 << 20 };
	struct step_series part = {
		.parent = field_number(fields, "of", 0, INT64_MAX),
		.gpu = field_optional(fields, "gpu", INT_MAX, NOT_KNOWN),
		.stride = field_number(fields, "stride", 1, MAX_STRIDE),
		.resolution_ns = field_number(fields, "resolution", 0, MAX_TOTAL),
	};
	uint64_t end_ns = field_number(fields, "first_end", 0, MAX_TOTAL),
		 lengths[SPANS_PER_RECORD];
	ssize_t count = unpack_numbers(field_text(fields, "lengths"), lengths, ARRAY_LEN(lengths));

	field_require(fields, count > 0);
	for (ssize_t i = 0; i < count; i++)
		field_require(fields,
			      lengths[i] <= MAX_TOTAL / NS_PER_US / part.stride / SPANS_PER_RECORD);

	struct run *run = summary_claim(shard, fields);
	if (!run)
		return;

	/* The parts of a series follow each other, unless the lines were shuffled. */
	step_series_list *all = &run->reading.steps;
	struct step_series *series = NULL;
	for (size_t i = all->len; !series && i-- && all->len - i <= MAX_GPUS;)
		series = all->items[i].parent == part.parent && all->items[i].gpu == part.gpu
				 ? &all->items[i]
				 : NULL;
	if (!series || series->spans.len >= 2 * MAX_STORED_SPANS)
		*(series = vec_push(all)) = part;

	bool in_order =
		!series->spans.len || series->spans.items[series->spans.len - 1].end_ns <= end_ns;
	for (ssize_t i = 0; i < count; i++) {
		uint64_t step_ns = MAX(lengths[i] * NS_PER_US, 1);

		end_ns += i ? step_ns * part.stride : 0;
		*vec_push(&series->spans) = (struct step_span){ end_ns, step_ns };
	}
	if (!in_order)
		vec_sort(&series->spans, compare_spans);
	shard->row_count += count / 8;
}

/* ---- Profiles ---- */

static const char *activity_name(unsigned activity)
{
	return activity_names[activity];
}

static int compare_places(const void *left, const void *right)
{
	const struct profile_place *a = *(const struct profile_place **)left,
				   *b = *(const struct profile_place **)right;

	/* A pause counts for more than its share of a long trace. */
	return COMPARE(b->ns + (b->longest_ns >= MIN_PLACE_STAY_NS ? 16 * b->longest_ns : 0),
		       a->ns + (a->longest_ns >= MIN_PLACE_STAY_NS ? 16 * a->longest_ns : 0));
}

static void write_place(struct summary_writer *writer, const struct profile *profile,
			const struct profile_place *place)
{
	const struct thread_stack *thread = &place->thread;
	const struct call_stack *stack = thread->python ?: thread->native;
	struct json *record = summary_add_record(writer, "place");

	json_put_int(record, "of", profile->parent);
	json_put_hash(record, "key", place->key);
	json_put_text(record, "activity", activity_names[place->activity]);
	json_put_int(record, "time", place->ns);
	json_put_int(record, "longest", place->longest_ns);
	json_put_int(record, "tid", thread->tid);
	json_put_flag(record, "loader", place->in_loader);
	if (place->gpu_wait)
		json_put_bool(record, "gpu_wait", place->gpu_wait == GPU_WAIT_YES);
	if (thread->system_call)
		put_fitted(record, "call", thread->system_call, PLACE_TEXT_BYTES);
	if (thread->object)
		put_fitted(record, "object", thread->object, 2 * (size_t)PLACE_TEXT_BYTES);
	json_begin_array(record, "frames");
	for (size_t i = 0;
	     stack && i < stack->frames.len &&
	     json_length(record) + stored_frame_bytes(&stack->frames.items[i], PLACE_TEXT_BYTES) <
		     PLACE_RECORD_BYTES;
	     i++)
		put_stored_frame(record, &stack->frames.items[i], PLACE_TEXT_BYTES);
	json_end(record);
}

static void write_profile(struct summary_writer *writer, const struct profile *profile)
{
	struct json *record = summary_add_record(writer, "profile");
	VEC(const struct profile_place *) places = { 0 };

	json_put_int(record, "of", profile->parent);
	json_put_int(record, "samples", profile->samples);
	json_put_int(record, "time", profile->sampled_ns);
	json_put_int(record, "runnable", profile->runnable_ns);
	json_put_int(record, "cpus", profile->allowed_cpus);
	json_begin_array(record, "activities");
	for (size_t i = 0; i < ACTIVITY_COUNT; i++)
		json_put_int(record, NULL, profile->activity_ns[i]);
	json_end(record);
	vec_for_each (place, &profile->places) {
		if (place->ns >= MIN_PLACE_SHARE * profile->sampled_ns ||
		    place->longest_ns >= MIN_PLACE_STAY_NS)
			*vec_push(&places) = place;
	}
	vec_sort(&places, compare_places);
	for (size_t i = 0; i < MIN(places.len, MAX_STORED_PLACES); i++)
		write_place(writer, profile, places.items[i]);
	vec_free(&places);
}

/* A host has a few hundred processes at most; past that, a record finds no profile but a new one.
 */
static struct profile *profile_of(struct run *run, uint64_t parent)
{
	enum { MAX_SEARCHED = 1024 };
	profile_list *all = &run->reading.profiles;

	for (size_t i = all->len; i-- && all->len - i <= MAX_SEARCHED;) {
		if (all->items[i].parent == parent)
			return &all->items[i];
	}
	*vec_push(all) = (struct profile){ .parent = parent };
	return &all->items[all->len - 1];
}

void read_profile(struct shard *shard, struct fields *fields)
{
	struct profile read = {
		.parent = field_number(fields, "of", 0, INT64_MAX),
		.allowed_cpus = field_optional(fields, "cpus", INT_MAX, 0),
		.samples = field_number(fields, "samples", 0, MAX_TOTAL),
		.sampled_ns = field_number(fields, "time", 0, MAX_TOTAL),
		.runnable_ns = field_optional(fields, "runnable", MAX_TOTAL, 0),
	};

	summary_get_numbers(fields, "activities", read.activity_ns, ACTIVITY_COUNT);

	struct run *run = summary_claim(shard, fields);
	struct profile *profile = run ? profile_of(run, read.parent) : NULL;
	if (profile) {
		read.places = profile->places;
		*profile = read;
	}
}

void read_place(struct shard *shard, struct fields *fields)
{
	uint64_t parent = field_number(fields, "of", 0, INT64_MAX);
	int activity = number_named(field_text(fields, "activity"), activity_name, ACTIVITY_COUNT);
	struct profile_place place = {
		.key = field_hash(fields, "key"),
		.activity = activity,
		.gpu_wait = !field_get(fields, "gpu_wait")   ? GPU_WAIT_UNKNOWN
			    : field_flag(fields, "gpu_wait") ? GPU_WAIT_YES
							     : GPU_WAIT_NO,
		.in_loader = field_flag(fields, "loader"),
		.thread = { field_optional(fields, "tid", INT_MAX, 0),
			    .running = activity <= ACTIVITY_COLLECTING },
		.ns = field_number(fields, "time", 0, MAX_TOTAL),
		.longest_ns = field_optional(fields, "longest", MAX_TOTAL, 0),
	};
	const struct json_value *rows = field_get(fields, "frames");
	frame_list frames = { 0 };

	if (activity == NOT_KNOWN)
		field_refuse(fields, FIELD_TOO_NEW);
	field_require(fields, value_items(rows, NULL, 0) <= MAX_STORED_PLACE_FRAMES);
	if (!fields->problem)
		get_stored_frames(fields, rows, &frames);

	struct run *run = summary_claim(shard, fields);
	struct profile *profile = run ? profile_of(run, parent) : NULL;
	if (!profile || profile->places.len >= 4 * (size_t)MAX_STORED_PLACES) {
		frames_free(&frames);
		return;
	}
	place.thread.system_call = field_pooled(&shard->pool, fields, "call");
	place.thread.object = field_pooled(&shard->pool, fields, "object");
	/* The ranks of a job are mostly in the same few places. */
	if (frames.len) {
		struct call_stack **stack =
			frames.items->module ? &place.thread.native : &place.thread.python;

		*stack = stack_table_share(&shard->stacks, call_stack_new(&frames, false));
	}
	frames_free(&frames);
	vec_reserve(&profile->places, profile->places.len + 1);
	*vec_push(&profile->places) = place;
	shard->row_count++;
}

/* ---- Settings ---- */

static const char *job_of_pid(const struct reading *reading, pid_t pid)
{
	vec_for_each (row, &reading->rows) {
		if (row->type == &library_rows && row->who.pid == pid)
			return job_name(&row->job);
	}
	return "";
}

static void write_all_settings(struct summary_writer *writer)
{
	struct hashmap written = { 0 };

	vec_for_each (each, &writer->reading->settings) {
		uint64_t key =
			scramble_text(each->settings->id, job_of_pid(writer->reading, each->pid));
		enum setting next = hashmap_add(&written, KEY(key)) ? 0 : SETTING_COUNT;

		for (int part = 0; next < SETTING_COUNT; part++) {
			struct json *record = summary_add_record(writer, "environment");

			json_put_int(record, "pid", each->pid);
			settings_put_part(record, each->settings, part, &next);
		}
	}
	hashmap_free(&written, NULL);
}

void read_environment(struct shard *shard, struct fields *fields)
{
	pid_t pid = field_number(fields, "pid", 0, INT_MAX);
	bool is_first = !field_number(fields, "part", 0, INT_MAX);
	struct settings *settings = settings_from_fields(shard, fields);
	struct run *run = summary_claim(shard, fields);

	if (run && settings && is_first)
		*vec_push(&run->reading.settings) =
			(struct traced_settings){ pid, settings_share(settings) };
}

void write_performance(struct summary_writer *writer)
{
	write_links(writer);
	vec_for_each (series, &writer->reading->steps) {
		if (series->is_typical)
			write_steps(writer, series);
	}
	vec_for_each (profile, &writer->reading->profiles)
		write_profile(writer, profile);
	write_all_settings(writer);
}
