#include "timeline/strip.h"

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
static void show(struct strip *strip, uint64_t time_ns, const char *name)
{
	if (strip->shown)
		packets_end(strip->packets, strip->track, time_ns);
	if (name)
		packets_begin(strip->packets, strip->track, time_ns, name, NULL);
	strip->shown = name;
}

static void release(struct strip *strip, enum thread_state resolved)
{
	vec_for_each (change, &strip->held)
		show(strip, change->time_ns, change->name ? change->name : state_names[resolved]);
	vec_free(&strip->held);
}

void strip_release(struct strip *strip, uint64_t before_ns)
{
	if (strip->held.len && strip->held.items[0].time_ns < before_ns)
		release(strip, STATE_UNRESOLVED);
}

/* Slices that meet at one instant have to be written in order, so all wait behind one that does. */
static void change(struct strip *strip, uint64_t time_ns, const char *name)
{
	if (name && !strip->held.len) {
		show(strip, time_ns, name);
		return;
	}
	*vec_push(&strip->held) = (struct change){ time_ns, name };
	if (strip->held.len == MAX_HELD)
		release(strip, STATE_UNRESOLVED);
}

/* Returns where the strip goes on: at the window's start, or where samples have left it. */
static uint64_t enter_window(struct strip *strip, uint32_t window, uint64_t opened_ns)
{
	show(strip, strip->known_ns, NULL);
	strip->window = window;
	return strip->known_ns = MAX(strip->known_ns, opened_ns);
}

void strip_edge(struct strip *strip, const struct timeline_event *edge, uint64_t opened_ns)
{
	if (!strip->window) {
		uint64_t from = enter_window(strip, edge->window, opened_ns);

		/* Only a wake-up or the end of an append leads to the unresolved state. */
		if (from < edge->time_ns &&
		    edge->state != STATE_UNKNOWN) /* else it has just begun */
			change(strip, from,
			       edge->state == STATE_UNRESOLVED ? "sleep or append" : NULL);
	}
	if (strip->held.len && edge->resolved != STATE_UNRESOLVED)
		release(strip, edge->resolved);
	strip->known_ns = MAX(strip->known_ns, edge->time_ns);
	change(strip, strip->known_ns,
	       edge->state == STATE_UNRESOLVED ? NULL : state_names[edge->state]);
}

void strip_lose(struct strip *strip, uint32_t window, uint64_t opened_ns)
{
	if (!strip->window)
		enter_window(strip, window, opened_ns);
	release(strip, STATE_UNRESOLVED);
	if (strip->shown != EVENTS_LOST)
		show(strip, strip->known_ns, EVENTS_LOST);
}

void strip_sample(struct strip *strip, enum thread_state state, uint64_t from_ns, uint64_t to_ns)
{
	if (to_ns <= MAX(from_ns, strip->known_ns))
		return;
	if (from_ns > strip->known_ns)
		show(strip, strip->known_ns, NULL);
	if (strip->shown != sampled_names[state])
		show(strip, MAX(from_ns, strip->known_ns), sampled_names[state]);
	strip->known_ns = to_ns;
}

void strip_end(struct strip *strip, uint64_t time_ns, bool in_doubt)
{
	release(strip, STATE_UNRESOLVED);
	if (strip->window && time_ns > strip->known_ns) {
		if (in_doubt && strip->shown != EVENTS_LOST)
			show(strip, strip->known_ns, "events may be lost");
		strip->known_ns = time_ns;
	}
	show(strip, strip->known_ns, NULL);
	strip->window = 0;
}
