#include "model/torch_state.h"

const char *const work_state_names[WORK_STATE_COUNT] = { "pending", "not-started", "started",
							 "completed", "failed" };

static void work_free(struct torch_work *work)
{
	free(work->name);
	free(work->shape);
	call_stack_release(work->site);
}

void torch_state_free(struct torch_state *torch)
{
	vec_for_each (group, &torch->groups) {
		vec_for_each (work, &group->pending)
			work_free(work);
		vec_free(&group->pending);
		work_free(&group->last);
		free(group->name);
	}
	vec_free(&torch->groups);
	note_free(&torch->problem);
	free(torch->version);
	*torch = (struct torch_state){ 0 };
}
