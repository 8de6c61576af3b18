#include "backends/nccl/identity.h"
#include "backends/nccl/sampler.h"
#include "backends/torch/reader.h"

/*
 * The gaps grow fourfold from the first, so the last try comes 85 seconds after the communicator.
 * A process that has shown no group is likely to have no PyTorch, and gets fewer.
 */
enum { MAX_TRIES = 6, TRIES_WITHOUT_GROUP = 3 };
static const uint64_t FIRST_GAP_NS = 250 * NS_PER_MS;
/*
 * A process that makes communicators all the time gets one part in this of a core for lookups. It
 * may run ahead of that share by BURST_NS, so that a job's first groups are named at once.
 */
enum { LOOKUP_SHARE = 100, UNHURRIED_LOOKUP_SHARE = 2000 };
static const uint64_t BURST_NS = 180 * NS_PER_SEC;

struct unnamed_comm {
	uint64_t hash, address;
	int rank;
	uint64_t row;	   /* tells it from a later one with the same hash */
	bool is_looked_up; /* it was there before the latest lookup began, so the address was its
			      own */
};

struct identity_lookup {
	pid_t pid;
	bool found;
	struct torch_identity identity;
	uint64_t cost_ns;
};

static void look_up(void *data)
{
	struct identity_lookup *lookup = data;
	uint64_t start_ns = cpu_ns();

	lookup->found = torch_identify(lookup->pid, &lookup->identity);
	lookup->cost_ns = cpu_ns() - start_ns;
}

static void free_lookup(void *data)
{
	struct identity_lookup *lookup = data;

	if (lookup->found)
		torch_identity_free(&lookup->identity);
	free(lookup);
}

/* NULL once the communicator is gone. */
static struct account *account_of(const struct sampler *sampler, const struct unnamed_comm *comm)
{
	const struct rank *rank = rank_find(sampler, comm->hash, comm->rank);

	return rank && rank->account && rank->account->row.id == comm->row ? rank->account : NULL;
}

void identity_add_comm(struct sampler *sampler, const struct rank *rank, uint64_t address)
{
	struct identity_search *search = &sampler->identity;
	struct tracee *tracee = sampler->tracee;
	const struct row *row = &rank->account->row;

	*vec_push(&search->unnamed) =
		(struct unnamed_comm){ row->who.comm, address, row->who.rank, row->id, false };
	search->tries = 0;
	search->due_ns = 0;
	if (claim_add_comm(&tracee->process->claim, row->comm_size, row->who.gpu))
		traced_settle_ranks(tracee->tracer);
}

static void name_comms(struct sampler *sampler, const struct torch_identity *identity)
{
	struct hashmap name_at = { 0 };

	vec_for_each (group, &identity->groups)
		*hashmap_slot(&name_at, KEY(group->address)) = group->name;
	vec_for_each (comm, &sampler->identity.unnamed) {
		const char *name = hashmap_get(&name_at, KEY(comm->address));
		struct account *account = account_of(sampler, comm);

		if (name && account && !account->group && comm->is_looked_up)
			account->group = xstrdup(name);
	}
	hashmap_free(&name_at, NULL);
}

static void finish_lookup(struct sampler *sampler)
{
	struct identity_search *search = &sampler->identity;
	const struct identity_lookup *lookup = search->lookup;
	struct tracee *tracee = sampler->tracee;

	if (lookup->found) {
		tracee->process->claim.grouped =
			(struct trainer){ RANK_FROM_GROUP, lookup->identity.rank,
					  lookup->identity.world_size, 0 };
		traced_settle_ranks(tracee->tracer);
		name_comms(sampler, &lookup->identity);
	}

	uint64_t share = tracee->tracer->options.unhurried ? UNHURRIED_LOOKUP_SHARE : LOOKUP_SHARE;
	/* The first also looks up PyTorch's symbols, which says nothing of the next one's cost. */
	search->paid_ns =
		MAX(search->paid_ns, now_ns()) + MIN(share * lookup->cost_ns, BURST_NS / 3);
	task_release(search->task);
	search->task = NULL;
}

static void start_lookup(struct sampler *sampler)
{
	struct identity_search *search = &sampler->identity;

	search->lookup = xcalloc(1, sizeof(*search->lookup));
	search->lookup->pid = tracee_pid(sampler->tracee);
	search->task = task_start(look_up, free_lookup, search->lookup);
	search->due_ns = now_ns() + (FIRST_GAP_NS << 2 * MIN(search->tries, MAX_TRIES));
	if (!search->task) {
		free(search->lookup);
		return;
	}
	search->tries++;
	vec_for_each (comm, &search->unnamed)
		comm->is_looked_up = true;
}

static bool is_due(const struct sampler *sampler)
{
	const struct identity_search *search = &sampler->identity;
	bool has_group = sampler->tracee->process->claim.grouped.source;
	uint64_t now = now_ns();

	return search->tries < (has_group ? MAX_TRIES : TRIES_WITHOUT_GROUP) &&
	       now >= search->due_ns && search->paid_ns <= now + BURST_NS;
}

void identity_step(struct sampler *sampler, bool at_once)
{
	struct identity_search *search = &sampler->identity;

	if (search->task && task_wait(search->task, 0))
		finish_lookup(sampler);
	for (size_t i = search->unnamed.len; i--;) {
		const struct account *account = account_of(sampler, &search->unnamed.items[i]);

		if (!account || account->group)
			vec_swap_remove(&search->unnamed, i);
	}
	if (!search->task && search->unnamed.len && (at_once || is_due(sampler)))
		start_lookup(sampler);
}

bool identity_is_busy(const struct sampler *sampler)
{
	return sampler->identity.task && !task_wait(sampler->identity.task, 0);
}

void identity_free(struct identity_search *search)
{
	task_release(search->task);
	vec_free(&search->unnamed);
}
