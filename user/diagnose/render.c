/* A verdict as text and as JSON. */
#include "base/text.h"
#include "diagnose/rules.h"
#include <inttypes.h>

enum { LINES_SHOWN = 8 };

const char *verdict_name(enum verdict_kind kind)
{
	static const char *const names[VERDICT_COUNT] = {
		[VERDICT_STOPPED] = "stopped",
		[VERDICT_MISSING] = "missing",
		[VERDICT_PROXY_ERROR] = "proxy-error",
		[VERDICT_MISMATCH] = "mismatch",
		[VERDICT_NETWORK_STALLED] = "network-stalled",
		[VERDICT_NOT_LAUNCHED] = "not-launched",
		[VERDICT_GPU_STALLED] = "gpu-stalled",
		[VERDICT_DEADLOCK] = "deadlock",
		[VERDICT_INCONCLUSIVE] = "inconclusive",
		[VERDICT_HEALTHY] = "healthy",
	};

	return names[kind];
}

static const char *job_name_of(const struct verdict *verdict)
{
	return verdict->job->gpus.items[0]->process->job;
}

/* The heading goes on the first line of a list only. */
static void print_line(FILE *stream, const char *heading, size_t index, const char *text)
{
	fprintf(stream, "  %-12s%s\n", index ? "" : heading, text);
}

static void print_rest(FILE *stream, size_t count)
{
	if (count > LINES_SHOWN)
		print_line(stream, "", 0,
			   phrase("and %zu more; -j lists them", count - LINES_SHOWN).text);
}

static void print_parties(FILE *stream, const char *heading, const struct verdict *verdict,
			  const struct party_list *parties)
{
	for (size_t i = 0; i < MIN(parties->listed.len, LINES_SHOWN); i++) {
		const struct party *party = &parties->listed.items[i];
		struct phrase text = party_phrase(party);

		if (party->comm && party->comm != verdict->comm)
			text = phrase("%s of communicator %08" PRIx64, text.text,
				      party->comm->hash >> 32);
		print_line(stream, heading, i, text.text);
	}
	print_rest(stream, parties->count);
}

static void print_victims(FILE *stream, const struct verdict *verdict)
{
	for (size_t i = 0; i < MIN(verdict->victims.len, LINES_SHOWN); i++) {
		const struct victims *victims = &verdict->victims.items[i];
		char *text =
			xasprintf("rank%s %s of communicator %08" PRIx64, plural(victims->count),
				  victims->ranks, victims->comm->hash >> 32);

		print_line(stream, "Waiting", i, text);
		free(text);
	}
	print_rest(stream, verdict->victims.len);
}

void verdict_print(FILE *stream, const struct verdict *verdict)
{
	fprintf(stream, "%s: %s\n\n", verdict_name(verdict->kind), verdict->summary);
	if (verdict->job) {
		const char *job = job_name_of(verdict);
		size_t gpus = verdict->job->gpus.len, comms = verdict->job->comms.len;

		print_line(
			stream, "Job", 0,
			phrase("%s%s%zu rank%s seen in %zu communicator%s; ranks are those of %08" PRIx64
			       ", which has %d",
			       job ?: "", job ? ": " : "", gpus, plural(gpus), comms, plural(comms),
			       verdict->comm->hash >> 32, verdict->comm->size)
				.text);
	}
	print_parties(stream, "Culprit", verdict, &verdict->culprits);
	print_parties(stream, "Candidates", verdict, &verdict->candidates);
	for (size_t i = 0; i < verdict->evidence.len; i++)
		print_line(stream, verdict->fault ? "Evidence" : "Note", i,
			   verdict->evidence.items[i]);
	print_victims(stream, verdict);
	if (verdict->still_ns)
		print_line(
			stream, "Watched", 0,
			phrase("no progress for %s%s", text_duration(verdict->still_ns).text,
			       verdict->fault
				       ? "; a checkpoint or a compilation that takes longer can look the same"
				       : "")
				.text);
	if (verdict->advice)
		print_line(stream, "Next", 0, verdict->advice);
}

static void put_known(json_t *object, const char *key, int value)
{
	if (value != NOT_KNOWN)
		json_put_int(object, key, value);
	else
		json_object_set_new(object, key, json_null());
}

static json_t *party_json(const struct party *party)
{
	json_t *object = json_object();

	put_known(object, "rank", party->rank);
	json_put_text(object, "host", party->host);
	put_known(object, "pid", party->pid);
	put_known(object, "gpu", party->gpu);
	if (party->comm)
		json_put_hash(object, "comm", party->comm->hash);
	if (party->job_rank != NOT_KNOWN)
		json_put_int(object, "job_rank", party->job_rank);
	if (party->ip)
		json_put_text(object, "ip", party->ip);
	if (party->rank == NOT_KNOWN || party->pid == NOT_KNOWN)
		json_put_text(object, "reason",
			      party->pid != NOT_KNOWN ? "the process has no rank yet"
			      : party->rank != NOT_KNOWN
				      ? "no snapshot has this rank"
				      : "the evidence singles out only the host");
	return object;
}

static json_t *put_array(json_t *record, const char *key)
{
	json_t *array = json_array();

	json_object_set_new(record, key, array);
	return array;
}

static void put_parties(json_t *record, const char *key, const char *count_key,
			const struct party_list *parties)
{
	json_t *array = put_array(record, key);

	vec_for_each (party, &parties->listed)
		json_array_append_new(array, party_json(party));
	json_put_int(record, count_key, parties->count);
}

static json_t *link_json(const struct verdict *verdict, const struct stalled_link *link)
{
	struct party from = member_party(verdict, link->send->member);
	struct party to = member_party(verdict, link->send->other->member);
	json_t *object = json_pack("{soso}", "from", party_json(&from), "to", party_json(&to));
	json_t *channels = put_array(object, "channels");

	for (int channel = 0; channel < MAX_CHANNELS; channel++) {
		if (link->channels >> channel & 1)
			json_array_append_new(channels, json_integer(channel));
	}
	return object;
}

json_t *verdict_json(const struct verdict *verdict)
{
	json_t *record = json_record("verdict"), *array;

	json_put_text(record, "verdict", verdict_name(verdict->kind));
	if (verdict->job)
		json_put_hash(record, "comm", verdict->comm->hash);
	put_parties(record, "culprits", "culprit_count", &verdict->culprits);
	put_parties(record, "candidates", "candidate_count", &verdict->candidates);
	json_put_bool(record, "fault", verdict->fault);
	json_put_text(record, "summary", verdict->summary);
	if (verdict->job) {
		json_put_hash(record, "job_comm", verdict->job->comms.items[0]->hash);
		json_put_int(record, "ranks_seen", verdict->job->gpus.len);
		if (job_name_of(verdict))
			json_put_text(record, "job", job_name_of(verdict));
	}
	array = put_array(record, "links");
	for (size_t i = 0; i < MIN(verdict->links.len, MAX_LISTED); i++)
		json_array_append_new(array, link_json(verdict, &verdict->links.items[i]));
	array = put_array(record, "victims");
	vec_for_each (victims, &verdict->victims) {
		json_t *object = json_object();

		json_put_hash(object, "comm", victims->comm->hash);
		json_put_text(object, "ranks", victims->ranks);
		json_put_int(object, "count", victims->count);
		json_array_append_new(array, object);
	}
	array = put_array(record, "evidence");
	vec_for_each (line, &verdict->evidence)
		json_array_append_new(array, json_string(*line));
	if (verdict->still_ns)
		json_put_int(record, "no_progress", verdict->still_ns);
	if (verdict->advice)
		json_put_text(record, "advice", verdict->advice);
	return record;
}
