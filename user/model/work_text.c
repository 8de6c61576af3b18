#include "model/work_text.h"
#include "model/whereabouts.h"

struct phrase work_phrase(const struct process_group *group, const struct torch_work *work)
{
	return phrase("%s #%s of %s%s%s", work->name ?: "call", text_grouped(work->number, 0).text,
		      group->name, work->shape ? ", " : "", work->shape ?: "");
}

struct phrase work_site_phrase(const struct torch_work *work)
{
	char *site = call_stack_text(work->site);
	struct phrase text = phrase("%s%s", site ? ", from " : "", site ?: "");

	free(site);
	return text;
}
