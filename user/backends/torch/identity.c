#include "backends/torch/groups.h"
#include "backends/torch/reader.h"

#define READING_LIMIT_NS NS_PER_SEC

bool torch_identify(pid_t pid, struct torch_identity *identity)
{
	struct address_space space;
	struct torch_build build;
	struct group_reading reading;
	int error = address_space_read(&space, pid) ?: torch_build_find(&space, &build);

	*identity = (struct torch_identity){ 0 };
	address_space_free(&space);
	if (error)
		return false;

	struct remote *remote = remote_new(pid, &build);
	remote_begin(remote, READING_LIMIT_NS);
	groups_read(remote, READ_NAMES, &reading);

	bool found = reading.world_size && !groups_are_inherited(remote, &reading);
	if (found) {
		identity->rank = reading.rank;
		identity->world_size = reading.world_size;
	}
	vec_for_each (seen, &reading.groups) {
		if (found && seen->comm_address)
			*vec_push(&identity->groups) =
				(struct group_name){ xstrdup(seen->group.name),
						     seen->comm_address };
	}
	group_reading_free(&reading);
	remote_free(remote);
	return found;
}

void torch_identity_free(struct torch_identity *identity)
{
	vec_for_each (group, &identity->groups)
		free(group->name);
	vec_free(&identity->groups);
}
