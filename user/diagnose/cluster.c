/* Joins the records of many snapshots: ranks into communicators, ends into links, GPUs into jobs.
 */
#include "diagnose/cluster.h"
#include <search.h>
#include <string.h>

const char *process_host(const struct seen_process *process)
{
	return process->snapshot->host ?: "(unknown host)";
}

static void judge_completeness(struct cluster *cluster)
{
	vec_for_each (each, &cluster->snapshots) {
		struct snapshot *snapshot = *each;

		snapshot->has_gaps = snapshot->lost_records =
			!snapshot->has_header ||
			snapshot->processes != snapshot->processes_promised;
	}
	vec_for_each (each, &cluster->processes) {
		struct seen_process *process = *each;

		/* A file that was given twice has every record twice. */
		bool lost =
			!process->described ||
			(process->records_promised
				 ? !process->records || process->records % process->records_promised
				 : process->records);
		process->incomplete |= lost || process->problem;
		process->snapshot->lost_records |= lost;
		process->snapshot->has_gaps |= lost || process->problem;
	}
}

/* Of two snapshots of one process, the better comes first: the whole one, then the later. */
static int compare_sources(const struct seen_process *a, const struct seen_process *b)
{
	if (a == b)
		return 0;
	return strcmp(process_host(a), process_host(b)) ?: COMPARE(a->pid, b->pid) ?:
	       COMPARE(a->incomplete, b->incomplete) ?: COMPARE(b->snapshot->time, a->snapshot->time) ?:
	       COMPARE(a->snapshot->id, b->snapshot->id);
}

static int compare_members(const void *left, const void *right)
{
	const struct member *a = left, *b = right;

	return COMPARE(a->hash, b->hash) ?: COMPARE(a->rank, b->rank) ?:
	       compare_sources(a->process, b->process);
}

static void member_free(struct member *member)
{
	vec_free(&member->connecting);
	free(member->same_host);
	free(member->proxy.blocked_in);
}

/* srun starts a snapshot for every task, so a host often sends several. */
static void drop_repeats(struct cluster *cluster)
{
	struct member *members = cluster->members.items;
	size_t kept = 0;

	for (size_t i = 1; i < cluster->members.len; i++) {
		const struct seen_process *better = members[i - 1].process;
		struct seen_process *process = members[i].process;

		process->superseded |= members[i].hash == members[i - 1].hash &&
				       members[i].rank == members[i - 1].rank &&
				       process != better && process->pid == better->pid &&
				       !strcmp(process_host(process), process_host(better));
	}
	vec_for_each (member, &cluster->members) {
		const struct seen_process *process = member->process;
		bool given_twice = kept && process->records > process->records_promised &&
				   !compare_members(member, &members[kept - 1]);

		if (process->superseded || given_twice)
			member_free(member);
		else
			members[kept++] = *member;
	}
	cluster->members.len = kept;
}

static void make_comms(struct cluster *cluster)
{
	struct communicator *comm = NULL;

	vec_for_each (member, &cluster->members) {
		/* One that a split has yet to describe belongs with no other. */
		if (!comm || comm->hash != member->hash || !member->hash) {
			comm = vec_push(&cluster->comms);
			*comm = (struct communicator){ .hash = member->hash,
						       .size = member->size,
						       .members = member };
		} else {
			comm->ambiguous |=
				member->size != comm->size || member->rank == member[-1].rank;
		}
		comm->member_count++;
	}
	vec_for_each (each, &cluster->comms) {
		for_each_member(member, each) member->comm = each;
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

enum { RANK_BITS = 23, CHANNEL_BITS = 6 };
_Static_assert(MAX_RANKS < 1 << RANK_BITS && MAX_CHANNELS <= 1 << CHANNEL_BITS, "they must fit");

/* The same at both ends, and unique in a communicator. */
static uint64_t connection_of(const struct nccl_op *op)
{
	uint64_t from = op->send ? op->rank : op->peer, to = op->send ? op->peer : op->rank;

	return ((from << RANK_BITS | to) << 1 | op->p2p) << CHANNEL_BITS | op->channel;
}

struct end_key {
	uint64_t hash, place;
	size_t index;
};

static int compare_end_keys(const void *left, const void *right)
{
	const struct end_key *a = left, *b = right;

	return COMPARE(a->hash, b->hash) ?: COMPARE(a->place, b->place) ?: COMPARE(a->index, b->index);
}

/*
 * By connection, the receive first, and of repeats a stuck one first. Millions of ends fit no
 * cache, so their keys are sorted, and each end is then moved once.
 */
static void sort_ends(struct end *ends, size_t count)
{
	struct end_key *keys = xcalloc(count, sizeof(*keys));

	for (size_t i = 0; i < count; i++) {
		uint64_t side = connection_of(&ends[i].op) << 1 | ends[i].op.send;

		keys[i] = (struct end_key){ ends[i].hash,
					    side << 1 | (ends[i].motion != MOTION_STUCK), i };
	}
	qsort(keys, count, sizeof(*keys), compare_end_keys);
	for (size_t first = 0; first < count; first++) {
		if (keys[first].index == first)
			continue;
		struct end displaced = ends[first];

		for (size_t to = first, from; keys[to].index != to; to = from) {
			from = keys[to].index;
			ends[to] = from == first ? displaced : ends[from];
			keys[to].index = to;
		}
	}
	free(keys);
}

static void attach_ends(struct cluster *cluster)
{
	struct communicator *comm = cluster->comms.items, *last = comm;
	struct end *ends = cluster->ends.items;
	size_t kept = 0;

	if (comm)
		last += cluster->comms.len;
	sort_ends(ends, cluster->ends.len);
	vec_for_each (end, &cluster->ends) {
		while (comm != last && comm->hash < end->hash)
			comm++;
		bool paired = kept && end->hash == ends[kept - 1].hash &&
			      connection_of(&end->op) == connection_of(&ends[kept - 1].op);
		end->member = NULL;
		if (comm != last && comm->hash == end->hash && !end->process->superseded &&
		    end->op.peer < comm->size &&
		    !(paired && ends[kept - 1].op.send == end->op.send))
			end->member = comm_member(comm, end->op.rank);
		if (!end->member) {
			free(end->peer_ip);
			continue;
		}
		struct end *place = &ends[kept++];
		*place = *end;
		place->peer = comm_member(comm, end->op.peer);
		if (paired) {
			place->other = place - 1;
			place[-1].other = place;
		}
		comm->ends = comm->ends ?: place;
		comm->end_count++;
	}
	cluster->ends.len = kept;
}

static int compare_sizes(const struct communicator *a, const struct communicator *b)
{
	return COMPARE(b->size, a->size) ?: COMPARE(!a->end_count, !b->end_count) ?:
	       COMPARE(a->hash, b->hash);
}

static int compare_by_gpu(const void *left, const void *right)
{
	const struct member *a = *(struct member *const *)left, *b = *(struct member *const *)right;

	return COMPARE(a->process->snapshot->id, b->process->snapshot->id) ?:
	       COMPARE(a->process->pid, b->process->pid) ?: COMPARE(!a->size, !b->size) ?:
	       COMPARE(a->gpu_index, b->gpu_index) ?: compare_sizes(a->comm, b->comm);
}

static void make_gpus(struct cluster *cluster)
{
	struct member **sorted = xcalloc(cluster->members.len, sizeof(*sorted));
	struct gpu *gpu = NULL;

	for (size_t i = 0; i < cluster->members.len; i++)
		sorted[i] = &cluster->members.items[i];
	qsort(sorted, cluster->members.len, sizeof(*sorted), compare_by_gpu);
	for (size_t i = 0; i < cluster->members.len; i++) {
		/* Without a size it has no GPU yet either. */
		if (!gpu || gpu->process != sorted[i]->process ||
		    (sorted[i]->size && gpu->members[0]->gpu_index != sorted[i]->gpu_index)) {
			gpu = vec_push(&cluster->gpus);
			gpu->process = sorted[i]->process;
			gpu->members = &sorted[i];
		}
		gpu->member_count++;
	}
	vec_for_each (each, &cluster->gpus) {
		each->vertex.gpu = each->job = each->island = each;
		for (size_t i = 0; i < each->member_count; i++)
			each->members[i]->gpu = each;
	}
	cluster->members_by_gpu = sorted;
}

struct gpu *gpu_island(struct gpu *gpu)
{
	while (gpu->island != gpu)
		gpu = gpu->island = gpu->island->island;
	return gpu;
}

static struct gpu *gpu_job(struct gpu *gpu)
{
	while (gpu->job != gpu)
		gpu = gpu->job = gpu->job->job;
	return gpu;
}

static int compare_by_node(const void *left, const void *right)
{
	const struct member *a = *(struct member *const *)left, *b = *(struct member *const *)right;

	return COMPARE(a->node, b->node) ?: COMPARE(a->rank, b->rank);
}

static void make_nodes(struct communicator *comm)
{
	VEC(struct member *) sharing = { 0 };
	struct node *node = NULL;

	for_each_member(member, comm)
	{
		if (member->local_ranks > 1 && !comm->ambiguous)
			*vec_push(&sharing) = member;
	}
	vec_sort(&sharing, compare_by_node);
	vec_for_each (member, &sharing) {
		if (!node || (*member)->node != member[-1]->node)
			node = vec_push(&comm->nodes);
		*vec_push(&node->members) = *member;
	}
	vec_free(&sharing);
	vec_for_each (each, &comm->nodes) {
		vec_for_each (member, &each->members) {
			(*member)->local = each;
			gpu_island((*member)->gpu)->island =
				gpu_island(each->members.items[0]->gpu);
		}
	}
}

static int compare_comms(const void *a, const void *b)
{
	return compare_sizes(*(struct communicator *const *)a, *(struct communicator *const *)b);
}

static void make_jobs(struct cluster *cluster)
{
	size_t *job_of_root = xcalloc(cluster->gpus.len, sizeof(*job_of_root)); /* its index + 1 */

	vec_for_each (member, &cluster->members)
		gpu_job(member->gpu)->job = gpu_job(member->comm->members->gpu);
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
		/* In the order of ranks, whatever the order of the input. */
		vec_for_each (comm, &job->comms) {
			for_each_member(member, *comm)
			{
				if (member == member->gpu->members[0])
					*vec_push(&job->gpus) = member->gpu;
			}
		}
	}
	free(job_of_root);
}

static int compare_ips(const void *a, const void *b)
{
	return strcmp(((const struct host_ip *)a)->ip, ((const struct host_ip *)b)->ip);
}

static void index_ips(struct cluster *cluster)
{
	size_t kept = 0;

	vec_for_each (snapshot, &cluster->snapshots) {
		vec_for_each (ip, &(*snapshot)->ips)
			*vec_push(&cluster->ips) = (struct host_ip){ *ip, *snapshot };
	}
	vec_sort(&cluster->ips, compare_ips);
	vec_for_each (each, &cluster->ips) {
		struct host_ip *last = kept ? &cluster->ips.items[kept - 1] : NULL;

		if (!last || compare_ips(each, last))
			cluster->ips.items[kept++] = *each;
		else if (last->snapshot && strcmp(last->snapshot->host, each->snapshot->host) != 0)
			last->snapshot = NULL;
	}
	cluster->ips.len = kept;
}

const struct snapshot *cluster_snapshot_at(const struct cluster *cluster, const char *ip)
{
	const struct host_ip key = { .ip = ip }, *found = NULL;

	if (cluster->ips.len)
		found = bsearch(&key, cluster->ips.items, cluster->ips.len, sizeof(key),
				compare_ips);
	return found ? found->snapshot : NULL;
}

void cluster_link(struct cluster *cluster)
{
	judge_completeness(cluster);
	vec_sort(&cluster->members, compare_members);
	drop_repeats(cluster);
	make_comms(cluster);
	attach_ends(cluster);
	make_gpus(cluster);
	vec_for_each (comm, &cluster->comms)
		make_nodes(comm);
	make_jobs(cluster);
	index_ips(cluster);
}

static void free_snapshot(void *data)
{
	struct snapshot *snapshot = data;

	vec_for_each (ip, &snapshot->ips)
		free(*ip);
	vec_free(&snapshot->ips);
	free(snapshot->host);
	free(snapshot);
}

static void free_process(void *data)
{
	struct seen_process *process = data;

	free(process->name);
	free(process->job);
	free(process->disk_wait);
	free(process->problem);
	free(process);
}

void cluster_free(struct cluster *cluster)
{
	vec_for_each (job, &cluster->jobs) {
		vec_free(&job->gpus);
		vec_free(&job->comms);
	}
	vec_for_each (comm, &cluster->comms) {
		vec_for_each (node, &comm->nodes)
			vec_free(&node->members);
		vec_free(&comm->nodes);
	}
	vec_for_each (member, &cluster->members)
		member_free(member);
	vec_for_each (end, &cluster->ends)
		free(end->peer_ip);
	tdestroy(cluster->process_tree, free_process);
	tdestroy(cluster->snapshot_tree, free_snapshot);
	free(cluster->members_by_gpu);
	vec_free(&cluster->ips);
	vec_free(&cluster->jobs);
	vec_free(&cluster->gpus);
	vec_free(&cluster->comms);
	vec_free(&cluster->ends);
	vec_free(&cluster->members);
	vec_free(&cluster->processes);
	vec_free(&cluster->snapshots);
}
