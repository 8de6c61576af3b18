#include "model/shrunk.h"
#include "base/pool.h"

/*
 * A shrink raises the parent's abort flag, waits for its kernels, and clears the flag again. That
 * ends a busy proxy's thread with its operations still listed. Nothing else ends that thread
 * without an error, a request to stop, or an abort flag that stays up.
 */
static bool was_shrunk(const struct process_state *process, const struct comm_state *comm)
{
	if (!comm->proxy.gone || comm->proxy.error || comm->proxy.dropped_op ||
	    comm->phase != PHASE_READY || !process->version ||
	    strverscmp(process->version, "2.27") < 0)
		return false;
	/* Release 0.1.0 wrote no order, which reads as 0 for all. */
	vec_for_each (child, &process->comms) {
		if (child->gpu == comm->gpu && child->key.size < comm->key.size &&
		    child->key.order >= comm->key.order)
			return true;
	}
	return false;
}

static void drop_from(struct seen_process *process, const struct hashmap *shrunk)
{
	struct process_state *state = &process->state;
	size_t comms = 0, links = 0;

	vec_for_each (comm, &state->comms) {
		if (hashmap_get(shrunk, KEY(comm->key.hash)))
			comm_state_free(comm);
		else
			state->comms.items[comms++] = *comm;
	}
	vec_for_each (link, &state->links) {
		if (hashmap_get(shrunk, KEY(link->comm)))
			text_free(link->peer_ip);
		else
			state->links.items[links++] = *link;
	}
	process->has_shrunk = comms < state->comms.len;
	state->comms.len = comms;
	state->links.len = links;
}

void drop_shrunk_comms(struct fleet *fleet)
{
	struct hashmap shrunk = { 0 };

	/* A proxy that was asleep at the time lives on, so one rank's sign counts for all. */
	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			vec_for_each (comm, &(*process)->state.comms) {
				if (was_shrunk(&(*process)->state, comm))
					hashmap_add(&shrunk, KEY(comm->key.hash));
			}
		}
	}
	for (size_t i = 0; shrunk.len && i < fleet->runs.len; i++) {
		vec_for_each (process, &fleet->runs.items[i]->processes)
			drop_from(*process, &shrunk);
	}
	hashmap_free(&shrunk, NULL);
}
