#include "model/history_text.h"
#include "model/nccl.h"
#include <inttypes.h>
#include <signal.h>

struct label signal_label(int number)
{
	const char *name = sigabbrev_np(number);

	return name ? text_label("SIG%s", name) : text_label("signal %d", number);
}

struct phrase signal_phrase(const struct sent_signal *signal)
{
	struct label name = signal_label(signal->number);

	if (!signal->time_ns)
		return phrase("%s", name.text);
	switch (signal->origin) {
	case SIGNAL_FROM_PROCESS:
		return phrase("%s from %s (%s)", name.text, signal->sender_name,
			      signal->sender ? text_label("pid %d", signal->sender).text
					     : "outside the tracer's PID namespace");
	case SIGNAL_FROM_MAIN_THREAD:
		return phrase("%s from its main thread", name.text);
	case SIGNAL_FROM_OWN_THREAD:
		return phrase("%s from its thread %s", name.text, signal->sender_name);
	default:
		return phrase("%s from the kernel", name.text);
	}
}

static struct phrase manner_of(const struct ending *end)
{
	const struct sent_signal *fatal = &end->fatal;

	if (!end->is_known)
		return phrase("ended in a way that was not seen");
	if (end->oom_killed)
		return phrase("was killed by the OOM killer");
	if (!fatal->number)
		return phrase("exited with status %d", end->status);
	if (fatal->origin == SIGNAL_FROM_KERNEL && fatal->time_ns && fatal->number != SIGKILL &&
	    fatal->number != end->request.number)
		return phrase("crashed with %s%s%s", signal_label(fatal->number).text,
			      *end->module ? " in " : "", end->module);
	return phrase("was killed by %s", signal_phrase(fatal).text);
}

struct phrase ending_phrase(const struct ending *end)
{
	struct phrase text = manner_of(end);

	if (end->request.number && end->request.number != end->fatal.number)
		text = phrase("%s after %s", text.text, signal_phrase(&end->request).text);
	if (end->oom_child && !end->oom_killed)
		text = phrase("%s after the OOM killer took its child, pid %d", text.text,
			      end->oom_child);
	return text;
}

struct phrase last_call_phrase(const struct last_call *call)
{
	struct phrase comm = *call->group ? phrase("%s", call->group)
					  : phrase("communicator %08" PRIx64, call->comm >> 32);

	if (call->function == UNKNOWN_NUMBER)
		return phrase("a send, a receive or a graph's replay in %s", comm.text);
	return phrase("%s #%s of %s%s", nccl_function_name(call->function),
		      text_grouped(call->number, 0).text, comm.text,
		      call->count ? text_label(", %s[%" PRIu64 "]", nccl_type_name(call->type),
					       call->count)
					    .text
				  : "");
}

/* The first and the last slot that have calls are only partly filled, and are left out. */
struct phrase pace_phrase(const struct rank_progress *progress)
{
	size_t first = 0;
	uint64_t calls = 0;

	while (first < PROGRESS_SLOTS && !progress->calls[first])
		first++;
	if (first + 2 >= PROGRESS_SLOTS)
		return (struct phrase){ "" };
	for (size_t slot = first + 1; slot < PROGRESS_SLOTS - 1; slot++)
		calls += progress->calls[slot];

	uint64_t span_ns = (PROGRESS_SLOTS - 2 - first) * PROGRESS_SLOT_NS;
	return phrase("%s calls a second over the %s before",
		      text_grouped((double)calls * NS_PER_SEC / span_ns, 1).text,
		      text_clock(span_ns).text);
}
