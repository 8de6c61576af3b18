#include "base/text.h"
#include "diagnose/links.h"
#include "diagnose/rules.h"
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

enum { MAX_EVIDENCE = 10, RANGES_IN_PHRASE = 8 };

struct phrase phrase(const char *format, ...)
{
	struct phrase raw, whole;
	va_list args;

	va_start(args, format);
	vsnprintf(raw.text, sizeof(raw.text), format, args);
	va_end(args);
	text_clean_into(whole.text, sizeof(whole.text), raw.text); /* a cut may split a character */
	return whole;
}

static char *format_text(const char *format, va_list args)
{
	char text[4 * sizeof(struct phrase)];

	vsnprintf(text, sizeof(text), format, args);
	return text_clean(text);
}

void conclude(struct verdict *verdict, enum verdict_kind kind, const char *advice,
	      const char *format, ...)
{
	va_list args;

	verdict->kind = kind;
	verdict->advice = advice;
	va_start(args, format);
	verdict->summary = format_text(format, args);
	va_end(args);
}

void add_evidence(struct verdict *verdict, const char *format, ...)
{
	va_list args;

	if (verdict->evidence.len == MAX_EVIDENCE)
		return;
	va_start(args, format);
	*vec_push(&verdict->evidence) = format_text(format, args);
	va_end(args);
}

struct party host_party(const char *host)
{
	return (struct party){ host, NULL, NOT_KNOWN, NOT_KNOWN, NOT_KNOWN, NOT_KNOWN, NULL };
}

struct party member_party(const struct verdict *verdict, const struct member *member)
{
	const struct member *largest = member->gpu->members[0];

	return (struct party){
		.host = process_host(member->process),
		.pid = member->process->pid,
		.gpu = member->gpu_index,
		.rank = member->size ? member->rank : NOT_KNOWN,
		.job_rank = largest->comm == verdict->job->comms.items[0] && largest->size
				    ? largest->rank
				    : NOT_KNOWN,
		.comm = member->comm,
	};
}

struct party gpu_party(const struct verdict *verdict, const struct gpu *gpu)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->comm == verdict->comm)
			return member_party(verdict, gpu->members[i]);
	}
	return member_party(verdict, gpu->members[0]);
}

void list_party(struct party_list *list, struct party party)
{
	if (list->count++ < MAX_LISTED)
		*vec_push(&list->listed) = party;
}

void name_gpu(const struct verdict *verdict, struct party_list *list, struct gpu *gpu)
{
	if (!gpu->named)
		list_party(list, gpu_party(verdict, gpu));
	gpu->named = true;
}

struct phrase party_phrase(const struct party *party)
{
	struct phrase place = phrase("%s", party->host ?: party->ip ?: "host not known");

	if (party->pid != NOT_KNOWN)
		place = phrase("%s, pid %d", place.text, party->pid);
	if (party->gpu != NOT_KNOWN)
		place = phrase("%s, GPU %d", place.text, party->gpu);
	if (party->rank == NOT_KNOWN)
		return place;
	if (party->job_rank != NOT_KNOWN && party->job_rank != party->rank)
		place = phrase("%s, rank %d of the job", place.text, party->job_rank);
	return phrase("rank %d (%s)", party->rank, place.text);
}

struct phrase parties_phrase(const struct party_list *parties)
{
	const struct party *first = parties->listed.items;
	bool one_comm = true, in_job = true, one_host = true;
	int ranks[MAX_LISTED];
	size_t count = 0;

	if (parties->count == 1)
		return party_phrase(first);
	vec_for_each (party, &parties->listed) {
		one_comm &= party->rank != NOT_KNOWN && party->comm == first->comm;
		in_job &= party->job_rank != NOT_KNOWN;
		one_host &= party->host && first->host && !strcmp(party->host, first->host);
	}
	if (!first || parties->count > MAX_LISTED || (!one_comm && !in_job))
		return phrase("%zu ranks", parties->count);
	vec_for_each (party, &parties->listed)
		ranks[count++] = one_comm ? party->rank : party->job_rank;
	char *ranges = text_ranges(ranks, count, RANGES_IN_PHRASE);
	struct phrase result = phrase("ranks %s%s%s%s", ranges, one_comm ? "" : " of the job",
				      one_host ? " on " : "", one_host ? first->host : "");
	free(ranges);
	return result;
}

struct phrase operation_phrase(const struct end *end)
{
	const struct nccl_op *op = &end->op;

	if (op->p2p)
		return phrase("%s", op->send ? "Send" : "Recv");
	return phrase("%s (%s, %s)", nccl_function_name(op->function),
		      nccl_algorithm_name(op->algorithm), nccl_protocol_name(op->protocol));
}

struct phrase channels_phrase(uint64_t channels)
{
	int numbers[MAX_CHANNELS];
	size_t count = 0;

	for (int channel = 0; channel < MAX_CHANNELS; channel++) {
		if (channels >> channel & 1)
			numbers[count++] = channel;
	}
	char *ranges = text_ranges(numbers, count, MAX_CHANNELS);
	struct phrase result = phrase("channel%s %s", plural(count), ranges);
	free(ranges);
	return result;
}

struct phrase wait_phrase(const struct wait *edge)
{
	const struct end *end = edge->end;
	const struct member *waiter = end ? end->member : edge->waiter;
	struct phrase who =
		phrase("rank %d of communicator %08" PRIx64, waiter->rank, waiter->hash >> 32);

	if (end)
		return phrase("%s waits in %s %s rank %d, on channel %d at step %" PRIu64
			      " of %" PRIu64,
			      who.text, operation_phrase(end).text,
			      end->op.send ? "to send to" : "for data from", end->op.peer,
			      end->op.channel, end->op.done, end->op.steps);
	if (edge->reason == WAIT_BEHIND)
		return phrase("%s has launched %" PRIu64 " collective%s", who.text,
			      waiter->launches, plural(waiter->launches));
	if (edge->reason != WAIT_CONNECT)
		return phrase("%s waits in a collective with the other ranks of its node",
			      who.text);
	return phrase("%s is blocked while %s", who.text,
		      waiter->phase == PHASE_INITIALIZING ? "initialising it"
							  : "connecting to its peers");
}
