/* Says who a GPU or a process is, by the trainer's number wherever that is known. */
#include "analysis/hang/rules.h"
#include "model/whereabouts.h"
#include <inttypes.h>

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
	const struct trainer_process *trainer = member->gpu->trainer;
	const struct process_group *group = group_of_comm(&member->process->state, member->hash);

	return (struct rank_id){
		.host = process_host(member->process),
		.pid = member->process->state.pid,
		.gpu = member->state->gpu,
		.rank = member->state->key.size ? member->rank : NOT_KNOWN,
		.job_rank =
			largest->comm == verdict->job->comms.items[0] && largest->state->key.size
				? largest->rank
				: NOT_KNOWN,
		.global_rank = trainer ? trainer->rank : NOT_KNOWN,
		.rank_source = trainer ? member->process->state.trainer.source : RANK_FROM_NOTHING,
		.group = group ? group->name : NULL,
		.thread = telling_thread(&member->process->state),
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
	/* Only those that are listed are worth the work of identifying. */
	if (!gpu->named)
		list_rank(list,
			  list->count < MAX_LISTED ? gpu_id(verdict, gpu) : rank_id_of(NULL, 0));
	gpu->named = true;
}

/* The process's part of the group that has the evidence; or NULL. */
static const struct process_group *part_in_evidence(const struct verdict *verdict,
						    const struct process_state *process)
{
	vec_for_each (group, &process->torch.groups) {
		if (verdict->group && group->id == verdict->group->id)
			return group;
	}
	return NULL;
}

static struct rank_id trainer_id(const struct verdict *verdict,
				 const struct trainer_process *trainer)
{
	const struct process_state *process = &trainer->process->state;
	const struct process_group *group = part_in_evidence(verdict, process);
	struct rank_id who = trainer->gpu
				     ? gpu_id(verdict, trainer->gpu)
				     : rank_id_of(process_host(trainer->process), process->pid);

	rank_id_set_trainer(&who, &process->trainer);
	who.thread = telling_thread(process);
	if (group) {
		who.group = group->name;
		who.rank = group->rank;
		who.comm = group->comm;
	} else if (!trainer->gpu) {
		who.rank = trainer->rank; /* which it will have in the default group */
	}
	return who;
}

void name_trainer(const struct verdict *verdict, struct rank_list *list,
		  struct trainer_process *trainer)
{
	bool *named = trainer->gpu ? &trainer->gpu->named : &trainer->named;

	if (!*named)
		list_rank(list, list->count < MAX_LISTED ? trainer_id(verdict, trainer)
							 : rank_id_of(NULL, 0));
	*named = true;
}

/* Its first and last ranks seen stand for all. */
bool comm_is_world(const struct communicator *comm)
{
	const struct member *ends[] = { comm->members, comm->members + comm->member_count - 1 };

	for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
		if (!ends[i]->gpu->trainer || ends[i]->gpu->trainer->rank != ends[i]->rank ||
		    ends[i]->process->state.trainer.world_size != comm->size)
			return false;
	}
	return true;
}

static const char *group_name(const struct communicator *comm)
{
	const struct process_group *group =
		group_of_comm(&comm->members->process->state, comm->hash);

	return group ? group->name : NULL;
}

struct rank_id absent_rank_id(const struct verdict *verdict, const struct communicator *comm,
			      int rank)
{
	const struct trainer_process *alive =
		comm_is_world(comm) ? job_trainer(verdict->job, rank) : NULL;
	struct rank_id who = alive ? trainer_id(verdict, alive) : rank_id_of(NULL, 0);

	who.comm = comm->hash;
	who.rank = rank;
	who.group = group_name(comm);
	who.job_rank = comm == verdict->job->comms.items[0] ? rank : NOT_KNOWN;
	if (!alive && comm_is_world(comm)) {
		who.global_rank = rank;
		who.rank_source = comm->members->process->state.trainer.source;
	}
	return who;
}

struct phrase comm_phrase(const struct communicator *comm)
{
	const char *name = group_name(comm);

	return name ? phrase("%s", name) : phrase("communicator %08" PRIx64, comm->hash >> 32);
}

struct phrase comm_rank_phrase(const struct communicator *comm, int rank)
{
	const struct member *member = comm_member(comm, rank);

	if (member && member->gpu->trainer)
		return phrase("rank %d", member->gpu->trainer->rank);
	if (!comm->members->gpu->trainer || comm_is_world(comm))
		return phrase("rank %d", rank);
	return phrase("rank %d of %s", rank, comm_phrase(comm).text);
}
