#include "model/profile.h"
#include "model/whereabouts.h"

const char *const activity_names[ACTIVITY_COUNT] = { "running", "collecting", "sleeping",
						     "locked",	"file",	      "blocked" };

struct profile_place *profile_find(const struct profile *profile, uint64_t key)
{
	vec_for_each (place, &profile->places) {
		if (place->key == key)
			return place;
	}
	return NULL;
}

static struct thread_stack copy_thread(const struct thread_stack *thread)
{
	return (struct thread_stack){
		.tid = thread->tid,
		.python = call_stack_share(thread->python),
		.native = call_stack_share(thread->native),
		.running = thread->running,
		.system_call = thread->system_call ? xstrdup(thread->system_call) : NULL,
		.object = thread->object ? xstrdup(thread->object) : NULL,
	};
}

static void take_off(uint64_t *total, uint64_t earlier)
{
	*total -= MIN(*total, earlier);
}

struct profile profile_since(const struct profile *profile, const struct profile *earlier)
{
	struct profile rest = *profile;

	earlier = earlier ?: &(struct profile){ 0 };
	rest.places = (typeof(rest.places)){ 0 };
	take_off(&rest.samples, earlier->samples);
	take_off(&rest.sampled_ns, earlier->sampled_ns);
	take_off(&rest.runnable_ns, earlier->runnable_ns);
	for (size_t i = 0; i < ACTIVITY_COUNT; i++)
		take_off(&rest.activity_ns[i], earlier->activity_ns[i]);
	vec_for_each (place, &profile->places) {
		const struct profile_place *before = profile_find(earlier, place->key);

		if (before && before->ns >= place->ns)
			continue;

		struct profile_place *copy = vec_push(&rest.places);
		*copy = *place;
		copy->thread = copy_thread(&place->thread);
		copy->ns -= before ? before->ns : 0;
		copy->longest_ns = MIN(copy->longest_ns, copy->ns);
	}
	return rest;
}

void profile_free(struct profile *profile)
{
	vec_for_each (place, &profile->places)
		thread_stack_free(&place->thread);
	vec_free(&profile->places);
}

static struct phrase activity_phrase(const struct profile_place *place)
{
	const struct thread_stack *thread = &place->thread;

	if (place->gpu_wait == GPU_WAIT_YES)
		return phrase("waiting for its GPU");
	switch (place->activity) {
	case ACTIVITY_RUNNING:
		return phrase("busy on its CPU");
	case ACTIVITY_COLLECTING:
		return phrase("in Python's garbage collection");
	case ACTIVITY_SLEEPING:
		return phrase("asleep");
	case ACTIVITY_LOCKED:
		return phrase("waiting for a lock or another thread");
	default:
		if (!thread->system_call)
			return phrase("waiting for a page of memory");
		return phrase("blocked in %s()%s%.100s", thread->system_call,
			      thread->object ? " on " : "", thread->object ?: "");
	}
}

char *profile_place_text(const struct profile_place *place)
{
	/* A collection starts wherever the program happens to allocate. */
	char *frames = place->activity == ACTIVITY_COLLECTING
			       ? NULL
			       : call_stack_text(thread_call_stack(&place->thread));
	char *text = xasprintf("%s%s%s%s", activity_phrase(place).text,
			       place->in_loader ? " in a loader process" : "", frames ? " at " : "",
			       frames ? phrase("%.160s", frames).text : "");

	free(frames);
	return text;
}
