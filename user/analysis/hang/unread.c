#include "analysis/hang/unread.h"
#include "analysis/hang/differences.h"
#include "analysis/hang/torch_rules.h"
#include "base/text.h"
#include "model/whereabouts.h"
#include <string.h>

#define SYMBOLS_ADVICE "With the library's debug symbols, this would show what each rank waits for."

bool process_is_unread(const struct seen_process *process)
{
	const char *code = process->state.problem.code;

	return process->state.problem.text && !process->state.comms.len &&
	       (!strcmp(code, "no-layout") || !strcmp(code, "layout-refuted"));
}

bool process_is_witness(const struct seen_process *process)
{
	return !process->incomplete || (process_is_unread(process) && !process->lost_records);
}

static const struct seen_process *first_unread(const struct job_view *job)
{
	for (size_t i = 0; !job->comms.len && i < job->trainers.len; i++) {
		if (process_is_unread(job->trainers.items[i]->process))
			return job->trainers.items[i]->process;
	}
	return NULL;
}

bool job_is_unread(const struct job_view *job)
{
	return first_unread(job);
}

/* ---- What each rank does ---- */

enum conduct {
	CONDUCT_UNKNOWN,
	CONDUCT_IN_LIBRARY, /* it stayed inside NCCL or RCCL, and launched nothing */
	CONDUCT_AWAITS_GPU, /* likewise inside CUDA or HIP */
	CONDUCT_AWAY,	    /* it stayed in code that waits for no GPU and no other rank */
	CONDUCT_BUSY,
	CONDUCT_COUNT
};

static enum conduct conduct_of(const struct seen_process *process)
{
	const struct cpu_state *cpu = &process->state.cpu;
	const struct thread_stack *thread = telling_thread(&process->state);
	enum cpu_place slept_in = thread && thread->stillness == THREAD_SLEPT
					  ? gpu_library_place(thread->native)
					  : CPU_ELSEWHERE;
	enum cpu_place place = cpu->activity == CPU_QUIET && cpu->place ? cpu->place : slept_in;

	vec_for_each (group, &process->state.torch.groups) {
		if (group->moved && !group->aborted)
			return CONDUCT_BUSY;
	}
	if (cpu->activity == CPU_LAUNCHING)
		return CONDUCT_BUSY;
	if (!process_is_witness(process) || !process->run->elapsed_ns)
		return CONDUCT_UNKNOWN;
	if (place == CPU_IN_NCCL)
		return CONDUCT_IN_LIBRARY;
	if (place == CPU_IN_CUDA || cpu->main_thread_polls)
		return CONDUCT_AWAITS_GPU;
	/* One whose GPU has work that some thread asks about may well have made the call. */
	if (cpu->place != CPU_ELSEWHERE || !thread || cpu->work == GPU_WORK_UNFINISHED ||
	    may_wait_for_ranks(thread))
		return CONDUCT_UNKNOWN;
	return cpu->activity == CPU_QUIET || thread->stillness == THREAD_SLEPT ? CONDUCT_AWAY
									       : CONDUCT_UNKNOWN;
}

static bool waits(enum conduct conduct)
{
	return conduct == CONDUCT_IN_LIBRARY || conduct == CONDUCT_AWAITS_GPU;
}

/* The library starts threads for each communicator. */
static bool has_library_thread(const struct process_state *process)
{
	vec_for_each (thread, &process->stacks) {
		if (thread->tid != process->pid && gpu_library_place(thread->native) == CPU_IN_NCCL)
			return true;
	}
	return false;
}

/* Of a process that is inside the library. */
static bool is_making_comm(const struct process_state *process)
{
	const struct thread_stack *thread = telling_thread(process);

	return !has_library_thread(process) ||
	       starts_with(process->cpu.function ?: "", "ncclCommInit") ||
	       (thread && call_stack_find(thread->native, "NCCLComm::create"));
}

struct census {
	size_t counts[CONDUCT_COUNT], seen, waiting;
	const struct seen_process *waiter, *unjudged; /* the first of each, or NULL */
	bool some_make_comm;
};

static void count_in(struct census *census, const struct seen_process *process)
{
	enum conduct conduct = conduct_of(process);

	census->counts[conduct]++;
	census->seen++;
	census->waiting += waits(conduct);
	census->waiter = census->waiter ?: waits(conduct) ? process : NULL;
	census->unjudged = census->unjudged ?: conduct == CONDUCT_UNKNOWN ? process : NULL;
	census->some_make_comm |= conduct == CONDUCT_IN_LIBRARY && is_making_comm(&process->state);
}

static struct census take_census(const struct job_view *job)
{
	struct census census = { 0 };

	vec_for_each (trainer, &job->trainers)
		count_in(&census, (*trainer)->process);
	return census;
}

static size_t count_absent(const struct job_view *job)
{
	size_t world_size = job_process(job)->state.trainer.world_size;

	return world_size - MIN(world_size, job->trainers.len);
}

/* "in hipStreamSynchronize", "inside RCCL" */
static struct phrase waiting_phrase(const struct census *census)
{
	const struct process_state *state = &census->waiter->state;
	const char *library = state->setup.is_rccl ? "RCCL" : "NCCL";

	if (!census->counts[CONDUCT_AWAITS_GPU])
		return state->cpu.function ? phrase("in %s", state->cpu.function)
					   : phrase("inside %s", library);
	return census->counts[CONDUCT_IN_LIBRARY] ? phrase("for the GPU or inside %s", library)
						  : phrase("for the GPU");
}

static void describe_waiters(struct verdict *verdict, const struct census *census)
{
	add_evidence(verdict, "%zu rank%s waited %s throughout, and launched nothing",
		     census->waiting, plural(census->waiting), waiting_phrase(census).text);
}

/* ---- Rules ---- */

static void mark_waiters(const struct job_view *job)
{
	vec_for_each (trainer, &job->trainers)
		(*trainer)->waiting |= waits(conduct_of((*trainer)->process));
}

static void name_those_not_waiting(struct verdict *verdict, struct rank_list *list)
{
	vec_for_each (each, &verdict->job->trainers) {
		struct trainer_process *trainer = *each;

		if (!trainer->waiting && !trainer->running && !trainer->queued)
			name_trainer(verdict, list, trainer);
	}
}

static party_list job_parties(const struct job_view *job)
{
	party_list parties = { 0 };

	vec_for_each (trainer, &job->trainers)
		*vec_push(&parties) = (struct party){ .process = (*trainer)->process };
	return parties;
}

/*
 * Applies if a few ranks are in no snapshot while others wait. Nothing says that those wait for
 * them, or that their hosts were asked, so they are only candidates.
 */
bool rule_unread_absent(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	size_t absent = count_absent(job);

	if (!absent || absent >= job->trainers.len)
		return false;

	struct census census = take_census(job);
	bool has_overdue_call = false;
	vec_for_each (trainer, &job->trainers)
		has_overdue_call |= (*trainer)->running || (*trainer)->queued;
	if (census.counts[CONDUCT_BUSY] || (!has_overdue_call && 2 * census.waiting <= census.seen))
		return false;

	mark_waiters(job);
	list_absent_trainers(verdict, absent, &verdict->finding.candidates);

	struct phrase who = ranks_phrase(&verdict->finding.candidates);
	name_those_not_waiting(verdict, &verdict->finding.candidates);
	if (census.waiting)
		describe_waiters(verdict, &census);
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		"If every host of the job was asked, read the launcher's log: that rank has probably died.",
		"the job is stuck, and %s %s in no snapshot", who.text, absent == 1 ? "is" : "are");
	return true;
}

/*
 * Whether the ranks that do not wait must be what the others wait for. A rank without a
 * communicator may have another task, unless the others have got no further than making one.
 */
static bool singles_out(const struct job_view *job, const struct census *census)
{
	size_t away = census->counts[CONDUCT_AWAY];

	if (count_absent(job) || !away || away + census->waiting != census->seen ||
	    away >= census->waiting)
		return false;
	vec_for_each (each, &job->trainers) {
		const struct trainer_process *trainer = *each;

		if (!trainer->waiting &&
		    (trainer->has_pending ||
		     !(has_library_thread(&trainer->process->state) ||
		       (census->some_make_comm && !census->counts[CONDUCT_AWAITS_GPU]))))
			return false;
	}
	return true;
}

static void conclude_away(struct verdict *verdict)
{
	struct finding *finding = &verdict->finding;
	bool has_joined = false;

	vec_for_each (trainer, &verdict->job->trainers)
		has_joined |=
			!(*trainer)->waiting && has_library_thread(&(*trainer)->process->state);
	name_those_not_waiting(verdict, &finding->culprits);
	add_evidence(verdict, "this rests on where the ranks' threads are: no call was counted");
	finding->action = ACTION_INVESTIGATE;
	if (has_joined)
		conclude_not_launched(verdict, ranks_phrase(&finding->culprits));
	else
		conclude_cpu_late(verdict, FINDING_MISSING,
				  "%s never joined the communicator that the others are setting up",
				  ranks_phrase(&finding->culprits).text);
}

static void conclude_waiting(struct verdict *verdict, const struct census *census, size_t absent)
{
	bool all_wait = census->waiting == census->seen;

	if (absent)
		add_evidence(verdict, "%zu more rank%s in no snapshot", absent,
			     absent == 1 ? " is" : "s are");
	if (census->counts[CONDUCT_AWAITS_GPU])
		add_evidence(verdict, "a long computation on a GPU would look the same");
	conclude(
		verdict, FINDING_INCONCLUSIVE,
		absent ? WHOLE_JOB_ADVICE
		: all_wait
			? "Look for an Xid in dmesg, and at the network's ports, on every host. " SYMBOLS_ADVICE
			: "See what the candidates are doing, with {stacks}. " SYMBOLS_ADVICE,
		"the job is stuck: %zu of the %zu ranks seen wait %s%s", census->waiting,
		census->seen, waiting_phrase(census).text,
		all_wait ? ", and no one rank stands out" : "");
}

/* Applies if some ranks' threads wait throughout, and no rank launches anything. */
bool rule_unread_stacks(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	struct census census = take_census(job);

	/* A lone waiter among many may be a server's rank that waits for requests. */
	if (census.counts[CONDUCT_BUSY] || 2 * census.waiting < census.seen)
		return false;
	mark_waiters(job);
	describe_waiters(verdict, &census);
	if (singles_out(job, &census)) {
		conclude_away(verdict);
		return true;
	}

	party_list parties = job_parties(job);
	bool has_suspects = census.counts[CONDUCT_IN_LIBRARY] == census.seen &&
			    !count_absent(job) && suspect_unlike_variable(verdict, &parties);
	vec_free(&parties);
	if (has_suspects)
		return true;
	name_those_not_waiting(verdict, &verdict->finding.candidates);
	vec_for_each (trainer, &job->trainers) {
		if (census.waiting == census.seen)
			name_trainer(verdict, &verdict->finding.candidates, *trainer);
	}
	conclude_waiting(verdict, &census, count_absent(job));
	return true;
}

void conclude_unread(struct verdict *verdict)
{
	struct census census = take_census(verdict->job);
	size_t busy = census.counts[CONDUCT_BUSY];

	if (census.counts[CONDUCT_UNKNOWN] == census.seen)
		return;
	if (census.waiting)
		describe_waiters(verdict, &census);
	if (census.unjudged && census.unjudged->state.cpu_notes.len)
		add_evidence(verdict, "pid %d on %s: %s", census.unjudged->state.pid,
			     process_host(census.unjudged),
			     census.unjudged->state.cpu_notes.items->text);
	if (busy == census.seen)
		conclude(verdict, FINDING_HEALTHY, NULL, "every rank keeps launching work");
	else
		conclude(
			verdict, FINDING_INCONCLUSIVE,
			"If the job seems hung, see where each rank is, with `ncclbpf stacks`. " SYMBOLS_ADVICE,
			"of the %zu ranks seen, %zu launched work and %zu waited throughout",
			census.seen, busy, census.waiting);
}

/* ---- What every such verdict says ---- */

static void describe_limit(struct verdict *verdict, const struct seen_process *process)
{
	add_evidence(verdict, "no communicator can be read: %s", process->state.problem.text);
}

/* Without a communicator, only its environment says which GPU a rank has. */
static void describe_devices(struct verdict *verdict, const struct trainer_process *trainer)
{
	for (enum setting i = FIRST_OWN_VARIABLE; i < SETTING_COUNT; i++) {
		const char *value = process_setting(&trainer->process->state, i);

		if (value && *value)
			add_evidence(verdict, "rank %d has %s=%s", trainer->rank,
				     setting_types[i].name, value);
	}
}

void describe_unread(struct verdict *verdict)
{
	const struct finding *finding = &verdict->finding;
	party_list parties = job_parties(verdict->job);

	describe_limit(verdict, first_unread(verdict->job));
	vec_for_each (trainer, &verdict->job->trainers) {
		if ((*trainer)->named && finding->culprits.count + finding->candidates.count == 1)
			describe_devices(verdict, *trainer);
	}
	list_differences(verdict, &parties);
	vec_free(&parties);
}

/* ---- Ranks without a launch ---- */

/* Processes are taken for one job if they have one job's name, or else one parent. */
static uint64_t family_of(const struct seen_process *process)
{
	const char *name = job_name(&process->state.job);

	return *name ? scramble_text(0, name)
		     : scramble_text(process->state.setup.parent, process_host(process));
}

static int compare_families(const void *left, const void *right)
{
	const struct seen_process *a = ((const struct party *)left)->process,
				  *b = ((const struct party *)right)->process;

	return COMPARE(family_of(a), family_of(b)) ?: strverscmp(process_host(a), process_host(b)) ?: COMPARE(a->state.pid, b->state.pid);
}

/* How many ranks there should be is not known, so only a halted process is a culprit. */
static void judge_family(const struct cluster *cluster, const struct party *parties, size_t count,
			 finding_list *findings)
{
	struct verdict verdict = { .finding.fault = true };
	struct finding *finding = &verdict.finding;
	struct census census = { 0 };

	for (size_t i = 0; i < count; i++) {
		const struct seen_process *process = parties[i].process;

		if (run_state_is_halted(process->state.state))
			list_rank(&finding->culprits, party_id(&verdict, parties[i]));
		else
			count_in(&census, process);
		finding->hang.wall_ns = MAX(finding->hang.wall_ns, process->run->wall_ns);
	}
	if (!finding->culprits.count &&
	    (census.counts[CONDUCT_BUSY] || 2 * census.waiting < census.seen))
		return;
	if (census.waiting)
		describe_waiters(&verdict, &census);
	for (size_t i = 0; !finding->culprits.count && i < count; i++) {
		if (census.waiting == count || !waits(conduct_of(parties[i].process)))
			list_rank(&finding->candidates, party_id(&verdict, parties[i]));
	}
	if (finding->culprits.count)
		conclude(
			&verdict, FINDING_STOPPED,
			"See whether a signal, a debugger or its cgroup holds pid {pid} on {host}.",
			"the process %d on %s is stopped", finding->culprits.listed.items->pid,
			finding->culprits.listed.items->host);
	else
		conclude_waiting(&verdict, &census, 0);
	add_evidence(&verdict, "no launcher has numbered these processes, so some may be missing");
	describe_limit(&verdict, parties->process);
	finding->hang.job = &parties->process->state.job;
	finding->hang.ranks_seen = count;
	finding->hang.still_ns = parties->process->run->elapsed_ns;
	verdict.is_rccl = parties->process->state.setup.is_rccl;
	fill_in_advice(cluster, &verdict);
	*vec_push(findings) = *finding;
}

void judge_unread_unlaunched(const struct cluster *cluster, finding_list *findings)
{
	party_list parties = { 0 };

	/* Launchers and data loaders have the library too, but neither wait in it nor run its
	 * threads. */
	vec_for_each (process, &cluster->processes) {
		const struct process_state *state = &(*process)->state;

		if (process_is_unread(*process) && !state->trainer.launch &&
		    (has_library_thread(state) || waits(conduct_of(*process))))
			*vec_push(&parties) = (struct party){ .process = *process };
	}
	vec_sort(&parties, compare_families);
	for (size_t first = 0, end = 0; first < parties.len; first = end) {
		while (end < parties.len && family_of(parties.items[end].process) ==
						    family_of(parties.items[first].process))
			end++;
		judge_family(cluster, parties.items + first, end - first, findings);
	}
	vec_free(&parties);
}
