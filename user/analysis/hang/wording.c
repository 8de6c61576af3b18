#include "analysis/hang/links.h"
#include "analysis/hang/rules.h"
#include "base/text.h"
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static char *format_text(const char *format, va_list args)
{
	char text[4 * sizeof(struct phrase)];

	vsnprintf(text, sizeof(text), format, args);
	return text_clean(text);
}

static void note_shrinking(struct verdict *verdict)
{
	bool has_shrunk = false;

	for (size_t i = 0; verdict->job && i < verdict->job->gpus.len; i++)
		has_shrunk |= verdict->job->gpus.items[i]->process->has_shrunk;
	if (has_shrunk)
		add_evidence(verdict,
			     "a communicator that the job has aborted and shrunk is left out");
}

void conclude(struct verdict *verdict, enum finding_kind kind, const char *advice,
	      const char *format, ...)
{
	va_list args;

	note_shrinking(verdict);
	verdict->finding.kind = kind;
	verdict->finding.advice = advice ? xstrdup(advice) : NULL;
	va_start(args, format);
	verdict->finding.summary = format_text(format, args);
	va_end(args);
}

void add_evidence(struct verdict *verdict, const char *format, ...)
{
	va_list args;

	if (verdict->finding.hang.lines.len == MAX_EVIDENCE)
		return;
	va_start(args, format);
	*vec_push(&verdict->finding.hang.lines) = format_text(format, args);
	va_end(args);
}

static const struct port_state *first_down_port(const struct process_state *process)
{
	vec_for_each (port, &process->ports) {
		if (port_is_down(port))
			return port;
	}
	return NULL;
}

struct rank_id member_id(const struct verdict *verdict, const struct member *member)
{
	const struct member *largest = member->gpu->members[0];

	return (struct rank_id){
		.host = process_host(member->process),
		.pid = member->process->state.pid,
		.gpu = member->state->gpu,
		.rank = member->state->key.size ? member->rank : NOT_KNOWN,
		.job_rank =
			largest->comm == verdict->job->comms.items[0] && largest->state->key.size
				? largest->rank
				: NOT_KNOWN,
		.global_rank = NOT_KNOWN,
		.comm = member->hash,
		.hardware = process_gpu(&member->process->state, member->state->gpu),
		.port = first_down_port(&member->process->state),
	};
}

struct rank_id gpu_id(const struct verdict *verdict, const struct gpu *gpu)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->comm == verdict->comm)
			return member_id(verdict, gpu->members[i]);
	}
	return member_id(verdict, gpu->members[0]);
}

void list_rank(struct rank_list *list, struct rank_id who)
{
	if (list->count++ < MAX_LISTED)
		*vec_push(&list->listed) = who;
}

void name_gpu(const struct verdict *verdict, struct rank_list *list, struct gpu *gpu)
{
	if (!gpu->named)
		list_rank(list, gpu_id(verdict, gpu));
	gpu->named = true;
}

struct phrase operation_phrase(const struct end *end)
{
	const struct nccl_op *op = end->op;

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
		return phrase("%s waits in %s %s rank %d, on channel %d at step %u of %u", who.text,
			      operation_phrase(end).text,
			      end->op->send ? "to send to" : "for data from", end->op->peer,
			      end->op->channel, end->op->done, end->op->steps);
	if (edge->reason == WAIT_BEHIND)
		return phrase("%s has launched %" PRIu64 " collective%s", who.text,
			      waiter->launches, plural(waiter->launches));
	if (edge->reason != WAIT_CONNECT)
		return phrase("%s waits in a collective with the other ranks of its node",
			      who.text);
	return phrase("%s is blocked while %s", who.text,
		      waiter->state->phase == PHASE_INITIALIZING ? "initialising it"
								 : "connecting to its peers");
}
