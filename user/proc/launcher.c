#include "proc/launcher.h"
#include "base/file.h"
#include "model/nccl.h"
#include "proc/status.h"
#include <string.h>

enum { MAX_WRAPPERS = 16 }; /* processes between a launcher and a rank, such as shells */

/* Slurm numbers its batch, extern and interactive steps from here on. None of them runs tasks. */
#define FIRST_SPECIAL_STEP 0xfffffff0

struct environment {
	const char *text;
	size_t length;
};

/* The variables in which a launcher gives a rank, the ranks in all, and those on this node. */
struct convention {
	enum rank_source source;
	const char *rank, *world_size, *local_size;
};

/* The innermost launcher comes first: mpirun and srun can start torchrun, and srun mpirun. */
static const struct convention conventions[] = {
	{ RANK_FROM_TORCHRUN, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE" },
	{ RANK_FROM_MPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
	  "OMPI_COMM_WORLD_LOCAL_SIZE" },
	{ RANK_FROM_MPI, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE",
	  "MV2_COMM_WORLD_LOCAL_SIZE" },
	{ RANK_FROM_MPI, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS" },
	{ RANK_FROM_MPI, "PMIX_RANK", "SLURM_STEP_NUM_TASKS", NULL }, /* PMIx exports no size */
	{ RANK_FROM_SLURM, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL },
	{ RANK_FROM_SLURM, "SLURM_PROCID", "SLURM_NTASKS", NULL },
};

/* Names of an MPI job. Open MPI's transport key would serve too, but is a secret. */
static const char *const mpi_job_variables[] = { "PMIX_NAMESPACE",   "OMPI_MCA_ess_base_jobid",
						 "PMI_JOBID",	     "PALS_APID",
						 "I_MPI_HYDRA_UUID", "MPIRUN_ID" };

/* "" if it is not set. */
static const char *value_of(struct environment environment, const char *name)
{
	return (name ? environment_value(environment.text, environment.length, name) : NULL) ?: "";
}

/* Negative unless it is a plain decimal number. */
static int64_t number_of(struct environment environment, const char *name)
{
	const char *text = value_of(environment, name);
	size_t digits = strspn(text, "0123456789");

	return digits && digits <= 10 && !text[digits] ? strtoll(text, NULL, 10) : -1;
}

/* Slurm tells a batch script, and the shell of salloc, that it is task 0 of the whole job. */
static bool is_slurm_task(struct environment environment)
{
	int64_t step = number_of(environment, "SLURM_STEP_ID");

	return step < 0 ? !*value_of(environment, "ENVIRONMENT") : step < FIRST_SPECIAL_STEP;
}

static bool is_loopback(const char *address)
{
	static const char *const others[] = {
		"localhost", "localhost.localdomain", "ip6-localhost", "::1", "[::1]", "0.0.0.0",
		"::"
	};

	for (size_t i = 0; i < ARRAY_LEN(others); i++) {
		if (!strcasecmp(address, others[i]))
			return true;
	}
	return !strncmp(address, "127.", 4);
}

/*
 * Ranks that meet at one address and port are one launch, even if several job steps started them.
 * The restart count is left out: each node's torchrun counts only the failures that it saw itself.
 */
static uint64_t name_by_master(struct environment environment, struct launcher_word *word)
{
	const char *address = value_of(environment, "MASTER_ADDR");
	const char *run_id = value_of(environment, "TORCHELASTIC_RUN_ID");
	bool has_run_id = *run_id && strcmp(run_id, "none") != 0;

	if (!*address)
		return 0;
	word->on_loopback = is_loopback(address);

	uint64_t hash = scramble_text(0, word->on_loopback ? "" : address);
	hash = scramble_text(hash, value_of(environment, "MASTER_PORT"));
	hash = scramble_text(hash, run_id);
	/* An elastic launch, or a heterogeneous job, can span several of Slurm's job numbers. */
	return has_run_id || *value_of(environment, "SLURM_HET_SIZE")
		       ? hash
		       : scramble_text(hash, value_of(environment, "SLURM_JOB_ID"));
}

static uint64_t name_by_mpi_job(struct environment environment)
{
	for (size_t i = 0; i < ARRAY_LEN(mpi_job_variables); i++) {
		const char *name = value_of(environment, mpi_job_variables[i]);

		if (*name)
			return scramble_text(scramble_text(0, mpi_job_variables[i]), name);
	}
	return 0;
}

static uint64_t name_by_slurm_step(struct environment environment)
{
	const char *job = value_of(environment, "SLURM_JOB_ID");

	return *job ? scramble_text(scramble_text(0, job), value_of(environment, "SLURM_STEP_ID"))
		    : 0;
}

static uint64_t name_launch(struct environment environment, struct launcher_word *word)
{
	enum rank_source source = word->trainer.source;
	uint64_t hash = source == RANK_FROM_TORCHRUN ? name_by_master(environment, word) : 0;

	if (!hash && source != RANK_FROM_SLURM)
		hash = name_by_mpi_job(environment);
	hash = hash ?: name_by_slurm_step(environment) ?: name_by_master(environment, word);
	return hash ? scramble(hash + word->trainer.world_size) : 0;
}

struct launcher_word launcher_parse(const char *text, size_t length)
{
	struct environment environment = { text, length };
	struct launcher_word word = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(conventions); i++) {
		const struct convention *convention = &conventions[i];
		int64_t rank = number_of(environment, convention->rank);
		int64_t size = number_of(environment, convention->world_size);

		if (rank < 0 || size < 0 ||
		    (convention->source == RANK_FROM_SLURM && !is_slurm_task(environment)))
			continue;
		/* An outer launcher's number would be that of a node, so none is tried. */
		if (rank >= size || size > MAX_RANKS)
			break;
		word.trainer = (struct trainer){ convention->source, rank, size, 0 };
		word.on_one_node =
			size == 1 || number_of(environment, convention->local_size) == size;
		word.by_torchrun = convention->source == RANK_FROM_TORCHRUN &&
				   *value_of(environment, "TORCHELASTIC_RUN_ID");
		word.trainer.launch = name_launch(environment, &word);
		break;
	}
	return word;
}

static struct launcher_word read_word(pid_t pid)
{
	size_t length;
	char *text = environment_load(pid, &length);
	struct launcher_word word = launcher_parse(text, length);

	environment_free(text, length);
	return word;
}

static const char *base_name(const char *path)
{
	return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

bool launcher_is_command(const char *words, size_t length)
{
	static const char *const launchers[] = {
		"torchrun",  "torch.distributed.run",	  "torch.distributed.launch",
		"deepspeed", "deepspeed.launcher.launch", "accelerate"
	};
	const char *word = words, *end = words + length;

	/* A script or a module follows the interpreter's options. */
	if (length && !strncmp(base_name(word), "python", 6)) {
		do
			word += strlen(word) + 1;
		while (word < end && word[0] == '-');
	}
	for (size_t i = 0; word < end && i < ARRAY_LEN(launchers); i++) {
		if (!strcmp(base_name(word), launchers[i]))
			return true;
	}
	return false;
}

/* Sets `launcher` and `is_heir`, and gives the time at which the launcher started. */
static uint64_t trace_ancestors(pid_t pid, pid_t parent, struct told_rank *told)
{
	struct process_stat stat = { .parent = parent };

	for (int depth = 0; depth < MAX_WRAPPERS && stat.parent; depth++) {
		told->launcher = stat.parent;

		struct trainer above = read_word(told->launcher).trainer;
		if (process_stat(told->launcher, &stat) || !trainer_equals(&above, &told->trainer))
			break;
		told->is_heir |= processes_run_same_program(pid, told->launcher);
	}
	return stat.start_ticks;
}

struct told_rank launcher_read(pid_t pid)
{
	struct launcher_word word = read_word(pid);
	struct told_rank told = { word.trainer, .by_torchrun = word.by_torchrun };
	struct process_stat stat = { 0 };
	char text[1024];

	process_stat(pid, &stat);
	/* A fork has its parent's command line, and may be a rank all the same. */
	ssize_t length = stat.forked ? 0 : file_read(text, sizeof(text), "/proc/%d/cmdline", pid);
	told.is_launcher = length > 0 && launcher_is_command(text, length);
	explicit_bzero(text, sizeof(text));
	if (!word.trainer.source)
		return told;

	uint64_t launcher_start = trace_ancestors(pid, stat.parent, &told);
	if (!word.on_loopback && !word.on_one_node)
		return told;
	file_read(text, sizeof(text), "/proc/sys/kernel/random/boot_id");
	/* Several launchers can share a loopback address, if they share a network namespace. */
	told.trainer.launch =
		scramble(scramble_text(told.trainer.launch, text) +
			 (word.on_one_node ? scramble(launcher_start) + told.launcher
					   : (uint64_t)process_namespace(pid, "net")));
	return told;
}
