/*
 * Hangs before NCCL has anything to show. PyTorch's ranks meet in its store, a small server that
 * holds keys, and only then make a communicator. Stacks tell who waits there.
 */
#include "analysis/hang/torch_rules.h"
#include "analysis/hang/unread.h"
#include "base/text.h"
#include "model/whereabouts.h"
#include <string.h>

enum presence {
	PRESENCE_WAITING, /* for other ranks, in the store or in the set-up of a communicator */
	PRESENCE_AWAY,	  /* in code that waits for no other rank */
	PRESENCE_UNKNOWN,
	PRESENCE_COUNT
};

static bool is_in_file(const struct stack_frame *frame, const char *path)
{
	return frame->file && strstr(frame->file, path);
}

static bool is_in_store(const struct thread_stack *thread)
{
	static const char *const stores[] = { "c10d::TCPStore::", "c10d::FileStore::",
					      "c10d::PrefixStore::" };
	const struct call_stack *python = thread->python;

	for (size_t i = 0; i < ARRAY_LEN(stores); i++) {
		if (call_stack_find(thread->native, stores[i]))
			return true;
	}
	/* A stripped libtorch, or a thread that could not be unwound. */
	return python && python->frames.len &&
	       (is_in_file(python->frames.items, "/torch/distributed/rendezvous.py") ||
		(is_in_file(python->frames.items, "/torch/distributed/") &&
		 (call_stack_find_named(python, "init_process_group") ||
		  call_stack_find_named(python, "_new_group_with_tag")) &&
		 !gpu_library_call(thread->native)));
}

/* Gloo carries a job's collectives between CPUs, such as monitored_barrier(). */
static bool is_in_gloo(const struct thread_stack *thread)
{
	return call_stack_find(thread->native, "c10d::ProcessGroupGloo::") ||
	       call_stack_find(thread->native, "gloo::") ||
	       (call_stack_find(thread->native, "c10d::Work::wait") &&
		!gpu_library_call(thread->native));
}

bool waits_for_other_cpus(const struct trainer_process *trainer)
{
	const struct thread_stack *thread = telling_thread(&trainer->process->state);

	return thread && (is_in_store(thread) || is_in_gloo(thread));
}

bool may_wait_for_ranks(const struct thread_stack *thread)
{
	static const char *const libraries[] = { "libmpi", "libopen-pal", "libpmi", "libucp",
						 "libfabric" };
	const struct call_stack *native = thread->native, *python = thread->python;

	for (size_t i = 0; native && i < native->frames.len * ARRAY_LEN(libraries); i++) {
		if (starts_with(native->frames.items[i / ARRAY_LEN(libraries)].module ?: "",
				libraries[i % ARRAY_LEN(libraries)]))
			return true;
	}
	return is_in_store(thread) || is_in_gloo(thread) || call_stack_find(native, "c10d::") ||
	       call_stack_find(native, "MPI_") ||
	       (python && python->frames.len &&
		is_in_file(python->frames.items, "/torch/distributed/"));
}

static const struct comm_state *comm_in_set_up(const struct trainer_process *trainer)
{
	vec_for_each (comm, &trainer->process->state.comms) {
		if (comm->phase == PHASE_INITIALIZING)
			return comm;
	}
	return NULL;
}

/*
 * A rank that meets the others at every step is seen there at most instants, so it must not have
 * run at all. Only the first meeting is known to happen once, and there it may poll.
 */
static bool has_stayed(const struct trainer_process *trainer, const struct thread_stack *thread)
{
	return thread->stillness == THREAD_SLEPT ||
	       (thread->stillness == THREAD_DOZED && !trainer->gpu &&
		call_stack_find_named(thread->python, "init_process_group"));
}

bool stays_in_first_meeting(const struct process_state *process)
{
	const struct thread_stack *thread = telling_thread(process);

	return thread && thread->stillness != THREAD_MAY_HAVE_WORKED && is_in_store(thread) &&
	       call_stack_find_named(thread->python, "init_process_group");
}

static enum presence presence_of(const struct trainer_process *trainer)
{
	const struct process_state *process = &trainer->process->state;
	const struct thread_stack *thread = telling_thread(process);
	const struct comm_state *comm = comm_in_set_up(trainer);

	if (comm)
		return comm->moved ? PRESENCE_UNKNOWN : PRESENCE_WAITING;
	if (!thread || !process_is_witness(trainer->process))
		return PRESENCE_UNKNOWN;
	if (waits_for_other_cpus(trainer))
		return has_stayed(trainer, thread) ? PRESENCE_WAITING : PRESENCE_UNKNOWN;

	enum cpu_place place = gpu_library_place(thread->native);
	/* Its GPU may be in a call that the ranks in the store have not made. */
	if (process_is_unread(trainer->process) &&
	    (place != CPU_ELSEWHERE || cpu_waits_for_gpu(&process->cpu) ||
	     may_wait_for_ranks(thread)))
		return PRESENCE_UNKNOWN;
	return place == CPU_IN_NCCL ? PRESENCE_UNKNOWN : PRESENCE_AWAY;
}

struct roll_call {
	size_t counts[PRESENCE_COUNT];
	struct trainer_process *first[PRESENCE_COUNT];
	size_t absent; /* ranks of the world that are in no snapshot */
	int world_size;
	bool has_gaps; /* some snapshot of the job may lack a rank that is there */
};

/* False if anything but a rendezvous may be what holds the job. */
static bool call_roll(const struct job_view *job, struct roll_call *roll)
{
	*roll = (struct roll_call){ 0 };
	vec_for_each (comm, &job->comms) {
		for_each_member (member, *comm) {
			if (member->has_stuck_end || (*comm)->moving || !member->gpu->trainer)
				return false;
		}
	}
	vec_for_each (each, &job->trainers) {
		struct trainer_process *trainer = *each;
		enum presence presence = presence_of(trainer);

		if (trainer->running || trainer->queued || !trainer->process->run->elapsed_ns)
			return false;
		roll->counts[presence]++;
		roll->first[presence] = roll->first[presence] ?: trainer;
		roll->world_size =
			MAX(roll->world_size, trainer->process->state.trainer.world_size);
		roll->has_gaps |= trainer->process->run->has_gaps;
	}
	roll->absent = roll->world_size - MIN((size_t)roll->world_size, job->trainers.len);
	return roll->counts[PRESENCE_WAITING];
}

static void name_by_presence(struct verdict *verdict, struct rank_list *list,
			     enum presence presence)
{
	vec_for_each (trainer, &verdict->job->trainers) {
		if (presence_of(*trainer) == presence)
			name_trainer(verdict, list, *trainer);
	}
}

void list_absent_trainers(struct verdict *verdict, size_t absent, struct rank_list *list)
{
	size_t before = list->count;
	int world_size = verdict->job->trainers.len + absent;

	for (int rank = 0; rank < world_size && list->count < MAX_LISTED; rank++) {
		struct rank_id who = rank_id_of(NULL, 0);

		who.rank = who.global_rank = rank;
		who.rank_source = verdict->job->trainers.items[0]->process->state.trainer.source;
		if (!job_trainer(verdict->job, rank))
			list_rank(list, who);
	}
	list->count = before + absent;
}

static const char *meeting_place(const struct trainer_process *waiter)
{
	const struct thread_stack *thread = telling_thread(&waiter->process->state);

	if (comm_in_set_up(waiter))
		return "the set-up of a communicator";
	return is_in_store(thread) ? "PyTorch's store" : "a collective of Gloo's";
}

static void describe_waiters(struct verdict *verdict, const struct roll_call *roll)
{
	size_t count = roll->counts[PRESENCE_WAITING];

	vec_for_each (trainer, &verdict->job->trainers) {
		(*trainer)->waiting |= presence_of(*trainer) == PRESENCE_WAITING;
		if ((*trainer)->gpu)
			(*trainer)->gpu->waiting |= (*trainer)->waiting;
	}
	add_evidence(verdict, "%zu rank%s stayed in %s throughout", count, plural(count),
		     meeting_place(roll->first[PRESENCE_WAITING]));
	if (roll->absent)
		add_evidence(verdict, "%zu of the %d ranks %s in no snapshot", roll->absent,
			     roll->world_size, roll->absent == 1 ? "is" : "are");
}

static void conclude_late(struct verdict *verdict, const struct roll_call *roll)
{
	const struct process_state *late = &roll->first[PRESENCE_AWAY]->process->state;
	bool has_no_group = !late->comms.len && (!late->torch.version ||
						 (late->torch.known && !late->torch.groups.len));
	bool in_set_up = comm_in_set_up(roll->first[PRESENCE_WAITING]);

	name_by_presence(verdict, &verdict->finding.culprits, PRESENCE_AWAY);
	describe_waiters(verdict, roll);

	struct phrase who = ranks_phrase(&verdict->finding.culprits);
	if (has_no_group)
		conclude_cpu_late(verdict, FINDING_MISSING,
				  "%s never reached init_process_group, and the others wait for it",
				  who.text);
	else if (in_set_up || (!late->comms.len && !job_is_unread(verdict->job)))
		conclude_cpu_late(verdict, FINDING_MISSING,
				  "%s never joined the group that the others are setting up",
				  who.text);
	else
		conclude_cpu_late(verdict, FINDING_NOT_LAUNCHED,
				  "%s never came to %s, where the others wait", who.text,
				  meeting_place(roll->first[PRESENCE_WAITING]));
}

/* Applies if a few ranks are seen to be elsewhere while the rest wait for them to come. */
bool rule_late_rank(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	struct roll_call roll;

	if (!call_roll(verdict->job, &roll) || !roll.counts[PRESENCE_AWAY] ||
	    roll.counts[PRESENCE_AWAY] > roll.counts[PRESENCE_WAITING] || verdict->job->moving)
		return false;
	conclude_late(verdict, &roll);
	return true;
}

/* Applies to any other job in which ranks stay in the store. */
bool rule_rendezvous(const struct cluster *cluster, struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;
	struct roll_call roll;

	if (!call_roll(verdict->job, &roll) || verdict->job->moving ||
	    comm_in_set_up(roll.first[PRESENCE_WAITING]))
		return false;

	const char *place = meeting_place(roll.first[PRESENCE_WAITING]);
	size_t others = roll.counts[PRESENCE_AWAY] + roll.counts[PRESENCE_UNKNOWN];

	/* A rank can serve as a coordinator, and wait for the others for as long as they work. */
	if (others > roll.counts[PRESENCE_WAITING] && verdict->job->comms.len) {
		vec_for_each (trainer, &verdict->job->trainers) {
			if ((*trainer)->process->state.cpu.activity == CPU_LAUNCHING)
				return false;
		}
	}
	describe_waiters(verdict, &roll);
	if (others) {
		name_by_presence(verdict, &finding->candidates, PRESENCE_AWAY);
		name_by_presence(verdict, &finding->candidates, PRESENCE_UNKNOWN);
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"If the job is still starting, run this again later. Otherwise see where each rank is, with `ncclbpf stacks`.",
			"%zu of the %d ranks stay in %s; %s may not have come",
			roll.counts[PRESENCE_WAITING], roll.world_size, place,
			ranks_phrase(&finding->candidates).text);
	} else if (!roll.absent) {
		finding->action =
			verdict->job->comms.len ? ACTION_FIX_PROGRAM : ACTION_FIX_CONFIGURATION;
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"Check that every rank reaches MASTER_ADDR and MASTER_PORT, and that all create the same groups in the same order.",
			"the job is stuck: all %d ranks stay in %s", roll.world_size, place);
	} else if (2 * roll.absent <= (size_t)roll.world_size && !roll.has_gaps &&
		   !cluster->fleet->local) {
		list_absent_trainers(verdict, roll.absent, &finding->culprits);
		conclude(
			verdict, FINDING_MISSING,
			"Check that its host is up and was asked, and read its launcher's log: it may never have started, or have died.",
			"%s never came to %s, and no process has that rank",
			ranks_phrase(&finding->culprits).text, place);
	} else {
		if (2 * roll.absent <= (size_t)roll.world_size)
			list_absent_trainers(verdict, roll.absent, &finding->candidates);
		conclude(
			verdict, FINDING_INCONCLUSIVE, WHOLE_JOB_ADVICE,
			"the job is stuck: the ranks that were seen stay in %s, and %zu of %d were not seen",
			place, roll.absent, roll.world_size);
	}
	return true;
}
