#include "model/work_text.h"
#include "model/whereabouts.h"
#include <string.h>

struct phrase work_phrase(const struct process_group *group, const struct torch_work *work)
{
	return phrase("%s #%s of %s%s%s", work->name ?: "call", text_grouped(work->number, 0).text,
		      group->name, work->shape ? ", " : "", work->shape ?: "");
}

static bool is_in_c10d(const struct stack_frame *frame)
{
	return strstr(frame->file ?: "", "/torch/distributed/distributed_c10d.py") ||
	       strstr(frame->file ?: "", "/torch/distributed/c10d_logger.py");
}

struct phrase work_site_phrase(const struct torch_work *work)
{
	struct call_stack callers = { .frames =
					      work->site ? work->site->frames : (frame_list){ 0 } };

	/* The function that was called is in the call's own name. */
	while (callers.frames.len > 1 && is_in_c10d(callers.frames.items)) {
		callers.frames.items++;
		callers.frames.len--;
	}

	char *site = callers.frames.len ? call_stack_text(&callers) : NULL;
	struct phrase text = phrase("%s%s", site ? ", from " : "", site ?: "");

	free(site);
	return text;
}
