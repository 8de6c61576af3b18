#include "analysis/hang/job_graph.h"
#include "analysis/hang/trainers.h"
#include <string.h>

static int compare_members(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	return COMPARE(a->hash, b->hash) ?: COMPARE(a->rank, b->rank) ?:
	       COMPARE(a->process->run->id, b->process->run->id) ?: COMPARE(a->process->state.pid, b->process->state.pid);
}

static void make_members(struct cluster *cluster)
{
	size_t count = 0;

	vec_for_each (run, &cluster->fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			if ((*process)->superseded)
				continue;
			*vec_push(&cluster->processes) = *process;
			count += (*process)->state.comms.len;
			if (!(*process)->state.comms.len && (*process)->state.setup.settings &&
			    !(*process)->incomplete)
				*vec_push(&cluster->outsiders) = *process;
		}
	}
	vec_reserve(&cluster->members, count);
	vec_for_each (process, &cluster->processes) {
		vec_for_each (state, &(*process)->state.comms) {
			/*
			 * NCCL before 2.26 does not count launches. But it hands every collective
			 * to the proxy, even one without network work, so that count serves.
			 */
			uint64_t launches =
				state->has_launched ? comm_launched(state) : state->proxied;

			*vec_push(&cluster->members) =
				(struct member){ state, *process, state->key.hash, state->rank,
						 .launches = launches };
		}
	}
	vec_sort(&cluster->members, compare_members);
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
			*comm = (struct communicator){ .hash = member->hash,
						       .size = member->state->key.size,
						       .order = member->state->key.order,
						       .members = member };
		} else {
			comm->ambiguous |= member->state->key.size != comm->size ||
					   member->rank == member[-1].rank;
		}
		comm->order = MIN(comm->order, member->state->key.order);
		comm->member_count++;
	}
	vec_for_each (each, &cluster->comms) {
		for_each_member (member, each)
			member->comm = each;
	}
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

enum { RANK_BITS = 23, CHANNEL_BITS = 7 };
_Static_assert(MAX_RANKS < 1 << RANK_BITS && MAX_CHANNELS <= 1 << CHANNEL_BITS, "they must fit");

/* A number for the connection that is the same at both its ends, and unique in its communicator. */
static uint64_t connection_of(const struct nccl_op *op)
{
	uint64_t from = op->send ? op->rank : op->peer, to = op->send ? op->peer : op->rank;

	return ((from << RANK_BITS | to) << 1 | op->p2p) << CHANNEL_BITS | op->channel;
}

/*
 * A large job has millions of ends. Sorting them through pointers would miss the CPU's cache at
 * every comparison, so the key holds all that the order needs.
 */
struct end_key {
	uint64_t hash, place;
	const struct link_state *link;
	const struct seen_process *process;
};

static int compare_end_keys(const void *left, const void *right)
{
	const struct end_key *a = left, *b = right;

	return COMPARE(a->hash, b->hash) ?: COMPARE(a->place, b->place);
}

/*
 * Sorts all links by communicator and connection, with the receive before the send. Of links that
 * came twice, a stuck one is first, and make_ends() keeps that. Returns the number of keys.
 */
static size_t sort_links(const struct cluster *cluster, struct end_key **keys)
{
	size_t count = 0;

	vec_for_each (process, &cluster->processes)
		count += (*process)->state.links.len;

	struct end_key *next = *keys = xreallocarray(NULL, count, sizeof(*next));
	vec_for_each (process, &cluster->processes) {
		vec_for_each (link, &(*process)->state.links) {
			uint64_t side = connection_of(&link->op) << 1 | link->op.send;

			*next++ = (struct end_key){ link->comm,
						    side << 1 | (link->motion != MOTION_STUCK),
						    link, *process };
		}
	}
	qsort(*keys, count, sizeof(**keys), compare_end_keys);
	return count;
}

static void make_ends(struct cluster *cluster)
{
	struct end_key *keys;
	size_t count = sort_links(cluster, &keys), next_comm = 0;
	const struct end_key *last = NULL; /* of the latest end */

	/* Ends point to each other, so the vector must never be reallocated. */
	vec_reserve(&cluster->ends, count);
	for (const struct end_key *key = keys; key < keys + count; key++) {
		const struct nccl_op *op = &key->link->op;

		while (next_comm < cluster->comms.len &&
		       cluster->comms.items[next_comm].hash < key->hash)
			next_comm++;
		if (next_comm == cluster->comms.len)
			break;

		struct communicator *comm = &cluster->comms.items[next_comm];
		struct member *member =
			comm->hash == key->hash ? comm_member(comm, op->rank) : NULL;
		bool paired =
			last && last->hash == key->hash && last->place >> 2 == key->place >> 2;
		if (!member || op->peer >= comm->size ||
		    (paired && last->link->op.send == op->send))
			continue;

		struct end *end = vec_push(&cluster->ends);
		*end = (struct end){ key->link, op, key->process, .member = member,
				     .peer = comm_member(comm, op->peer) };
		if (paired) {
			end->other = end - 1;
			end[-1].other = end;
		}
		comm->ends = comm->ends ?: end;
		comm->end_count++;
		last = key;
	}
	free(keys);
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

	return COMPARE(a->process->run->id, b->process->run->id) ?:
	       COMPARE(a->process->state.pid, b->process->state.pid) ?: COMPARE(!a->state->key.size, !b->state->key.size) ?: COMPARE(a->state->gpu, b->state->gpu) ?: comm_key_compare(key_of(a->comm, a->state->key.order), key_of(b->comm, b->state->key.order));
}

static void make_gpus(struct cluster *cluster)
{
	struct member **sorted = xcalloc(cluster->members.len, sizeof(*sorted));
	struct gpu *gpu = NULL;

	for (size_t i = 0; i < cluster->members.len; i++)
		sorted[i] = &cluster->members.items[i];
	qsort(sorted, cluster->members.len, sizeof(*sorted), compare_by_gpu);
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
	vec_for_each (each, &cluster->gpus) {
		each->vertex.gpu = each->job = each->nvlink_group = each;
		for (size_t i = 0; i < each->member_count; i++)
			each->members[i]->gpu = each;
	}
	cluster->members_by_gpu = sorted;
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
	}
	free(cluster->members_by_gpu);
	vec_free(&cluster->ips);
	vec_free(&cluster->jobs);
	vec_free(&cluster->gpus);
	vec_free(&cluster->trainers);
	vec_free(&cluster->comms);
	vec_free(&cluster->ends);
	vec_free(&cluster->members);
	vec_free(&cluster->processes);
	vec_free(&cluster->outsiders);
}
