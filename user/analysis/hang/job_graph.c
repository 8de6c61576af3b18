#include "analysis/hang/job_graph.h"
#include "analysis/hang/trainers.h"
#include "base/parallel.h"
#include "base/sort_keys.h"
#include <string.h>

static void list_processes(struct cluster *cluster)
{
	vec_for_each (run, &cluster->fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			if ((*process)->superseded)
				continue;
			*vec_push(&cluster->processes) = *process;
			if (!(*process)->state.comms.len && (*process)->state.setup.settings &&
			    !(*process)->incomplete)
				*vec_push(&cluster->outsiders) = *process;
		}
	}
}

static int compare_processes(const void *left, const void *right)
{
	const struct seen_process *a = ((const struct process_members *)left)->process,
				  *b = ((const struct process_members *)right)->process;

	return COMPARE(a->run->id, b->run->id) ?: COMPARE(a->state.pid, b->state.pid);
}

/* Returns the number of members. */
static size_t place_processes(struct cluster *cluster)
{
	size_t count = 0;

	vec_for_each (process, &cluster->processes) {
		if ((*process)->state.comms.len)
			vec_push(&cluster->by_process)->process = *process;
	}
	vec_sort(&cluster->by_process, compare_processes);
	vec_for_each (each, &cluster->by_process)
		count += each->process->state.comms.len;

	struct member **next = cluster->members_by_gpu = xreallocarray(NULL, count, sizeof(*next));
	vec_for_each (each, &cluster->by_process) {
		each->members = next;
		next += each->process->state.comms.len;
	}
	return count;
}

struct member_making {
	struct cluster *cluster;
	sort_key *keys;
};

static void key_members(void *context, size_t index)
{
	const struct member_making *making = context;
	const struct process_members *own = &making->cluster->by_process.items[index];
	size_t place = own->members - making->cluster->members_by_gpu;

	vec_for_each (state, &own->process->state.comms) {
		making->keys[place] = key_append(
			key_append(state->key.hash, state->rank, RANK_BITS), place, INDEX_BITS);
		place++;
	}
}

static void fill_members(void *context, size_t index)
{
	const struct process_members *own = &((struct cluster *)context)->by_process.items[index];
	struct member **member = own->members;

	vec_for_each (state, &own->process->state.comms) {
		/*
		 * NCCL before 2.26 does not count launches. But it hands every collective to the
		 * proxy, even one without network work, so that count serves.
		 */
		uint64_t launches = state->has_launched ? comm_launched(state) : state->proxied;

		**member++ = (struct member){ state, own->process, state->key.hash, launches,
					      .rank = state->rank };
	}
}

/* Sorted by communicator, rank and process. */
static void make_members(struct cluster *cluster)
{
	size_t count = place_processes(cluster), processes = cluster->by_process.len;
	struct member_making making = { cluster, xreallocarray(NULL, count, sizeof(sort_key)) };

	parallel_for(processes, PROCESSES_FOR_A_THREAD, key_members, &making);
	sort_keys(making.keys, count);
	vec_reserve(&cluster->members, count + READ_AHEAD_ITEMS);
	memset(cluster->members.items + count, 0, READ_AHEAD_ITEMS * sizeof(struct member));
	cluster->members.len = count;
	for (size_t i = 0; i < count; i++)
		cluster->members_by_gpu[(uint32_t)making.keys[i]] = &cluster->members.items[i];
	free(making.keys);
	parallel_for(processes, PROCESSES_FOR_A_THREAD, fill_members, cluster);
}

static void survey_comm(void *comms, size_t index)
{
	struct communicator *comm = (struct communicator *)comms + index;

	comm->size = comm->members->state->key.size;
	comm->order = UINT32_MAX;
	for_each_member (member, comm) {
		member->comm = comm;
		comm->ambiguous |= member->state->key.size != comm->size ||
				   (member > comm->members && member->rank == member[-1].rank);
		comm->order = MIN(comm->order, member->state->key.order);
	}
}

static void make_comms(struct cluster *cluster)
{
	struct communicator *comm = NULL;

	vec_for_each (member, &cluster->members) {
		/*
		 * A communicator that a split is still making has no hash yet, so it stands alone.
		 */
		if (!comm || comm->hash != member->hash || !member->hash) {
			comm = vec_push(&cluster->comms);
			*comm = (struct communicator){ .hash = member->hash, .members = member };
		}
		comm->member_count++;
	}
	parallel_for(cluster->comms.len, COMMS_FOR_A_THREAD, survey_comm, cluster->comms.items);
}

static int compare_rank(const void *rank, const void *member)
{
	return COMPARE(*(const int *)rank, ((const struct member *)member)->rank);
}

struct member *comm_member(const struct communicator *comm, int rank)
{
	if ((size_t)rank < comm->member_count && comm->members[rank].rank == rank)
		return &comm->members[rank];
	return bsearch(&rank, comm->members, comm->member_count, sizeof(*comm->members),
		       compare_rank);
}

/*
 * Snapshots of release 0.1.0 have no `order`. In those, a communicator that uses the network counts
 * as made before one that does not.
 */
static struct comm_key key_of(const struct communicator *comm, uint32_t order)
{
	return (struct comm_key){ comm->size, order ?: !comm->end_count, comm->hash };
}

static int compare_by_gpu(const void *left, const void *right)
{
	const struct member *a = *(struct member *const *)left, *b = *(struct member *const *)right;

	return COMPARE(!a->state->key.size, !b->state->key.size) ?: COMPARE(a->state->gpu, b->state->gpu) ?: comm_key_compare(key_of(a->comm, a->state->key.order), key_of(b->comm, b->state->key.order));
}

static void sort_by_gpu(void *processes, size_t index)
{
	const struct process_members *own = (struct process_members *)processes + index;

	qsort(own->members, own->process->state.comms.len, sizeof(*own->members), compare_by_gpu);
}

static void survey_gpu(void *gpus, size_t index)
{
	struct gpu *gpu = (struct gpu *)gpus + index;

	gpu->vertex.gpu = gpu->job = gpu->nvlink_group = gpu;
	for (size_t i = 0; i < gpu->member_count; i++) {
		gpu->members[i]->gpu = gpu;
		gpu->is_initializing |= gpu->members[i]->state->phase == PHASE_INITIALIZING;
	}
}

static void make_gpus(struct cluster *cluster)
{
	struct member **sorted = cluster->members_by_gpu;
	struct gpu *gpu = NULL;

	parallel_for(cluster->by_process.len, PROCESSES_FOR_A_THREAD, sort_by_gpu,
		     cluster->by_process.items);
	vec_reserve(&cluster->gpus, cluster->by_process.len);
	for (size_t i = 0; i < cluster->members.len; i++) {
		/* A communicator without a size has no GPU yet either, so it joins the last one. */
		if (!gpu || gpu->process != sorted[i]->process ||
		    (sorted[i]->state->key.size &&
		     gpu->members[0]->state->gpu != sorted[i]->state->gpu)) {
			gpu = vec_push(&cluster->gpus);
			gpu->process = sorted[i]->process;
			gpu->members = &sorted[i];
		}
		gpu->member_count++;
	}
	parallel_for(cluster->gpus.len, PROCESSES_FOR_A_THREAD, survey_gpu, cluster->gpus.items);
}

struct gpu *gpu_nvlink_group(struct gpu *gpu)
{
	while (gpu->nvlink_group != gpu)
		gpu = gpu->nvlink_group = gpu->nvlink_group->nvlink_group;
	return gpu;
}

struct gpu *gpu_job(struct gpu *gpu)
{
	while (gpu->job != gpu)
		gpu = gpu->job = gpu->job->job;
	return gpu;
}

static int compare_by_node(const void *left, const void *right)
{
	const struct member *a = *(struct member *const *)left, *b = *(struct member *const *)right;

	return COMPARE(a->state->node, b->state->node) ?: COMPARE(a->rank, b->rank);
}

static void make_nodes(struct communicator *comm)
{
	VEC(struct member *) sharing = { 0 };
	struct node *node = NULL;

	for_each_member (member, comm) {
		if (member->state->local_ranks > 1 && !comm->ambiguous)
			*vec_push(&sharing) = member;
	}
	vec_sort(&sharing, compare_by_node);
	vec_reserve(&comm->nodes, MIN(sharing.len, 1));
	vec_for_each (member, &sharing) {
		if (!node || (*member)->state->node != member[-1]->state->node)
			node = vec_push(&comm->nodes);
		*vec_push(&node->members) = *member;
	}
	vec_free(&sharing);
	vec_for_each (each, &comm->nodes) {
		vec_for_each (member, &each->members) {
			(*member)->local = each;
			gpu_nvlink_group((*member)->gpu)->nvlink_group =
				gpu_nvlink_group(each->members.items[0]->gpu);
		}
	}
}

static int compare_comms(const void *left, const void *right)
{
	const struct communicator *a = *(struct communicator *const *)left,
				  *b = *(struct communicator *const *)right;

	return comm_key_compare(key_of(a, a->order), key_of(b, b->order));
}

static void make_jobs(struct cluster *cluster)
{
	size_t *job_of_root = xcalloc(cluster->gpus.len, sizeof(*job_of_root)); /* its index + 1 */

	vec_for_each (member, &cluster->members)
		gpu_job(member->gpu)->job = gpu_job(member->comm->members->gpu);
	join_fragments(cluster);
	trainers_find(cluster);
	vec_for_each (comm, &cluster->comms) {
		size_t *job = &job_of_root[gpu_job(comm->members->gpu) - cluster->gpus.items];

		if (!*job) {
			vec_push(&cluster->jobs);
			*job = cluster->jobs.len;
		}
		*vec_push(&cluster->jobs.items[*job - 1].comms) = comm;
	}
	vec_for_each (job, &cluster->jobs) {
		vec_sort(&job->comms, compare_comms);
		for (size_t i = 1; i < job->comms.len; i++)
			job->comms.items[i - 1]->next = job->comms.items[i];
		/*
		 * List the GPUs by rank, so that the verdict does not depend on the input's order.
		 */
		vec_for_each (comm, &job->comms) {
			for_each_member (member, *comm) {
				if (member == member->gpu->members[0])
					*vec_push(&job->gpus) = member->gpu;
			}
		}
	}
	trainers_place(cluster, job_of_root);
	free(job_of_root);
}

static int compare_ips(const void *a, const void *b)
{
	return strcmp(((const struct host_ip *)a)->ip, ((const struct host_ip *)b)->ip);
}

static void index_ips(struct cluster *cluster)
{
	size_t kept = 0;

	vec_for_each (run, &cluster->fleet->runs) {
		vec_for_each (ip, &(*run)->ips)
			*vec_push(&cluster->ips) = (struct host_ip){ *ip, *run };
	}
	vec_sort(&cluster->ips, compare_ips);
	vec_for_each (each, &cluster->ips) {
		struct host_ip *last = kept ? &cluster->ips.items[kept - 1] : NULL;

		if (!last || compare_ips(each, last))
			cluster->ips.items[kept++] = *each;
		else if (last->run && strcmp(last->run->host, each->run->host) != 0)
			last->run = NULL;
	}
	cluster->ips.len = kept;
}

const struct run *cluster_snapshot_at(const struct cluster *cluster, const char *ip)
{
	const struct host_ip *found =
		vec_search(&cluster->ips, &(struct host_ip){ .ip = ip }, compare_ips);

	return found ? found->run : NULL;
}

void cluster_build(struct cluster *cluster, const struct fleet *fleet)
{
	*cluster = (struct cluster){ .fleet = fleet };
	list_processes(cluster);
	make_members(cluster);
	make_comms(cluster);
	make_ends(cluster);
	make_gpus(cluster);
	vec_for_each (comm, &cluster->comms)
		make_nodes(comm);
	make_jobs(cluster);
	index_ips(cluster);
}

void cluster_free(struct cluster *cluster)
{
	vec_for_each (job, &cluster->jobs) {
		vec_free(&job->gpus);
		vec_free(&job->comms);
		vec_free(&job->trainers);
	}
	vec_for_each (comm, &cluster->comms) {
		vec_for_each (node, &comm->nodes)
			vec_free(&node->members);
		vec_free(&comm->nodes);
		free(comm->ends);
		free(comm->unfolded);
	}
	free(cluster->members_by_gpu);
	vec_free(&cluster->ips);
	vec_free(&cluster->jobs);
	vec_free(&cluster->gpus);
	vec_free(&cluster->trainers);
	vec_free(&cluster->comms);
	vec_free(&cluster->by_process);
	vec_free(&cluster->members);
	vec_free(&cluster->processes);
	vec_free(&cluster->outsiders);
}
