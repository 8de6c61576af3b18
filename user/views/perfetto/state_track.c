#include "views/perfetto/state_track.h"

enum { MAX_HELD = 128 };

const char EVENTS_LOST[] = "events lost";

static const char *const state_names[STATE_COUNT] = {
	[STATE_ACTIVE] = "active",   [STATE_IDLE] = "idle",
	[STATE_SLEEP] = "sleep",     [STATE_APPEND] = "append",
	[STATE_UNKNOWN] = "unknown", [STATE_UNRESOLVED] = "idle or active",
};

static const char *const sampled_names[] = {
	[STATE_ACTIVE] = "active (sampled)",   [STATE_IDLE] = "idle (sampled)",
	[STATE_SLEEP] = "sleep (sampled)",     [STATE_APPEND] = "append (sampled)",
	[STATE_UNKNOWN] = "unknown (no edge)",
};

/* Ends the slice that is shown, and begins the next unless `name` is NULL. */
static void show(struct state_track *states, uint64_t time_ns, const char *name)
{
	if (states->shown)
		packets_end(states->packets, states->track, time_ns);
	if (name)
		packets_begin(states->packets, states->track, time_ns, name, NULL);
	states->shown = name;
}

static void release(struct state_track *states, enum thread_state resolved)
{
	vec_for_each (change, &states->held)
		show(states, change->time_ns, change->name ? change->name : state_names[resolved]);
	vec_free(&states->held);
}

void state_track_release(struct state_track *states, uint64_t before_ns)
{
	if (states->held.len && states->held.items[0].time_ns < before_ns)
		release(states, STATE_UNRESOLVED);
}

/* Slices that meet at one instant have to be written in order, so all wait behind one that does. */
static void change(struct state_track *states, uint64_t time_ns, const char *name)
{
	if (name && !states->held.len) {
		show(states, time_ns, name);
		return;
	}
	*vec_push(&states->held) = (struct state_change){ time_ns, name };
	if (states->held.len == MAX_HELD)
		release(states, STATE_UNRESOLVED);
}

/* Returns where the states goes on: at the window's start, or where samples have left it. */
static uint64_t enter_window(struct state_track *states, uint32_t window, uint64_t opened_ns)
{
	show(states, states->known_ns, NULL);
	states->window = window;
	return states->known_ns = MAX(states->known_ns, opened_ns);
}

void state_track_edge(struct state_track *states, const struct timeline_event *edge,
		      uint64_t opened_ns)
{
	if (!states->window) {
		uint64_t from = enter_window(states, edge->window, opened_ns);

		/* Only a wake-up or the end of an append leads to the unresolved state. */
		if (from < edge->time_ns &&
		    edge->state != STATE_UNKNOWN) /* else it has just begun */
			change(states, from,
			       edge->state == STATE_UNRESOLVED ? "sleep or append" : NULL);
	}
	if (states->held.len && edge->resolved != STATE_UNRESOLVED)
		release(states, edge->resolved);
	states->known_ns = MAX(states->known_ns, edge->time_ns);
	change(states, states->known_ns,
	       edge->state == STATE_UNRESOLVED ? NULL : state_names[edge->state]);
}

void state_track_lose(struct state_track *states, uint32_t window, uint64_t opened_ns)
{
	if (!states->window)
		enter_window(states, window, opened_ns);
	release(states, STATE_UNRESOLVED);
	if (states->shown != EVENTS_LOST)
		show(states, states->known_ns, EVENTS_LOST);
}

void state_track_sample(struct state_track *states, enum thread_state state, uint64_t from_ns,
			uint64_t to_ns)
{
	if (to_ns <= MAX(from_ns, states->known_ns))
		return;
	if (from_ns > states->known_ns)
		show(states, states->known_ns, NULL);
	if (states->shown != sampled_names[state])
		show(states, MAX(from_ns, states->known_ns), sampled_names[state]);
	states->known_ns = to_ns;
}

void state_track_end(struct state_track *states, uint64_t time_ns, bool in_doubt)
{
	release(states, STATE_UNRESOLVED);
	if (states->window && time_ns > states->known_ns) {
		if (in_doubt && states->shown != EVENTS_LOST)
			show(states, states->known_ns, "events may be lost");
		states->known_ns = time_ns;
	}
	show(states, states->known_ns, NULL);
	states->window = 0;
}
