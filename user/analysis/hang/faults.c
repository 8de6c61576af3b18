/* Faults that show by themselves, without following any wait. */
#include "analysis/hang/links.h"
#include "analysis/hang/rules.h"
#include "base/text.h"
#include <inttypes.h>
#include <string.h>

bool rule_stopped(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	static const struct {
		const char *words, *advice;
	} states[RUN_STATE_COUNT] = {
		[RUN_STOPPED] = { "stopped by a signal",
				  "Find out who stopped it; `kill -CONT PID` on its host resumes it." },
		[RUN_TRACED] = { "held by a debugger",
				 "Detach the debugger: TracerPid in /proc/PID/status names it." },
		[RUN_FROZEN] = { "frozen",
				 "Thaw its cgroup or unpause its container; a checkpointing tool may have frozen it." },
	};
	enum run_state state = RUN_RUNNING;

	vec_for_each (each, &verdict->job->gpus) {
		struct gpu *gpu = *each;

		if (!run_state_is_halted(gpu->process->state.state))
			continue;
		state = gpu->process->state.state;
		name_gpu(verdict, &verdict->finding.culprits, gpu);
		add_evidence(verdict, "pid %d on %s was %s at every reading",
			     gpu->process->state.pid, process_host(gpu->process),
			     states[state].words);
	}
	if (state == RUN_RUNNING)
		return false;
	conclude(verdict, FINDING_STOPPED, states[state].advice, "%s %s %s",
		 ranks_phrase(&verdict->finding.culprits).text,
		 verdict->finding.culprits.count == 1 ? "is" : "are", states[state].words);
	return true;
}

/* Whether a member has failed by itself, or may only have been hit by a peer's failure. */
enum trouble { TROUBLE_NONE, TROUBLE_REMOTE, TROUBLE_OWN };

static enum trouble trouble_of(const struct member *member)
{
	int error = member_error(member);

	/* An abort ends the proxy thread and can fail its operations, so those prove nothing. */
	if (member->state->phase == PHASE_ABORTED)
		return TROUBLE_NONE;
	if (error)
		return error == RESULT_REMOTE_ERROR ? TROUBLE_REMOTE : TROUBLE_OWN;
	if (member->state->proxy.gone || member->state->proxy.blocked_in)
		return TROUBLE_OWN;
	return member->state->proxy.dropped_op ? TROUBLE_REMOTE : TROUBLE_NONE;
}

static void describe_trouble(struct verdict *verdict, const struct member *member)
{
	const char *blocked_in = member->state->proxy.blocked_in;
	struct rank_id who = member_id(verdict, member);
	int error = member_error(member);

	if (error)
		add_evidence(verdict, "%s has recorded %s (%d)%s", rank_phrase(&who).text,
			     nccl_result_name(error), error,
			     member->state->proxy.gone ? ", and its proxy thread has ended" : "");
	else if (member->state->proxy.dropped_op)
		add_evidence(
			verdict,
			"the proxy of %s gave up an unfinished operation, which NCCL does when the network returns an error",
			rank_phrase(&who).text);
	else if (member->state->proxy.gone)
		add_evidence(verdict, "the proxy thread of %s has ended", rank_phrase(&who).text);
	else
		add_evidence(
			verdict,
			"the proxy thread of %s has work to do, but never ran: it sleeps in %s",
			rank_phrase(&who).text,
			blocked_in && *blocked_in ? blocked_in : "the kernel");
}

/* The socket transport gives this error when more arrives than the receiver asked for. */
static void conclude_truncated(struct verdict *verdict, const struct member *receiver)
{
	name_gpu(verdict, &verdict->finding.candidates, receiver->gpu);
	for_each_end (end, receiver->comm) {
		if (end->op->send && end->peer == receiver)
			name_gpu(verdict, &verdict->finding.candidates, end->member->gpu);
	}
	conclude(
		verdict, FINDING_HUNG_MISMATCH,
		"Compare the counts and types that these ranks pass; NCCL's warning in the receiver's log has both sizes.",
		"rank %d was sent more than it asked to receive", receiver->rank);
}

bool rule_proxy_error(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	static const char advice[] =
		"Read NCCL's warnings in the log of that rank (NCCL_DEBUG=WARN), and dmesg on its host for the NIC or GPU.";
	const struct job_view *job = verdict->job;
	const struct member *worst = NULL;
	bool peers_are_well = true;
	size_t reporters = 0;

	vec_for_each (comm, &job->comms) {
		for_each_member (member, *comm) {
			if (trouble_of(member) > (worst ? trouble_of(worst) : TROUBLE_NONE))
				worst = member;
			reporters += trouble_of(member) != TROUBLE_NONE;
			peers_are_well &= member->state->phase != PHASE_ABORTED;
		}
	}
	if (!worst || (job->moving && !job->stuck))
		return false;
	verdict->comm = worst->comm;
	peers_are_well &= worst->comm->member_count == (size_t)worst->state->key.size;
	/* A remote error names its rank only if no other failed, aborted or is absent. */
	bool certain = trouble_of(worst) == TROUBLE_OWN || (reporters == 1 && peers_are_well);
	if (worst->state->proxy.error == RESULT_INVALID_USAGE) {
		describe_trouble(verdict, worst);
		conclude_truncated(verdict, worst);
		return true;
	}
	vec_for_each (comm, &job->comms) {
		for_each_member (member, *comm) {
			bool aborted = !certain && member->state->phase == PHASE_ABORTED;
			struct rank_id who = member_id(verdict, member);

			if (aborted)
				add_evidence(verdict, "%s has aborted the communicator",
					     rank_phrase(&who).text);
			else if (trouble_of(member) == trouble_of(worst))
				describe_trouble(verdict, member);
			else
				continue;
			name_gpu(verdict,
				 certain ? &verdict->finding.culprits
					 : &verdict->finding.candidates,
				 member->gpu);
		}
	}
	if (certain)
		conclude(verdict, FINDING_PROXY_ERROR, advice, "the proxy of %s has failed",
			 ranks_phrase(&verdict->finding.culprits).text);
	else
		conclude(verdict, FINDING_PROXY_ERROR, advice,
			 "a connection has failed, and the error does not say at which end");
	return true;
}

/*
 * Finds the GPU that many pairs of ranks have in common. It starts with both ranks of the first
 * pair, and drops each that a later pair lacks.
 */
struct common {
	const struct member *members[2];
	bool started;
};

static void common_add(struct common *common, const struct member *a, const struct member *b)
{
	if (!common->started) {
		*common = (struct common){ { a, b }, true };
		return;
	}
	for (size_t i = 0; i < ARRAY_LEN(common->members); i++) {
		if (common->members[i] && common->members[i]->gpu != a->gpu &&
		    common->members[i]->gpu != b->gpu)
			common->members[i] = NULL;
	}
}

/* The one rank that is in every pair; NULL if both are, or neither. */
static const struct member *common_one(const struct common *common)
{
	return common->members[0] && common->members[1] ? NULL : common->members[0] ?: common->members[1];
}

/* Whether a third rank is in the same collective as this one, and agrees with it. */
static bool agrees_with_third_rank(const struct member *member, const struct member *disputed)
{
	for_each_end (end, member->comm) {
		if (end->member == member && end->peer != disputed && end->other && !end->op->p2p &&
		    !end->mismatched && !end->op->finished && end->op->base == end->other->op->base)
			return true;
	}
	return false;
}

static struct phrase position_phrase(const struct end *end)
{
	const struct nccl_op *op = end->op;
	struct phrase what = operation_phrase(end);

	if (!op->steps)
		return phrase("rank %d has finished at step %" PRIu64, op->rank, op->base);
	if (!op->p2p && counts_align(end->member, end->other->member))
		what = phrase("collective %" PRIu64 ", %s", op->op_count / 2 + 1, what.text);
	return phrase("rank %d %s %s, as steps %" PRIu64 " to %" PRIu64, op->rank,
		      op->finished ? "has finished" : "is in", what.text, op->base,
		      op_limit(end->op));
}

static const char mismatch_advice[] =
	"Compare the calls, counts and types of these ranks: look for a branch on the rank, or a tensor whose shape depends on the data.";

/*
 * The culprit is the rank that is in every mismatched pair. If there is only one pair, it is the
 * rank that no third one agrees with. Failing that, all are candidates.
 */
static bool links_disagree(struct verdict *verdict, const struct communicator *comm)
{
	struct common common = { 0 };
	const struct end *shown = NULL;

	for_each_end (end, comm) {
		if (!end->mismatched || !end->op->send)
			continue;
		common_add(&common, end->member, end->other->member);
		if (!shown || shown->member != end->member || shown->peer != end->peer)
			add_evidence(verdict, "on channel %d, %s; %s", end->op->channel,
				     position_phrase(end).text, position_phrase(end->other).text);
		shown = end;
	}
	if (!shown)
		return false;
	verdict->comm = comm;

	const struct member *odd = common_one(&common), *a = common.members[0],
			    *b = common.members[1];
	if (a && b && agrees_with_third_rank(a, b) != agrees_with_third_rank(b, a))
		odd = agrees_with_third_rank(a, b) ? b : a;
	if (odd) {
		name_gpu(verdict, &verdict->finding.culprits, odd->gpu);
		conclude(verdict, FINDING_HUNG_MISMATCH, mismatch_advice,
			 "%s disagrees with its peers on the operation or its size",
			 ranks_phrase(&verdict->finding.culprits).text);
		return true;
	}
	for_each_end (end, comm) {
		if (end->mismatched)
			name_gpu(verdict, &verdict->finding.candidates, end->member->gpu);
	}
	conclude(verdict, FINDING_HUNG_MISMATCH, mismatch_advice,
		 "%s disagree on the operation or its size",
		 ranks_phrase(&verdict->finding.candidates).text);
	return true;
}

/*
 * A kind of collective that the member has launched more often than the leader, which has the most
 * launches in all; or NOT_KNOWN. Ranks that make the same calls are at different points of one
 * sequence, so there is no such kind. Counts that are still moving are not compared.
 */
static int extra_function(const struct member *member, const struct member *leader)
{
	for (int i = 0; i < FUNC_COLLECTIVE_COUNT && !member->state->moved && !leader->state->moved;
	     i++) {
		if (member->state->launched[i] > leader->state->launched[i])
			return i;
	}
	return NOT_KNOWN;
}

/* The smaller side is the culprit, and in a tie all are candidates. */
static bool counts_disagree(struct verdict *verdict, const struct communicator *comm)
{
	const struct member *leader = comm->members, *example = NULL;
	size_t differing = 0;

	for_each_member (member, comm) {
		if (!member->state->has_launched || comm->ambiguous)
			return false;
		leader = member->launches > leader->launches ? member : leader;
	}
	for_each_member (member, comm) {
		if (extra_function(member, leader) != NOT_KNOWN) {
			example = member;
			differing++;
		}
	}
	if (!example)
		return false;
	verdict->comm = comm;

	int function = extra_function(example, leader);
	add_evidence(verdict,
		     "rank %d has launched %" PRIu64 " %s in %" PRIu64
		     " collectives; rank %d, %" PRIu64 " in %" PRIu64,
		     example->rank, example->state->launched[function],
		     nccl_function_name(function), example->launches, leader->rank,
		     leader->state->launched[function], leader->launches);
	bool tie = 2 * differing == comm->member_count, few = 2 * differing < comm->member_count;
	struct rank_list *list = tie ? &verdict->finding.candidates : &verdict->finding.culprits;
	for_each_member (member, comm) {
		if (tie || few == (extra_function(member, leader) != NOT_KNOWN))
			name_gpu(verdict, list, member->gpu);
	}
	conclude(verdict, FINDING_HUNG_MISMATCH, mismatch_advice, "%s called %s",
		 ranks_phrase(list).text,
		 tie ? "different collectives" : "another collective than the other ranks");
	return true;
}

bool rule_mismatch(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;

	vec_for_each (comm, &job->comms) {
		if (links_disagree(verdict, *comm) ||
		    ((job->stuck || !job->moving) && counts_disagree(verdict, *comm)))
			return true;
	}
	return false;
}

/* The channels on which one rank's data does not reach another. */
struct stall {
	const struct end *send; /* on the first of those channels */
	uint64_t channels;	/* as bits */
};

typedef VEC(struct stall) stall_list;

/* A communicator's ends are sorted by sender and receiver, so a pair's channels are adjacent. */
static void list_stalls(stall_list *stalls, const struct communicator *comm)
{
	struct stall *link = NULL;

	for_each_end (end, comm) {
		if (!end->network_stalled || !end->op->send)
			continue;
		if (!link || link->send->member != end->member || link->send->peer != end->peer) {
			link = vec_push(stalls);
			link->send = end;
		}
		link->channels |= UINT64_C(1) << end->op->channel;
	}
}

static void describe_link(struct verdict *verdict, const struct stall *link)
{
	const struct end *send = link->send, *receive = send->other;
	struct phrase sender =
		phrase("has finished sending up to step %" PRIu64, op_limit(send->op));
	struct phrase receiver = phrase("has finished receiving");

	if (!send->op->finished)
		sender = phrase("has %s ready for NIC %d, in %s, and has completed step %" PRIu64,
				send->op->transmitted > send->op->done ? "data posted and" : "data",
				send->op->device, operation_phrase(send).text,
				send->op->base + send->op->done);
	if (!receive->op->finished)
		receiver = phrase("has buffers posted on NIC %d up to step %" PRIu64
				  ", and has received up to %" PRIu64,
				  receive->op->device, receive->op->base + receive->op->posted,
				  receive->op->base + receive->op->transmitted);
	add_evidence(verdict, "on channel %d, rank %d %s; rank %d %s", send->op->channel,
		     send->op->rank, sender.text, receive->op->rank, receiver.text);
}

/* The host at one end of every link, if there is just one such. */
static const char *common_host(const stall_list *stalls)
{
	const struct end *first = stalls->items[0].send;
	const char *hosts[] = { process_host(first->process), process_host(first->other->process) };

	vec_for_each (link, stalls) {
		for (size_t i = 0; i < ARRAY_LEN(hosts); i++) {
			if (hosts[i] && strcmp(hosts[i], process_host(link->send->process)) != 0 &&
			    strcmp(hosts[i], process_host(link->send->other->process)) != 0)
				hosts[i] = NULL;
		}
	}
	return hosts[0] && hosts[1] ? NULL : hosts[0] ?: hosts[1];
}

static void conclude_network(struct verdict *verdict, const stall_list *stalls)
{
	static const char advice[] =
		"Check the NICs at both ends and the switch ports between them: link state, error counters and dmesg.";
	struct common common = { 0 };

	const struct stall *first = stalls->items;
	verdict->comm = first->send->member->comm;
	vec_for_each (link, stalls) {
		common_add(&common, link->send->member, link->send->other->member);
		describe_link(verdict, link);
		if (verdict->finding.hang.links.len < MAX_LISTED)
			*vec_push(&verdict->finding.hang.links) = (struct stalled_link){
				member_id(verdict, link->send->member),
				member_id(verdict, link->send->other->member), link->channels
			};
	}

	if (common.members[0] && common.members[1]) {
		struct rank_id from = member_id(verdict, common.members[0]);
		struct rank_id to = member_id(verdict, common.members[1]);

		name_gpu(verdict, &verdict->finding.culprits, common.members[0]->gpu);
		name_gpu(verdict, &verdict->finding.culprits, common.members[1]->gpu);
		conclude(verdict, FINDING_NETWORK_STALLED, advice,
			 "the link from %s to %s delivers nothing on %s", rank_phrase(&from).text,
			 rank_phrase(&to).text, channels_phrase(first->channels).text);
		return;
	}
	const char *host = common_host(stalls);
	if (common_one(&common)) {
		name_gpu(verdict, &verdict->finding.culprits, common_one(&common)->gpu);
	} else {
		if (host)
			list_rank(&verdict->finding.culprits, rank_id_of(host, 0));
		vec_for_each (link, stalls) {
			name_gpu(verdict, &verdict->finding.candidates, link->send->member->gpu);
			name_gpu(verdict, &verdict->finding.candidates,
				 link->send->other->member->gpu);
		}
	}
	conclude(verdict, FINDING_NETWORK_STALLED, advice, "%zu links deliver nothing%s%s",
		 stalls->len, verdict->finding.culprits.count ? ", all to or from " : "",
		 verdict->finding.culprits.count ? ranks_phrase(&verdict->finding.culprits).text
						 : "");
}

bool rule_network(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	stall_list stalls = { 0 };

	vec_for_each (comm, &verdict->job->comms)
		list_stalls(&stalls, *comm);
	if (stalls.len)
		conclude_network(verdict, &stalls);
	vec_free(&stalls);
	return verdict->finding.summary;
}
