#include "model/job_setup.h"

static void rank_group_free(struct rank_group *group)
{
	free(group->label);
	free(group->ranks);
	vec_free(&group->listed);
}

void rank_groups_free(rank_group_list *groups)
{
	vec_for_each (group, groups)
		rank_group_free(group);
	vec_free(groups);
}

void job_setup_free(struct job_setup *setup)
{
	vec_for_each (difference, &setup->differences)
		rank_groups_free(&difference->values);
	vec_for_each (warning, &setup->warnings)
		rank_group_free(&warning->ranks);
	rank_groups_free(&setup->sides);
	vec_free(&setup->networks);
	vec_free(&setup->differences);
	vec_free(&setup->warnings);
}

const char *setting_value_text(enum setting setting, const char *value)
{
	return *value ? value : setting >= FIRST_VARIABLE ? "not set" : "not loaded";
}
