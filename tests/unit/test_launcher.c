/* What a launcher's environment says, by each launcher's own manual. */
#include "proc/launcher.h"
#include "unit.h"
#include <string.h>

#define TORCHRUN "WORLD_SIZE=16 LOCAL_WORLD_SIZE=8 MASTER_ADDR=n1 MASTER_PORT=29500 "
#define STEP "SLURM_JOB_ID=88 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_STEP_NUM_TASKS=2 "
#define OMPI "OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_SIZE=2 "

/* Blanks stand for the NULs between variables, or between the words of a command. */
static char *with_nuls(const char *text)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strchr(at, ' '));)
		*at++ = '\0';
	return copy;
}

static struct launcher_word parse(const char *variables)
{
	char *text = with_nuls(variables);
	struct launcher_word word = launcher_parse(text, strlen(variables));

	free(text);
	return word;
}

static void the_innermost_launcher_gives_the_rank(UNUSED void **state)
{
	static const struct {
		const char *variables;
		enum rank_source source;
		int rank, world_size;
	} examples[] = {
		{ TORCHRUN "RANK=9", RANK_FROM_TORCHRUN, 9, 16 },
		{ STEP "SLURM_PROCID=1 LOCAL_RANK=1 " TORCHRUN "RANK=9", RANK_FROM_TORCHRUN, 9,
		  16 },
		{ STEP "SLURM_PROCID=1 " OMPI "OMPI_COMM_WORLD_RANK=3", RANK_FROM_MPI, 3, 4 },
		{ "MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=3", RANK_FROM_MPI, 2, 3 },
		{ "PMI_RANK=5 PMI_SIZE=6", RANK_FROM_MPI, 5, 6 },
		{ STEP "PMIX_RANK=1 SLURM_PROCID=1", RANK_FROM_MPI, 1, 2 },
		{ STEP "SLURM_PROCID=1", RANK_FROM_SLURM, 1, 2 },
		{ "SLURM_PROCID=1 SLURM_NTASKS=2", RANK_FROM_SLURM, 1, 2 },
		/* A step with fewer tasks than its job, and a world size without a rank. */
		{ "SLURM_PROCID=1 SLURM_STEP_ID=3 SLURM_NTASKS=64 SLURM_STEP_NUM_TASKS=2 WORLD_SIZE=8",
		  RANK_FROM_SLURM, 1, 2 },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
		struct trainer trainer = parse(examples[i].variables).trainer;

		assert_int_equal(trainer.source, examples[i].source);
		assert_int_equal(trainer.rank, examples[i].rank);
		assert_int_equal(trainer.world_size, examples[i].world_size);
	}
}

static void what_is_no_rank_gives_none(UNUSED void **state)
{
	static const char *const examples[] = {
		"",
		"RANK=1",
		"LOCAL_RANK=1 WORLD_SIZE=2",
		"NODE_RANK=0 WORLD_SIZE=2",
		"RANK= WORLD_SIZE=2",
		"RANK=-1 WORLD_SIZE=2",
		"RANK=1x WORLD_SIZE=2",
		"RANK=0 WORLD_SIZE=0",
		"RANK=4294967297 WORLD_SIZE=4294967298",
		"RANK=0 WORLD_SIZE=99999999999999999999",
		"PMIX_RANK=1",
		(STEP "SLURM_PROCID=1 RANK=2 WORLD_SIZE=2"),
		"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=88 ENVIRONMENT=BATCH",
		"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=88 SLURM_STEP_ID=4294967290",
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++)
		assert_int_equal(parse(examples[i]).trainer.source, RANK_FROM_NOTHING);
}

/* Each row is one launch, as two of its ranks see it. */
static void a_launch_is_the_same_on_its_ranks_and_on_no_others(UNUSED void **state)
{
	static const char *const launches[][2] = {
		{ TORCHRUN "RANK=0", TORCHRUN "RANK=9 GROUP_RANK=1 HOSTNAME=pod-1 TOKEN=secret" },
		{ "MASTER_PORT=29501 RANK=0 " TORCHRUN, "MASTER_PORT=29501 RANK=9 " TORCHRUN },
		{ "MASTER_ADDR=n2 RANK=0 " TORCHRUN, "MASTER_ADDR=n2 RANK=9 " TORCHRUN },
		{ "WORLD_SIZE=24 RANK=0 " TORCHRUN, "WORLD_SIZE=24 RANK=9 " TORCHRUN },
		{ TORCHRUN "RANK=0 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=1",
		  TORCHRUN "RANK=9 TORCHELASTIC_RUN_ID=none TORCHELASTIC_RESTART_COUNT=0" },
		{ TORCHRUN "RANK=0 TORCHELASTIC_RUN_ID=a SLURM_JOB_ID=1",
		  TORCHRUN "RANK=9 TORCHELASTIC_RUN_ID=a SLURM_JOB_ID=2" },
		{ TORCHRUN "RANK=0 TORCHELASTIC_RUN_ID=b",
		  TORCHRUN "RANK=9 TORCHELASTIC_RUN_ID=b" },
		{ TORCHRUN "RANK=0 SLURM_JOB_ID=1 SLURM_STEP_ID=0",
		  TORCHRUN "RANK=9 SLURM_JOB_ID=1 SLURM_STEP_ID=1" },
		{ TORCHRUN "RANK=0 SLURM_JOB_ID=2", TORCHRUN "RANK=9 SLURM_JOB_ID=2" },
		{ STEP "SLURM_PROCID=0", STEP "SLURM_PROCID=1" },
		{ "SLURM_STEP_ID=1 SLURM_PROCID=0 " STEP, "SLURM_STEP_ID=1 SLURM_PROCID=1 " STEP },
		{ OMPI
		  "OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=7 OMPI_MCA_orte_precondition_transports=1",
		  OMPI "OMPI_COMM_WORLD_RANK=3 PMIX_NAMESPACE=7 SLURM_JOB_ID=88 SLURM_STEP_ID=0" },
		{ OMPI "OMPI_COMM_WORLD_RANK=0 PMIX_NAMESPACE=8",
		  OMPI "OMPI_COMM_WORLD_RANK=3 PMIX_NAMESPACE=8" },
	};

	for (size_t i = 0; i < ARRAY_LEN(launches); i++) {
		struct launcher_word word = parse(launches[i][0]);

		assert_true(word.trainer.launch && !word.on_loopback && !word.on_one_node);
		for (size_t j = 0; j < ARRAY_LEN(launches); j++)
			assert_int_equal(word.trainer.launch ==
						 parse(launches[j][1]).trainer.launch,
					 i == j);
	}
	assert_int_equal(parse("RANK=0 WORLD_SIZE=2").trainer.launch, 0);
}

static void a_launch_can_be_limited_to_its_host(UNUSED void **state)
{
	assert_true(parse("MASTER_ADDR=localhost RANK=0 " TORCHRUN).on_loopback);
	assert_true(parse("MASTER_ADDR=127.0.1.1 RANK=0 " TORCHRUN).on_loopback);
	assert_true(parse("MASTER_ADDR=::1 RANK=0 " TORCHRUN).on_loopback);
	assert_true(parse("LOCAL_WORLD_SIZE=16 RANK=0 " TORCHRUN).on_one_node);
	assert_true(parse("PMI_RANK=0 PMI_SIZE=2 MPI_LOCALNRANKS=2").on_one_node);
}

static void a_launcher_is_known_by_its_command(UNUSED void **state)
{
	static const struct {
		const char *words;
		bool is_launcher;
	} examples[] = {
		{ "/usr/bin/python3.11 /opt/bin/torchrun --nnodes=2 train.py", true },
		{ "python -u -m torch.distributed.run train.py", true },
		{ "python3 -m deepspeed.launcher.launch train.py", true },
		{ "python -u train.py torchrun", false },
		{ "bash -c torchrun", false },
		{ "python /opt/torchrun/train.py", false },
		{ "python -u", false },
		{ "", false },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
		char *words = with_nuls(examples[i].words);

		assert_int_equal(launcher_is_command(words, strlen(examples[i].words)),
				 examples[i].is_launcher);
		free(words);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_innermost_launcher_gives_the_rank),
		cmocka_unit_test(what_is_no_rank_gives_none),
		cmocka_unit_test(a_launch_is_the_same_on_its_ranks_and_on_no_others),
		cmocka_unit_test(a_launch_can_be_limited_to_its_host),
		cmocka_unit_test(a_launcher_is_known_by_its_command),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
