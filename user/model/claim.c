#include "model/claim.h"
#include "base/hashmap.h"

/* The processes that were told the same. */
struct family {
	size_t users; /* of NCCL or of a process group */
	enum refutation refutation;
	const struct rank_claim *likeliest; /* which counts only if there is no user */
	bool is_tied;			    /* that one has a sibling which is as likely */
	bool starts_ranks;
};

struct settlement {
	struct hashmap claim_of_pid, families;
};

bool claim_add_comm(struct rank_claim *claim, int size, int gpu)
{
	struct rank_claim before = *claim;

	claim->largest_comm = MAX(claim->largest_comm, MAX(size, 1));
	if (gpu >= 0 && !claim->gpus)
		claim->first_gpu = gpu;
	if (gpu >= 0)
		claim->gpus = MAX(claim->gpus, gpu == claim->first_gpu ? 1 : 2);
	return claim->largest_comm != before.largest_comm || claim->gpus != before.gpus;
}

static const struct rank_claim *claim_of(const struct settlement *settlement, pid_t pid)
{
	return hashmap_get(&settlement->claim_of_pid, KEY(pid));
}

/* NULL if it was told nothing. */
static struct family *family_of(struct settlement *settlement, const struct rank_claim *claim)
{
	const struct trainer *told = &claim->told.trainer;
	const uint64_t key[] = { told->launch ?: (uint64_t)claim->told.launcher, told->source,
				 told->rank, told->world_size };

	if (!told->source)
		return NULL;

	void **slot = hashmap_slot(&settlement->families, KEY(key));
	return *slot = *slot ?: xcalloc(1, sizeof(struct family));
}

/* A fork has a copy of its parent's groups. They are its own if it has made them since. */
static bool has_own_group(const struct settlement *settlement, const struct rank_claim *claim)
{
	const struct rank_claim *parent = claim_of(settlement, claim->parent);

	return claim->grouped.source &&
	       (claim->largest_comm || !claim->is_fork ||
		(parent && !parent->grouped.source && !parent->largest_comm));
}

static bool agrees_with_group(const struct rank_claim *claim)
{
	return claim->told.trainer.source && claim->told.trainer.rank == claim->grouped.rank &&
	       claim->told.trainer.world_size == claim->grouped.world_size;
}

static void add_user(struct family *family, const struct rank_claim *claim)
{
	enum refutation refutation = claim->refutation;

	if (claim->largest_comm > claim->told.trainer.world_size)
		refutation = REFUTED_BY_SIZE;
	else if (claim->gpus > 1)
		refutation = REFUTED_BY_GPUS;
	else if (claim->grouped.source && !agrees_with_group(claim))
		refutation = REFUTED_BY_GROUP;
	else if (family->users)
		refutation = REFUTED_BY_TWIN;
	family->refutation = family->refutation ?: refutation;
	family->users++;
}

/* Of one kind the oldest is taken: an ancestor is older than the workers that it has started. */
static void add_bystander(const struct settlement *settlement, struct family *family,
			  const struct rank_claim *claim)
{
	const struct rank_claim *best = family->likeliest;

	/* Its parent is the likelier one, though it is not among those that are looked at. */
	if (claim->told.is_heir && !claim_of(settlement, claim->parent))
		return;
	if (!best || (COMPARE(claim->kind, best->kind) ?: COMPARE(best->start_ticks, claim->start_ticks) ?: COMPARE(claim->pid == best->parent, best->pid == claim->parent) ?: COMPARE(best->pid, claim->pid)) > 0)
		family->likeliest = claim;
}

static void add_member(struct settlement *settlement, const struct rank_claim *claim)
{
	const struct rank_claim *launcher = claim_of(settlement, claim->told.launcher);
	struct family *family = family_of(settlement, claim);
	struct family *above = family && launcher ? family_of(settlement, launcher) : NULL;

	if (above && above != family)
		above->starts_ranks = true;
	if (!family)
		return;
	if (claim->told.is_launcher)
		family->refutation = REFUTED_BY_LAUNCHER;
	else if (claim->largest_comm || has_own_group(settlement, claim))
		add_user(family, claim);
	else
		add_bystander(settlement, family, claim);
}

static void look_for_tie(struct family *family, const struct rank_claim *claim)
{
	const struct rank_claim *best = family ? family->likeliest : NULL;

	if (best && best != claim && best->kind == claim->kind && best->parent == claim->parent)
		family->is_tied = true;
}

static void conclude_claim(struct settlement *settlement, struct rank_claim *claim)
{
	const struct family *family = family_of(settlement, claim);

	claim->trainer = (struct trainer){ 0 };
	claim->is_worker = family && family->users && !family->refutation && claim->told.is_heir &&
			   !claim->largest_comm && !has_own_group(settlement, claim);
	if (has_own_group(settlement, claim)) {
		claim->trainer = claim->grouped;
		/* One of mp.spawn's children can agree by chance with what they all inherited. */
		if (family && agrees_with_group(claim) &&
		    !(claim->told.is_heir && family->refutation))
			claim->trainer.launch = claim->told.trainer.launch;
		return;
	}
	if (!family)
		return;
	if (claim->largest_comm)
		claim->refutation = family->refutation;
	if (!family->refutation &&
	    (claim->largest_comm || (!family->users && family->likeliest == claim &&
				     !family->is_tied && !family->starts_ranks)))
		claim->trainer = claim->told.trainer;
}

void claims_settle(struct rank_claim *const *claims, size_t count)
{
	struct settlement settlement = { 0 };

	for (size_t i = 0; i < count; i++)
		*hashmap_slot(&settlement.claim_of_pid, KEY(claims[i]->pid)) = claims[i];
	for (size_t i = 0; i < count; i++)
		add_member(&settlement, claims[i]);
	for (size_t i = 0; i < count; i++)
		look_for_tie(family_of(&settlement, claims[i]), claims[i]);
	for (size_t i = 0; i < count; i++)
		conclude_claim(&settlement, claims[i]);
	hashmap_free(&settlement.claim_of_pid, NULL);
	hashmap_free(&settlement.families, free);
}

const char *refutation_text(enum refutation refutation)
{
	static const char *const texts[] = {
		[REFUTED_BY_NOTHING] = "",
		[REFUTED_BY_SIZE] = "a communicator has more ranks than that",
		[REFUTED_BY_GPUS] = "that number would stand for several GPUs",
		[REFUTED_BY_TWIN] = "so does that of another process that uses NCCL",
		[REFUTED_BY_LAUNCHER] = "that is the number of its launcher",
		[REFUTED_BY_GROUP] = "so does that of a process to which PyTorch gives another",
	};

	return texts[refutation];
}
