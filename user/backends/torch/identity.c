#include "backends/torch/reader.h"

bool torch_identify(UNUSED pid_t pid, struct torch_identity *identity)
{
	*identity = (struct torch_identity){ 0 };
	return false;
}

void torch_identity_free(struct torch_identity *identity)
{
	vec_for_each (group, &identity->groups)
		free(group->name);
	vec_free(&identity->groups);
}
