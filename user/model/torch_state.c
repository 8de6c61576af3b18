#include "model/torch_state.h"
#include "base/pool.h"

const char *const work_state_names[WORK_STATE_COUNT] = { "pending",   "not-started", "started",
							 "completed", "failed",	     "untracked" };

void torch_work_free(struct torch_work *work)
{
	text_free(work->name);
	text_free(work->shape);
	call_stack_release(work->site);
	*work = (struct torch_work){ 0 };
}

void process_group_free(struct process_group *group)
{
	vec_for_each (work, &group->pending)
		torch_work_free(work);
	vec_free(&group->pending);
	torch_work_free(&group->last);
	text_free(group->name);
}

static int compare_groups(const void *left, const void *right)
{
	const struct process_group *a = left, *b = right;

	return COMPARE(a->id, b->id);
}

void torch_state_settle(struct torch_state *torch, pid_t pid)
{
	size_t kept = 0;

	vec_sort(&torch->groups, compare_groups);
	vec_for_each (group, &torch->groups) {
		if (kept && group->id == torch->groups.items[kept - 1].id)
			process_group_free(group);
		else
			torch->groups.items[kept++] = *group;
	}
	torch->groups.len = kept;
	vec_trim(&torch->groups);
	if (kept == torch->groups_promised)
		return;
	torch->known = false;
	torch->version = torch->version ?: xstrdup("unknown");
	note_free(&torch->problem);
	torch->problem = note_new(pid, "torch-records-lost",
				  "some lines about its process groups were lost");
}

void torch_state_free(struct torch_state *torch)
{
	vec_for_each (group, &torch->groups)
		process_group_free(group);
	vec_free(&torch->groups);
	note_free(&torch->problem);
	free(torch->version);
	*torch = (struct torch_state){ 0 };
}
