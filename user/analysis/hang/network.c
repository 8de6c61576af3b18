/* Links on which the sender has data and the receiver has room, and nothing crosses. */
#include "analysis/hang/broken_links.h"
#include "analysis/hang/links.h"
#include <inttypes.h>

/* "mlx5_3:1", or the network's own number for the device. */
static struct phrase nic_phrase(const struct end *end)
{
	struct side side = side_of(end);
	struct phrase names = phrase("NIC %d", end->op->device);
	uint32_t ports = side_ports(side);

	for (uint32_t left = ports; left; left &= left - 1)
		names = phrase(
			"%s%s%s", left == ports ? "" : names.text, left == ports ? "" : "+",
			port_phrase(&end->process->state.ports.items[__builtin_ctz(left)]).text);
	return side.owner && side.owner != end->member
		       ? phrase("%s of rank %d", names.text, member_number(side.owner))
		       : names;
}

static void describe_stall(struct verdict *verdict, const struct end *send)
{
	const struct end *receive = send->other;
	struct phrase sender =
		phrase("has finished sending up to step %" PRIu64, op_limit(send->op));
	struct phrase receiver = phrase("has finished receiving");

	if (!send->op->finished)
		sender = phrase("has %s ready for %s, in %s, and has completed step %" PRIu64,
				send->op->transmitted > send->op->done ? "data posted and" : "data",
				nic_phrase(send).text, operation_phrase(send).text,
				send->op->base + send->op->done);
	if (!receive->op->finished)
		receiver = phrase("has buffers posted on %s up to step %" PRIu64
				  ", and has received up to %" PRIu64,
				  nic_phrase(receive).text, receive->op->base + receive->op->posted,
				  receive->op->base + receive->op->transmitted);
	add_evidence(verdict, "on channel %d, rank %d %s; rank %d %s", send->op->channel,
		     member_number(send->member), sender.text, member_number(receive->member),
		     receiver.text);
}

static void conclude_stalls(struct verdict *verdict, const broken_link_list *stalls, size_t pairs)
{
	enum blame blame = blame_by_shape(verdict, stalls);
	const struct rank_id *culprits = verdict->finding.culprits.listed.items;

	if (blame == BLAME_ONE_PLACE)
		verdict->finding.action = ACTION_DRAIN;
	if (blame == BLAME_ONE_LINK && pairs == 1)
		conclude(verdict, FINDING_NETWORK_STALLED, LINK_ADVICE,
			 "the link from %s to %s delivers nothing on %s",
			 side_phrase(&culprits[0]).text, side_phrase(&culprits[1]).text,
			 channels_phrase(verdict->finding.hang.links.items->channels).text);
	else if (blame == BLAME_ONE_LINK)
		conclude(verdict, FINDING_NETWORK_STALLED, LINK_ADVICE,
			 "the link between %s and %s delivers nothing",
			 side_phrase(&culprits[0]).text, side_phrase(&culprits[1]).text);
	else if (blame == BLAME_ONE_PLACE)
		conclude(verdict, FINDING_NETWORK_STALLED, PLACE_ADVICE,
			 "%zu links deliver nothing, all to or from %s", pairs,
			 side_phrase(culprits).text);
	else
		conclude(verdict, FINDING_NETWORK_STALLED, LINK_ADVICE, "%zu link%s nothing", pairs,
			 pairs == 1 ? " delivers" : "s deliver");
}

/*
 * A send whose FIFO cannot be read may be unfilled, or declined by its adapter. That is no evidence
 * against the network, unless a port on the way is down.
 */
static bool blame_declined_sends(struct verdict *verdict)
{
	const struct communicator *job_comm = verdict->comm;
	broken_link_list sends = { 0 };

	vec_for_each (comm, &verdict->job->comms) {
		for_each_end (end, *comm) {
			if (end->link->motion != MOTION_STUCK || !op_is_obscure(end->op) ||
			    end_wait(end) != OP_ROOM_UNUSED)
				continue;
			*vec_push(&sends) = link_at(end);
			sends.items[sends.len - 1].is_alternative = true;
		}
	}
	verdict->comm = sends.len ? sends.items->end->member->comm : job_comm;

	bool found = sends.len && blame_dead_ports(verdict, FINDING_NETWORK_STALLED, &sends);
	if (found)
		add_evidence(verdict,
			     "sends through it stand still, and their FIFOs could not be read");
	else
		verdict->comm = job_comm;
	vec_free(&sends);
	return found;
}

bool rule_network(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	broken_link_list stalls = { 0 };

	vec_for_each (comm, &verdict->job->comms) {
		for_each_end (end, *comm) {
			if (end->network_stalled && end->op->send)
				*vec_push(&stalls) = link_at(end);
		}
	}
	if (!stalls.len)
		return blame_declined_sends(verdict);
	verdict->comm = stalls.items->end->member->comm;

	size_t pairs = list_links(verdict, &stalls);
	if (!blame_dead_ports(verdict, FINDING_NETWORK_STALLED, &stalls))
		conclude_stalls(verdict, &stalls, pairs);
	for (size_t i = 0; i < stalls.len && verdict->finding.hang.lines.len < MAX_EVIDENCE; i++) {
		const struct end *send = stalls.items[i].end,
				 *last = i ? stalls.items[i - 1].end : NULL;

		if (!last || last->member != send->member || last->peer != send->peer)
			describe_stall(verdict, send);
	}
	vec_free(&stalls);
	return true;
}
