/* A proxy that has recorded an error, has ended, or does not run. */
#include "analysis/hang/differences.h"
#include "analysis/hang/failed_links.h"
#include "analysis/hang/life.h"
#include "analysis/hang/warning.h"

#define PROXY_ADVICE \
	"Read NCCL's warnings in the log of that rank (NCCL_DEBUG=WARN), and dmesg on its host for the NIC or GPU."

/* Whether a member has failed by itself, or may only have been hit by a peer's failure. */
enum trouble { TROUBLE_NONE, TROUBLE_REMOTE, TROUBLE_OWN };

static enum trouble trouble_of(const struct member *member)
{
	const struct proxy_state *proxy = &member->state->proxy;
	int error = member_error(member);

	/* An abort ends the proxy thread and can fail its operations, so those prove nothing. */
	if (member->state->phase == PHASE_ABORTED)
		return TROUBLE_NONE;
	/* A plugin may give another code for a request that its peer did not answer. */
	if (error == RESULT_REMOTE_ERROR ||
	    (error == RESULT_SYSTEM_ERROR &&
	     warning_parse(member->process->state.warning).kind == WARNING_FAILED_REQUEST))
		return TROUBLE_REMOTE;
	if (!error && proxy->dropped_op)
		return TROUBLE_REMOTE;
	/* Without that thread a proxy still moves data, but makes no new connection. */
	if (proxy->service_gone && member_is_setting_up(member))
		return TROUBLE_OWN;
	return error || proxy->gone || proxy->blocked_in ? TROUBLE_OWN : TROUBLE_NONE;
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
	else if (member->state->proxy.service_gone)
		add_evidence(verdict, "the thread that makes the connections of %s has ended",
			     rank_phrase(&who).text);
	else
		add_evidence(
			verdict,
			"the proxy thread of %s has work to do, but never ran: it sleeps in %s",
			rank_phrase(&who).text,
			blocked_in && *blocked_in ? blocked_in : "the kernel");
}

static bool sizes_are_set_apart(struct verdict *verdict, const struct member *receiver)
{
	dispute_list disputes = { 0 };

	for_each_end (end, receiver->comm) {
		if (!end->op->send || end->peer != receiver)
			continue;

		bool same_protocol = end->other && end->other->op->protocol == end->op->protocol;
		*vec_push(&disputes) =
			(struct dispute){ end->member->process, receiver->process,
					  same_protocol ? AFFECTS_STEPS
							: AFFECTS_STEPS | AFFECTS_PROTOCOL };
	}

	bool found = blame_setting(verdict, receiver->comm, &disputes);
	vec_free(&disputes);
	return found;
}

/* The socket transport gives this error when more arrives than the receiver asked for. */
static void conclude_truncated(struct verdict *verdict, const struct member *receiver)
{
	if (sizes_are_set_apart(verdict, receiver))
		return;
	name_gpu(verdict, &verdict->finding.candidates, receiver->gpu);
	for_each_end (end, receiver->comm) {
		if (end->op->send && end->peer == receiver)
			name_gpu(verdict, &verdict->finding.candidates, end->member->gpu);
	}
	conclude(
		verdict, FINDING_HUNG_MISMATCH,
		"Compare the counts and types that these ranks pass; NCCL's warning in the receiver's log has both sizes.",
		"rank %d was sent more than it asked to receive", member_number(receiver));
}

/* Describes the members that have this trouble, and names them if a list is given. */
static void describe_all(struct verdict *verdict, enum trouble trouble, struct rank_list *list)
{
	vec_for_each (comm, &verdict->job->comms) {
		for_each_member (member, *comm) {
			if (trouble_of(member) != trouble)
				continue;
			describe_trouble(verdict, member);
			if (trouble == TROUBLE_OWN && (member->state->proxy.service_gone ||
						       lacks_descriptors(&member->process->state)))
				describe_failure(verdict, member->process);
			else if (member_failed(member) && member->process->state.warning)
				add_evidence(verdict, "its last warning is \"%s\"",
					     member->process->state.warning);
			if (list)
				name_gpu(verdict, list, member->gpu);
		}
	}
}

/* A stall says nothing of the network where a proxy has stopped working. */
static void add_stalls(broken_link_list *links, const struct communicator *comm)
{
	for_each_end (end, comm) {
		if (!end->network_stalled || !end->op->send)
			continue;

		struct broken_link link = link_at(end);
		if (link.near.owner && link.far.owner && !trouble_of(link.near.owner) &&
		    !trouble_of(link.far.owner))
			*vec_push(links) = link;
	}
}

/* A rank that aborts closes its connections, and its peers then fail through no fault of a link. */
static bool name_aborted(struct verdict *verdict)
{
	bool found = false;

	vec_for_each (comm, &verdict->job->comms) {
		for_each_member (member, *comm) {
			if (member->state->phase != PHASE_ABORTED)
				continue;

			struct rank_id who = member_id(verdict, member);
			add_evidence(verdict, "%s has aborted the communicator",
				     rank_phrase(&who).text);
			name_gpu(verdict, &verdict->finding.candidates, member->gpu);
			found = true;
		}
	}
	return found;
}

static void conclude_remote(struct verdict *verdict, const broken_link_list *links)
{
	enum blame blame = BLAME_UNDECIDED;

	if (name_aborted(verdict))
		name_all_sides(verdict, links);
	else
		blame = blame_by_shape(verdict, links);

	const struct rank_id *culprits = verdict->finding.culprits.listed.items;
	if (blame == BLAME_ONE_PLACE)
		verdict->finding.action = ACTION_DRAIN;
	if (blame == BLAME_ONE_LINK)
		conclude(verdict, FINDING_PROXY_ERROR, LINK_ADVICE,
			 "the link between %s and %s has failed, and nothing says at which end",
			 side_phrase(&culprits[0]).text, side_phrase(&culprits[1]).text);
	else if (blame == BLAME_ONE_PLACE)
		conclude(verdict, FINDING_PROXY_ERROR, PLACE_ADVICE,
			 "several links have failed, all to or from %s",
			 side_phrase(culprits).text);
	else
		conclude(
			verdict, FINDING_PROXY_ERROR,
			"Read NCCL's warnings in the logs of these ranks (NCCL_DEBUG=WARN): the earliest is nearest to the cause.",
			"a connection has failed, and the error does not say at which end");
}

static void conclude_own(struct verdict *verdict, const struct member *worst)
{
	bool is_short = lacks_descriptors(&worst->process->state);

	if (is_short)
		verdict->finding.action = ACTION_FIX_CONFIGURATION;
	conclude(verdict, FINDING_PROXY_ERROR, is_short ? DESCRIPTOR_ADVICE : PROXY_ADVICE,
		 "the proxy of %s has failed%s", ranks_phrase(&verdict->finding.culprits).text,
		 is_short ? ", as its process has reached its limit on open files" : "");
}

static void conclude_failure(struct verdict *verdict, const struct member *worst)
{
	enum trouble trouble = trouble_of(worst);
	broken_link_list links = { 0 };

	vec_for_each (comm, &verdict->job->comms) {
		add_failed_links(&links, *comm);
		if (trouble == TROUBLE_REMOTE)
			add_stalls(&links, *comm);
	}

	bool port_is_dead = blame_dead_ports(verdict, FINDING_PROXY_ERROR, &links);
	bool is_of_link = port_is_dead || trouble == TROUBLE_REMOTE;
	describe_all(verdict, trouble, is_of_link ? NULL : &verdict->finding.culprits);
	if (is_of_link)
		list_links(verdict, &links);
	else
		conclude_own(verdict, worst);
	if (is_of_link && !port_is_dead)
		conclude_remote(verdict, &links);
	vec_free(&links);
}

bool rule_proxy_error(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	const struct job_view *job = verdict->job;
	const struct member *worst = NULL;
	enum trouble trouble = TROUBLE_NONE;

	vec_for_each (comm, &job->comms) {
		for_each_member (member, *comm) {
			if (trouble_of(member) > trouble) {
				worst = member;
				trouble = trouble_of(member);
			}
		}
	}
	if (!worst || (job->moving && !job->stuck))
		return false;
	verdict->comm = worst->comm;
	if (worst->state->proxy.error == RESULT_INVALID_USAGE) {
		describe_trouble(verdict, worst);
		conclude_truncated(verdict, worst);
	} else {
		conclude_failure(verdict, worst);
	}
	return true;
}
