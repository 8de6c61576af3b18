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

static void set_conclusion(struct verdict *verdict, enum finding_kind kind, const char *advice,
			   char *summary)
{
	note_shrinking(verdict);
	verdict->finding.kind = kind;
	verdict->finding.advice = advice ? xstrdup(advice) : NULL;
	verdict->finding.summary = summary;
}

void conclude(struct verdict *verdict, enum finding_kind kind, const char *advice,
	      const char *format, ...)
{
	va_list args;

	va_start(args, format);
	set_conclusion(verdict, kind, advice, format_text(format, args));
	va_end(args);
}

void conclude_cpu_late(struct verdict *verdict, enum finding_kind kind, const char *format, ...)
{
	va_list args;

	verdict->blames_cpu = true;
	va_start(args, format);
	set_conclusion(verdict, kind, CPU_ADVICE, format_text(format, args));
	va_end(args);
}

void conclude_not_launched(struct verdict *verdict, struct phrase who)
{
	size_t waiting = 0;

	vec_for_each (gpu, &verdict->job->gpus)
		waiting += (*gpu)->waiting && !(*gpu)->named;
	vec_for_each (trainer, &verdict->job->trainers)
		waiting += !(*trainer)->gpu && (*trainer)->waiting && !(*trainer)->named;
	conclude_cpu_late(
		verdict, FINDING_NOT_LAUNCHED, "%s never made the call that %s in", who.text,
		waiting > 1 ? text_label("%s other ranks wait", text_grouped(waiting, 0).text).text
		: waiting   ? "another rank waits"
			    : "the others wait");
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

struct phrase operation_phrase(const struct end *end)
{
	const struct nccl_op *op = end->op;

	if (op->p2p)
		return phrase("%s", op->send ? "Send" : "Recv");
	return phrase("%s (%s, %s)", nccl_function_name(op->function),
		      nccl_algorithm_name(op->algorithm), nccl_protocol_name(op->protocol));
}

struct phrase channels_phrase(channel_set channels)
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
	struct phrase comm = comm_phrase(waiter->comm);
	struct phrase who = waiter->gpu->trainer ? phrase("in %s, rank %d", comm.text,
							  waiter->gpu->trainer->rank)
						 : phrase("rank %d of %s", waiter->rank, comm.text);

	if (end)
		return phrase("%s waits in %s %s %s, on channel %d at step %u of %u", who.text,
			      operation_phrase(end).text,
			      end->op->send ? "to send to" : "for data from",
			      comm_rank_phrase(waiter->comm, end->op->peer).text, end->op->channel,
			      end->op->done, end->op->steps);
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
