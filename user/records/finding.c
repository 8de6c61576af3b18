/* A finding as a "verdict" record, and back. */
#include "model/nccl.h"
#include "model/whereabouts.h"
#include "records/parts.h"
#include <limits.h>
#include <math.h>

static void put_thread(struct json *record, const struct thread_stack *thread)
{
	const struct call_stack *stack = thread_call_stack(thread);

	if (!stack)
		return;
	call_stack_put_json(record, "stack", stack);
	if (thread->native && thread->native != stack)
		call_stack_put_json(record, "native_stack", thread->native);
	json_put_int(record, "tid", thread->tid);
	if (thread->system_call)
		json_put_text(record, "system_call", thread->system_call);
	if (thread->object)
		json_put_text(record, "blocked_on", thread->object);
}

/* The shortest form has only the four members that every rank has. */
static void put_rank(struct json *record, const char *key, const struct rank_id *who, bool in_full)
{
	json_begin_object(record, key);
	json_put_known(record, "rank", who->rank);
	json_put_text(record, "host", who->host);
	json_put_known(record, "pid", who->pid ?: NOT_KNOWN);
	json_put_known(record, "gpu", who->gpu);
	if (in_full && who->comm)
		json_put_hash(record, "comm", who->comm);
	if (in_full && who->job_rank != NOT_KNOWN)
		json_put_int(record, "job_rank", who->job_rank);
	if (who->global_rank != NOT_KNOWN) {
		json_put_int(record, "global_rank", who->global_rank);
		json_put_text(record, "rank_source", rank_source_names[who->rank_source]);
	}
	if (in_full && who->group)
		json_put_text(record, "group", who->group);
	if (who->ip)
		json_put_text(record, "ip", who->ip);
	put_thread(record, who->thread);
	if (in_full && who->history)
		history_put_json(record, who->history);
	if (in_full && who->hardware)
		gpu_put_json(record, who->hardware);
	if (in_full && who->port) {
		json_begin_object(record, "port");
		json_put_text(record, "name", port_phrase(who->port).text);
		port_put_json(record, who->port);
		json_end(record);
	}
	if (in_full && (who->rank == NOT_KNOWN || !who->pid))
		json_put_text(record, "reason",
			      who->pid		       ? "the process has no rank yet"
			      : who->rank != NOT_KNOWN ? "no snapshot has this rank"
						       : "the evidence singles out only the host");
	json_end(record);
}

static void put_ranks(struct json *record, const char *key, const struct finding *finding,
		      const struct rank_list *ranks, struct brevity brevity)
{
	json_begin_array(record, key);
	for (size_t i = 0; i < MIN(ranks->listed.len, brevity.culprits); i++) {
		struct rank_id copy = ranks->listed.items[i], *who = &copy;
		const struct call_stack *whole = thread_call_stack(who->thread);
		struct call_stack inner = { 0 };
		struct thread_stack thread = { .python = &inner };
		bool adds_nothing = !finding_is_of_hang(finding) && who->comm == finding->comm &&
				    who->job_rank == who->rank && who->global_rank == NOT_KNOWN &&
				    !who->group;

		if (whole && whole->frames.len > brevity.frames) {
			inner.frames.items = whole->frames.items;
			inner.frames.len = brevity.frames;
			thread.tid = who->thread->tid;
			who->thread = &thread;
		}
		put_rank(record, NULL, who, brevity.keeps == KEEPS_ALL && !adds_nothing);
	}
	json_end(record);
}

static void put_link(struct json *record, const struct stalled_link *link)
{
	json_begin_object(record, NULL);
	put_rank(record, "from", &link->from, true);
	put_rank(record, "to", &link->to, true);
	if (link->via.pid)
		put_rank(record, "via", &link->via, true);
	json_begin_array(record, "channels");
	for (int channel = 0; channel < MAX_CHANNELS; channel++) {
		if (link->channels >> channel & 1)
			json_put_int(record, NULL, channel);
	}
	json_end(record);
	json_end(record);
}

static void put_place(struct json *record, const struct waiting_place *place)
{
	const struct torch_work *work = place->work;

	json_begin_object(record, NULL);
	json_put_text(record, "ranks", place->ranks);
	json_put_int(record, "count", place->count);
	if (work) {
		json_put_text(record, "group", place->group->name);
		json_put_text(record, "call", work->name);
		json_put_int(record, "number", work->number & INT64_MAX);
		json_put_text(record, "shape", work->shape);
		json_put_text(record, "state", work_state_names[work->state]);
		call_stack_put_json(record, "call_site", work->site);
	}
	put_thread(record, place->thread);
	json_end(record);
}

static void put_scene(struct json *record, const struct hang_evidence *hang)
{
	if (hang->waiting_ranks.count)
		json_put_text(record, "waiting_ranks", hang->waiting_ranks.ranks);
	json_begin_array(record, "waiting_in");
	for (size_t i = 0; i < MIN(hang->places.len, MAX_LISTED); i++)
		put_place(record, &hang->places.items[i]);
	json_end(record);
	if (hang->stuck_ns)
		json_put_int(record, "stuck_for", hang->stuck_ns);
	if (hang->has_timeout)
		json_put_int(record, "timeout_in", hang->time_left_ns);
}

static void put_incident(struct json *record, const struct incident_evidence *incident)
{
	static const char *const outcomes[] = { "", "open", "resumed", "ended" };

	if (!incident->outcome)
		return;
	json_begin_object(record, "incident");
	json_put_text(record, "outcome", outcomes[incident->outcome]);
	json_put_int(record, "until", incident->until_ns);
	json_put_int(record, "hosts", incident->hosts);
	if (incident->first_end.history)
		put_rank(record, "first_end", &incident->first_end, true);
	json_end(record);
}

static void put_hang(struct json *record, const struct hang_evidence *hang)
{
	if (hang->comms_seen)
		json_put_hash(record, "job_comm", hang->job_comm);
	if (hang->ranks_seen) {
		json_put_int(record, "ranks_seen", hang->ranks_seen);
		job_put_json(record, hang->job);
	}
	json_begin_array(record, "links");
	vec_for_each (link, &hang->links)
		put_link(record, link);
	json_end(record);
	json_begin_array(record, "victims");
	vec_for_each (victims, &hang->victims) {
		json_begin_object(record, NULL);
		json_put_hash(record, "comm", victims->comm);
		json_put_text(record, "ranks", victims->ranks);
		json_put_int(record, "count", victims->count);
		json_end(record);
	}
	json_end(record);
	json_begin_array(record, "evidence");
	vec_for_each (line, &hang->lines)
		json_put_text(record, NULL, *line);
	json_end(record);
	if (hang->still_ns)
		json_put_int(record, "no_progress", hang->still_ns);
	put_scene(record, hang);
	job_setup_put_json(record, &hang->setup);
	put_incident(record, &hang->incident);
}

static void put_mismatch(struct json *record, const struct mismatch *mismatch)
{
	json_put_text(record, "op", nccl_function_name(mismatch->function));
	json_put_int(record, "sequence", mismatch->sequence);
	json_put_int(record, "calls", mismatch->calls);
	json_begin_array(record, "variants");
	for (size_t i = 0; i < ARRAY_LEN(mismatch->variants); i++) {
		const struct variant *variant = &mismatch->variants[i];

		json_begin_object(record, NULL);
		json_put_int(record, "rank", variant->first.rank);
		json_put_int(record, "ranks", variant->ranks);
		json_put_int(record, "count", variant->count);
		json_put_text(record, "datatype", nccl_type_name(variant->type));
		json_end(record);
	}
	json_end(record);
}

/* Samples tell no more digits than these, and a line has little room. */
static double rounded(double value)
{
	return round(value * 1000) / 1000;
}

static void put_straggler(struct json *record, const struct straggler_evidence *straggler)
{
	json_put_bool(record, "rotating", straggler->rotating);
	json_put_known(record, "late", straggler->late ? (int64_t)straggler->late : NOT_KNOWN);
	json_put_int(record, "collectives", straggler->collectives);
	json_put_int(record, "delay", straggler->delay_ns);
	json_put_real(record, "share", straggler->share);
	if (straggler->longest_ns)
		json_put_int(record, "longest", straggler->longest_ns);
	if (straggler->cause)
		json_put_text(record, "cause", straggler->cause == LATE_CPU ? "cpu" : "gpu");
	if (straggler->place)
		json_put_text(record, "activity", activity_names[straggler->place->activity]);
}

static void put_slow_link(struct json *record, const struct slow_link_evidence *link)
{
	json_put_known(record, "from", link->from.rank);
	json_put_known(record, "to", link->to.rank);
	if (link->via.pid)
		json_put_int(record, "via_pid", link->via.pid);
	json_begin_array(record, "adapters");
	json_put_text(record, NULL, link->sender->adapter);
	json_put_text(record, NULL, link->receiver ? link->receiver->adapter : NULL);
	json_end(record);
	json_put_known(record, "rate",
		       link->rate ? (int64_t)MIN(link->rate, MAX_TOTAL) : NOT_KNOWN);
	json_put_known(record, "peers_rate",
		       link->rate ? (int64_t)MIN(link->peers_rate, MAX_TOTAL) : NOT_KNOWN);
	json_put_real(record, "slowness", rounded(link->slowness));
	json_put_real(record, "share", rounded(link->share));
	json_put_int(record, "links", link->links);
}

static void put_starvation(struct json *record, const struct starvation_evidence *starvation)
{
	json_put_int(record, "thread", starvation->thread);
	json_put_int(record, "time", starvation->time_ns);
	json_put_int(record, "runnable", starvation->runnable_ns);
	json_put_int(record, "throttled", starvation->throttled_ns);
	json_put_int(record, "allowed_cpus", starvation->allowed_cpus);
	json_put_text(record, "cause", starvation->by_quota ? "quota" : "contention");
	if (!starvation->preemptor.share)
		return;
	json_begin_object(record, "rival");
	json_put_real(record, "share", starvation->preemptor.share);
	json_put_text(record, "name", starvation->preemptor.name);
	json_put_known(record, "pid", starvation->preemptor.pid ?: NOT_KNOWN);
	json_end(record);
}

static void put_hosts(struct json *record, const struct finding *finding)
{
	host_list hosts = finding_hosts(finding);

	json_begin_array(record, "hosts");
	vec_for_each (host, &hosts)
		json_put_text(record, NULL, *host);
	json_end(record);
	vec_free(&hosts);
}

static void put_action(struct json *record, const struct finding *finding, uint64_t wall_ns)
{
	json_put_known(record, "time", wall_ns ? (int64_t)wall_ns : NOT_KNOWN);
	json_put_text(record, "action", action_name(finding_action(finding)));
	put_hosts(record, finding);
}

void finding_put_culprits(struct json *record, const struct finding *finding)
{
	put_ranks(record, "culprits", finding, &finding->culprits,
		  (struct brevity){ SIZE_MAX, SIZE_MAX, KEEPS_ALL });
	put_hosts(record, finding);
}

static void put_figures(struct json *record, const struct finding *finding)
{
	json_begin_object(record, "figures");
	if (finding->kind == FINDING_CALL_MISMATCH)
		put_mismatch(record, &finding->mismatch);
	else if (finding->kind == FINDING_SLOW_LINK)
		put_slow_link(record, &finding->slow_link);
	else if (finding->kind == FINDING_PROXY_STARVED)
		put_starvation(record, &finding->starvation);
	else
		put_straggler(record, &finding->straggler);
	json_end(record);
}

void finding_put_briefly(struct json *record, const struct finding *finding, uint64_t wall_ns,
			 struct brevity brevity)
{
	json_put_text(record, "verdict", finding_name(finding->kind));
	json_put_bool(record, "fault", finding->fault);
	if (finding->comm || (finding_is_of_hang(finding) && finding->hang.comms_seen))
		json_put_hash(record, "comm", finding->comm);
	put_ranks(record, "culprits", finding, &finding->culprits, brevity);
	if (brevity.keeps == KEEPS_ALL || brevity.culprits < finding->culprits.count)
		json_put_int(record, "culprit_count", finding->culprits.count);
	if (brevity.keeps == KEEPS_ALL) {
		brevity.culprits = SIZE_MAX;
		put_ranks(record, "candidates", finding, &finding->candidates, brevity);
		json_put_int(record, "candidate_count", finding->candidates.count);
	}
	json_put_text(record, "summary", finding->summary);
	/* Release 0.1.0 gave advice in every finding of its kinds. */
	if (finding->advice &&
	    (brevity.keeps <= KEEPS_ADVICE || finding->kind != FINDING_SLOW_LINK))
		json_put_text(record, "advice", finding->advice);
	if (finding_is_of_hang(finding))
		put_hang(record, &finding->hang);
	else
		put_figures(record, finding);
	if (brevity.keeps <= KEEPS_ACTION)
		put_action(record, finding, wall_ns);
}

bool brevity_increase(struct brevity *brevity)
{
	if (brevity->frames > 1)
		brevity->frames--;
	else if (brevity->keeps < KEEPS_LEAST)
		brevity->keeps++;
	else if (brevity->frames)
		brevity->frames = 0;
	else if (brevity->culprits > 1)
		brevity->culprits = MIN(brevity->culprits - 1, MAX_RECORD_BYTES / 32);
	else
		return false;
	return true;
}

void finding_put_json(struct json *record, const struct finding *finding, uint64_t wall_ns)
{
	finding_put_briefly(record, finding, wall_ns,
			    (struct brevity){ SIZE_MAX, SIZE_MAX, KEEPS_ALL });
}

/* ---- Reading ---- */

static void get_mismatch(struct fields *figures, struct mismatch *mismatch)
{
	const struct json_value *variants[ARRAY_LEN(mismatch->variants)] = { 0 };

	mismatch->function =
		number_named(field_text(figures, "op"), nccl_function_name, FUNC_COLLECTIVE_COUNT);
	mismatch->sequence = field_optional(figures, "sequence", INT64_MAX, 0);
	mismatch->calls = field_optional(figures, "calls", INT64_MAX, 0);
	value_items(field_get(figures, "variants"), variants, ARRAY_LEN(variants));
	for (size_t i = 0; i < ARRAY_LEN(variants); i++) {
		struct fields each = { variants[i], .problem = figures->problem };
		struct variant *variant = &mismatch->variants[i];

		variant->first = rank_id_of(NULL, 0);
		variant->first.rank = field_number(&each, "rank", NOT_KNOWN, INT_MAX);
		variant->ranks = field_number(&each, "ranks", 0, MAX_RANKS);
		variant->count = field_number(&each, "count", INT64_MIN, INT64_MAX);
		variant->type =
			number_named(field_text(&each, "datatype"), nccl_type_name, UNKNOWN_NUMBER);
		figures->problem = each.problem;
	}
}

static void get_straggler(struct fields *figures, struct straggler_evidence *straggler)
{
	straggler->rotating = field_flag(figures, "rotating");
	straggler->late = field_optional(figures, "late", INT64_MAX, 0);
	straggler->collectives = field_optional(figures, "collectives", INT64_MAX, 0);
	straggler->delay_ns = field_optional(figures, "delay", INT64_MAX, 0);
	straggler->share = field_real(figures, "share", 0);
	straggler->longest_ns = field_optional(figures, "longest", INT64_MAX, 0);
	if (field_get(figures, "cause"))
		straggler->cause =
			strcmp(field_text(figures, "cause"), "gpu") ? LATE_CPU : LATE_GPU;
}

static void get_starvation(struct fields *figures, struct starvation_evidence *starvation)
{
	struct fields who = { .record = field_get(figures, "rival") };
	struct preemptor *preemptor = &starvation->preemptor;

	starvation->by_quota = !strcmp(field_text(figures, "cause"), "quota");
	starvation->thread = field_optional(figures, "thread", INT_MAX, 0);
	starvation->time_ns = field_optional(figures, "time", INT64_MAX, 0);
	starvation->runnable_ns = field_optional(figures, "runnable", INT64_MAX, 0);
	starvation->throttled_ns = field_optional(figures, "throttled", INT64_MAX, 0);
	starvation->allowed_cpus = field_optional(figures, "allowed_cpus", INT_MAX, 0);
	preemptor->share = field_real(&who, "share", 0);
	preemptor->pid = field_optional(&who, "pid", INT_MAX, 0);
	text_clean_into(preemptor->name, sizeof(preemptor->name), field_text(&who, "name"));
	field_require(figures, !who.problem);
}

void finding_from_fields(struct fields *fields, struct finding *finding)
{
	const struct json_value *culprits = field_get(fields, "culprits");
	const char *name = field_text(fields, "verdict");

	*finding = (struct finding){ .kind = FINDING_CALL_MISMATCH,
				     .fault = field_flag(fields, "fault"),
				     .comm = field_get(fields, "comm") ? field_hash(fields, "comm")
								       : 0,
				     .summary = field_copy(fields, "summary"),
				     .advice = field_copy(fields, "advice") };
	while (finding->kind + 1 < FINDING_KIND_COUNT &&
	       strcmp(name, finding_name(finding->kind)) != 0)
		finding->kind++;
	if (strcmp(name, finding_name(finding->kind)) != 0)
		field_refuse(fields, *name ? FIELD_TOO_NEW : FIELD_MALFORMED);
	value_for_each (each, culprits) {
		struct fields culprit = { each, .problem = fields->problem };
		struct rank_id who = rank_id_of(NULL, field_optional(&culprit, "pid", INT_MAX, 0));

		who.comm = finding->comm;
		who.rank = field_optional(&culprit, "rank", MAX_RANKS, NOT_KNOWN);
		who.gpu = field_optional(&culprit, "gpu", INT_MAX, NOT_KNOWN);
		rank_list_add(&finding->culprits, who);
		fields->problem = culprit.problem;
	}
	finding->culprits.count =
		MAX(finding->culprits.count,
		    (size_t)field_optional(fields, "culprit_count", MAX_RANKS, 0));

	struct fields figures = { field_get(fields, "figures"), .problem = fields->problem };
	if (finding->kind == FINDING_CALL_MISMATCH)
		get_mismatch(&figures, &finding->mismatch);
	else if (finding->kind == FINDING_STRAGGLER)
		get_straggler(&figures, &finding->straggler);
	else if (finding->kind == FINDING_PROXY_STARVED) /* `report` finds the other kinds anew */
		get_starvation(&figures, &finding->starvation);
	fields->problem = figures.problem;
	field_require(fields, finding->summary && *finding->summary &&
				      json_is(culprits, VALUE_ARRAY) &&
				      json_is(figures.record, VALUE_OBJECT));
}
