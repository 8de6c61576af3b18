/* Which process of a family is the rank. Each family is settled in many orders. */
#include "model/claim.h"
#include "unit.h"

enum { NONE = -1, MAX_PROCESSES = 8, LAUNCHER = 1 };

/* A process. Its pid is its age too. */
struct relative {
	pid_t pid, parent;
	int expected; /* its rank, or NONE */
	enum claimant kind;
	struct told_rank told;
	int comm, gpus; /* the size of its communicator on each of so many GPUs */
	struct trainer grouped;
	bool is_fork;
};

#define TOLD(number, ...) .told = { .trainer = { RANK_FROM_TORCHRUN, number, 8, 77 }, __VA_ARGS__ }
#define TASK(number, ...) .told = { .trainer = { RANK_FROM_SLURM, number, 2, 88 }, __VA_ARGS__ }
#define GROUPED(number) .grouped = { RANK_FROM_GROUP, number, 8, 0 }
#define LOADED CLAIMANT_WITH_LIBRARY
#define CHECK(...) check((const struct relative[MAX_PROCESSES]){ __VA_ARGS__ })

static struct rank_claim claim_for(const struct relative *process)
{
	struct rank_claim claim = { process->pid,
				    process->parent,
				    process->pid,
				    process->is_fork,
				    process->kind,
				    process->told,
				    .grouped = process->grouped };

	for (int gpu = 0; process->comm && gpu < MAX(process->gpus, 1); gpu++)
		claim_add_comm(&claim, process->comm, gpu);
	return claim;
}

static void check(const struct relative *processes)
{
	for (uint64_t seed = 0; seed < 50; seed++) {
		struct rank_claim claims[MAX_PROCESSES], *order[MAX_PROCESSES] = { 0 };
		size_t count = 0;

		for (; processes[count].pid; count++) {
			size_t place = scramble(seed << 8 | count) % (count + 1);

			claims[count] = claim_for(&processes[count]);
			order[count] = order[place];
			order[place] = &claims[count];
		}
		claims_settle(order, count);
		for (size_t i = 0; i < count; i++)
			assert_int_equal(claims[i].trainer.source ? claims[i].trainer.rank : NONE,
					 processes[i].expected);
	}
}

static void wrappers_and_workers_are_no_ranks(UNUSED void **state)
{
	/* A shell, the trainer, a spawned loader and a compile worker: with a communicator, before
	 * one, */
	for (int comm = 8; comm >= 0; comm -= 8)
		CHECK({ 10, LAUNCHER, NONE, CLAIMANT_OTHER, TOLD(3) },
		      { 11, 10, 3, LOADED, TOLD(3), comm },
		      { 12, 11, NONE, LOADED, TOLD(3, .is_heir = true) },
		      { 13, 11, NONE, LOADED, TOLD(3, .is_heir = true) });
	/* and before it has imported PyTorch, with a helper beside it and one below it. */
	CHECK({ 10, LAUNCHER, NONE, CLAIMANT_OTHER, TOLD(3) },
	      { 11, 10, NONE, CLAIMANT_OTHER, TOLD(3) }, { 12, 10, 3, CLAIMANT_PYTHON, TOLD(3) },
	      { 13, 12, NONE, CLAIMANT_OTHER, TOLD(3) });
	/* The one that uses NCCL is the rank, though its parent has loaded it too. */
	CHECK({ 10, LAUNCHER, NONE, LOADED, TOLD(3) },
	      { 11, 10, 3, LOADED, TOLD(3, .is_heir = true), 8 });
	/* A worker that is looked at alone. */
	CHECK({ 12, 11, NONE, LOADED, TOLD(3, .is_heir = true) });
	/* Nothing tells which of two is the trainer. */
	CHECK({ 11, 10, NONE, LOADED, TOLD(3) }, { 12, 10, NONE, LOADED, TOLD(3) });
}

static void a_launcher_under_srun_is_no_rank(UNUSED void **state)
{
	CHECK({ 10, LAUNCHER, NONE, LOADED, TASK(1, .is_launcher = true) });
	CHECK({ 9, LAUNCHER, NONE, CLAIMANT_OTHER, TASK(1) }, { 10, 9, NONE, LOADED, TASK(1) },
	      { 11, 10, 4, LOADED, TOLD(4, .launcher = 10) },
	      { 12, 10, 5, CLAIMANT_PYTHON, TOLD(5, .launcher = 10) });
	/* mp.spawn tells its children nothing that their first environment would show. */
	CHECK({ 10, LAUNCHER, NONE, LOADED, TASK(1) }, { 11, 10, NONE, LOADED, TASK(1), 8 },
	      { 12, 10, NONE, LOADED, TASK(1) });
	CHECK({ 10, LAUNCHER, NONE, LOADED, TASK(1) }, { 11, 10, 4, LOADED, TASK(1), GROUPED(4) },
	      { 12, 10, NONE, LOADED, TASK(1) });
}

static void a_number_that_nccl_contradicts_is_dropped(UNUSED void **state)
{
	CHECK({ 10, LAUNCHER, NONE, LOADED, TOLD(3), 9 }, { 11, LAUNCHER, 4, LOADED, TOLD(4), 2 });
	CHECK({ 10, LAUNCHER, NONE, LOADED, TOLD(3), 2, .gpus = 2 });
	CHECK({ 10, LAUNCHER, NONE, LOADED, TOLD(3), 8 }, { 11, 10, NONE, LOADED, TOLD(3), 1 });
	/* Two jobs whose launches have no name. */
	CHECK({ 10, 1, 0, LOADED, { { RANK_FROM_MPI, 0, 2, 0 }, .launcher = 1 }, .comm = 2 },
	      { 11, 2, 0, LOADED, { { RANK_FROM_MPI, 0, 2, 0 }, .launcher = 2 }, .comm = 2 });
}

static void a_twin_that_exits_leaves_the_other_without_a_number(UNUSED void **state)
{
	struct rank_claim first = claim_for(&(struct relative){ 10, 1, TOLD(3), 8 });
	struct rank_claim second = claim_for(&(struct relative){ 11, 1, TOLD(3), 8 });
	struct rank_claim *both[] = { &first, &second };

	claims_settle(both, 2);
	claims_settle(both, 1);
	assert_int_equal(first.trainer.source, RANK_FROM_NOTHING);
	assert_int_equal(first.refutation, REFUTED_BY_TWIN);
}

static void a_process_group_outranks_the_environment(UNUSED void **state)
{
	struct rank_claim agreeing = claim_for(&(struct relative){ 10, 1, TOLD(3), GROUPED(3) });
	struct rank_claim differing = claim_for(&(struct relative){ 11, 1, TOLD(4), GROUPED(5) });

	claims_settle((struct rank_claim *[]){ &agreeing, &differing }, 2);
	assert_true(
		trainer_equals(&agreeing.trainer, &(struct trainer){ RANK_FROM_GROUP, 3, 8, 77 }));
	assert_true(
		trainer_equals(&differing.trainer, &(struct trainer){ RANK_FROM_GROUP, 5, 8, 0 }));

	/* What the children of mp.spawn inherit is right for one of them, by chance. */
	struct rank_claim lucky =
		claim_for(&(struct relative){ 12, 1, TOLD(4, .is_heir = true), GROUPED(4) });
	claims_settle((struct rank_claim *[]){ &lucky, &differing }, 2);
	assert_true(trainer_equals(&lucky.trainer, &(struct trainer){ RANK_FROM_GROUP, 4, 8, 0 }));

	/* A forked loader has a copy of the groups. A forked rank has made its own. */
	CHECK({ 10, 1, 3, LOADED, GROUPED(3) },
	      { 11, 10, NONE, LOADED, GROUPED(3), .is_fork = true });
	CHECK({ 11, 10, NONE, LOADED, GROUPED(3), .is_fork = true });
	CHECK({ 10, 1, NONE, .kind = LOADED }, { 11, 10, 3, LOADED, GROUPED(3), .is_fork = true });
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wrappers_and_workers_are_no_ranks),
		cmocka_unit_test(a_launcher_under_srun_is_no_rank),
		cmocka_unit_test(a_number_that_nccl_contradicts_is_dropped),
		cmocka_unit_test(a_twin_that_exits_leaves_the_other_without_a_number),
		cmocka_unit_test(a_process_group_outranks_the_environment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
