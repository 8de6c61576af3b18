/* Finds the ranks that have not made the call that others wait in. */
#include "analysis/hang/waits.h"

/* Adds an edge like `edge` from the communicator's `laggards` vertex to each rank that lags. */
static void add_laggards(wait_list *edges, struct communicator *comm, struct wait edge)
{
	edge.from = &comm->laggards;
	for_each_member (member, comm) {
		if (member->lags) {
			edge.to = &member->gpu->vertex;
			add_edge(edges, edge);
			comm->laggard_count++;
		}
	}
}

/* A collective that stands still waits for every rank that has not launched it. */
void add_unlaunched(wait_list *edges, struct communicator *comm)
{
	struct member *waiter = comm->blocked_end->member;
	/*
	 * How many launches a rank needs to be in that collective. The least estimate is taken, so
	 * that no rank is wrongly said to lag.
	 */
	int64_t due = INT64_MAX;

	if (waiter->has_all_gather_v) /* no count has it */
		return;
	for_each_member (member, comm) {
		if (member->oldest_op != UINT64_MAX && !member->has_all_gather_v)
			due = MIN(due, (int64_t)(member->launches - member->state->proxied +
						 member->oldest_op / 2 + 1));
	}
	for_each_member (member, comm) {
		int64_t short_by = due - (int64_t)member->launches;

		if (member->has_collective || member->process->incomplete)
			continue;
		/*
		 * Where both ranks are alone on their nodes, operation numbers compare directly.
		 * Otherwise launch counts must do. Before NCCL 2.26 those include graph replays,
		 * but only on ranks that use the network, so only a gap of one is trusted.
		 */
		if (member->state->local_ranks == 1 && waiter->state->local_ranks == 1)
			member->lags = member->state->proxied <= waiter->oldest_op / 2;
		else
			member->lags |= member->state->has_launched ? short_by > 0 : short_by == 1;
	}
	struct wait edge = { waiter->local ? &waiter->local->vertex : &waiter->gpu->vertex,
			     &comm->laggards,
			     WAIT_CALL,
			     waiter->begun,
			     waiter,
			     comm->blocked_end };
	add_laggards(edges, comm, edge);
	if (comm->laggard_count)
		add_edge(edges, edge);
}

/*
 * For a communicator whose operations cannot be seen, as within one node. A rank that has launched
 * more collectives than another must wait for it, provided that both counts stood still.
 */
void add_launch_gaps(wait_list *edges, const struct job_view *job, struct communicator *comm)
{
	const struct member *first = comm->members, *leader = NULL;
	uint64_t least = UINT64_MAX;

	for_each_member (member, comm) {
		bool counts = member->state->has_launched ||
			      (comm_is_one_node(comm) && !member->state->shares_proxy);

		/*
		 * In a moving job, hosts stop watching at different times, so their counts differ.
		 */
		if (!counts || (job->moving && member->process->run != first->process->run))
			return;
		least = MIN(least, member->launches);
	}
	for_each_member (member, comm) {
		if (member->launches == least && member->state->moved)
			return;
		if (member->launches > least && !member->state->moved)
			leader = member;
	}
	if (!leader)
		return;
	for_each_member (member, comm) {
		member->lags = member->launches == least;
		if (!member->lags)
			add_edge(edges, (struct wait){ &member->gpu->vertex, &comm->laggards,
						       WAIT_BEHIND, .waiter = member });
	}
	add_laggards(edges, comm, (struct wait){ .reason = WAIT_BEHIND, .waiter = leader });
}

/* Whether it has work that stands still on any communicator, and so is not merely absent. */
static bool has_pending_work(const struct gpu *gpu)
{
	for (size_t i = 0; i < gpu->member_count; i++) {
		if (gpu->members[i]->has_stuck_end)
			return true;
	}
	return gpu_cpu(gpu)->work == GPU_WORK_UNFINISHED;
}

static bool is_quiet_at(const struct member *member, enum cpu_place place)
{
	return gpu_cpu(member->gpu)->place == place && gpu_cpu(member->gpu)->activity == CPU_QUIET;
}

/*
 * NCCL counts neither graph replays nor sends and receives within a node. If most CPUs of a node
 * sit waiting for their GPUs, and the rest sit outside CUDA with no work pending, the rest have not
 * made the call. That is not tried where the network shows a counted collective.
 */
void add_cpu_gaps(wait_list *edges, const struct job_view *job, struct communicator *comm)
{
	const struct member *waiter = NULL;
	size_t waiting = 0, absent = 0;

	if (comm->laggard_count || comm->moving || !job->waits_in_cuda)
		return;
	for_each_member (member, comm) {
		bool is_counted = member->oldest_op != UINT64_MAX && !member->state->has_graphs;

		if (member->state->moved || is_counted || !member->local)
			return;
		if (is_quiet_at(member, CPU_IN_CUDA)) {
			waiter = waiter && waiter->has_collective ? waiter : member;
			waiting++;
		} else if (is_quiet_at(member, CPU_ELSEWHERE) && !has_pending_work(member->gpu)) {
			absent++;
		} else if (!has_pending_work(member->gpu)) {
			return;
		}
	}
	if (!absent || absent >= waiting || (!comm_is_one_node(comm) && !waiter->has_collective))
		return;
	for_each_member (member, comm) {
		member->lags = is_quiet_at(member, CPU_ELSEWHERE) && !has_pending_work(member->gpu);
		if (is_quiet_at(member, CPU_IN_CUDA))
			add_edge(edges, (struct wait){ &member->gpu->vertex, &comm->laggards,
						       WAIT_CPU, .waiter = member });
	}
	add_laggards(edges, comm, (struct wait){ .reason = WAIT_CPU, .waiter = waiter });
}
