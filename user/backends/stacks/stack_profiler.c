#include "backends/stacks/stack_profiler.h"
#include "backends/stacks/places.h"
#include "model/whereabouts.h"

enum {
	/* All profilers together use about one part in this of a core, and so does unwinding. */
	SAMPLE_SHARE = 20,
	MAX_PLACES = 128,
	MAX_LOADERS = 8,
	/* A place is unwound once it has so many samples, and one part in so many of the time. */
	UNWOUND_AFTER = 4,
	UNWOUND_SHARE = 20,
	MAX_UNWINDS =
		3, /* of a place where the thread runs, and so is not always in one function */
};

static const uint64_t PERIOD_NS = 20 * NS_PER_MS, IDLE_PERIOD_NS = 200 * NS_PER_MS;
static const uint64_t IDLE_AFTER_NS = 30 * NS_PER_SEC, SCHEDULER_PERIOD_NS = NS_PER_SEC / 2;
/* Unwinding may run this far ahead of its share, so that a short trace has its names. */
static const uint64_t UNWIND_BURST_NS = 4 * NS_PER_SEC;
/* A main thread that stays in one place for this long while the job moves leaves it the work. */
static const uint64_t BYSTANDER_NS = 2 * NS_PER_SEC;

/* The tracer's lock guards these two. */
static size_t profiler_count;
static uint64_t unwinding_paid_ns;

/* What only the profiler's thread knows. */
struct stack_sampling {
	struct stack_profiler *profiler;
	pid_t tid;
	struct place_reader reader;
	VEC(struct place_reader) loaders;
	size_t next_loader;
	uint64_t loaders_listed_ns;
	double cost_ns; /* of a sample, lately */
	uint64_t sampled_ns, last_key, stay_ns;
	uint64_t called_ns;	/* the process's, at the last sample: a call ends a stay */
	struct hashmap unwinds; /* how often each place was, by key */
	uint64_t scheduler_read_ns;
	struct sched_totals scheduler;
};

/* ---- Without the lock ---- */

static void list_loaders(struct stack_sampling *sampling)
{
	pid_list children = { 0 };

	vec_for_each (loader, &sampling->loaders)
		place_reader_close(loader);
	sampling->loaders.len = 0;
	sampling->loaders_listed_ns = now_ns();
	children_list(sampling->reader.memory.pid, sampling->tid, &children);
	/* The latest, as a rank starts its other helpers first. */
	for (size_t i = children.len - MIN(children.len, MAX_LOADERS); i < children.len; i++)
		vec_push(&sampling->loaders)->memory.pid = children.items[i];
	vec_free(&children);
}

/* Replaces a wait for a batch with the place of a loader that is making one, taking them in turn.
 */
static void look_into_loaders(struct stack_sampling *sampling, struct profile_place *place)
{
	bool any_gone = !sampling->loaders.len;

	for (size_t tries = 0; tries < sampling->loaders.len; tries++) {
		struct place_reader *loader =
			&sampling->loaders.items[sampling->next_loader++ % sampling->loaders.len];
		struct profile_place theirs;

		any_gone |= !place_read(loader, loader->memory.pid, &theirs);
		if (place_loads(&theirs)) {
			thread_stack_free(&place->thread);
			*place = theirs;
			place->in_loader = true;
			place->key = scramble(place->key);
			return;
		}
		thread_stack_free(&theirs.thread);
	}
	/* Each epoch has new ones. */
	if (any_gone && now_ns() > sampling->loaders_listed_ns + NS_PER_SEC / 2)
		list_loaders(sampling);
}

static bool read_place(struct stack_sampling *sampling, struct profile_place *place)
{
	uint64_t start_ns = cpu_ns();
	bool was_open = sampling->reader.is_open,
	     found = place_read(&sampling->reader, sampling->tid, place);

	if (found && place_awaits_loader(place))
		look_into_loaders(sampling, place);
	place_shorten(place);
	if (was_open)
		sampling->cost_ns +=
			0.1 * (MIN(cpu_ns() - start_ns, 4 * sampling->cost_ns + 100 * NS_PER_US) -
			       sampling->cost_ns);
	return found;
}

/* ---- With the lock ---- */

/* A program has more lines than are kept, so the rarest gives way. */
static struct profile_place *keep_place(struct profile *profile, struct profile_place *seen)
{
	struct profile_place *place = profile_find(profile, seen->key);

	if (place) {
		struct call_stack *native = place->thread.native;

		place->thread.native = NULL;
		thread_stack_free(&place->thread);
		place->thread = seen->thread;
		place->thread.native = native;
		return place;
	}
	if (profile->places.len < MAX_PLACES) {
		place = vec_push(&profile->places);
	} else {
		place = profile->places.items;
		vec_for_each (each, &profile->places)
			place = each->ns < place->ns ? each : place;
		thread_stack_free(&place->thread);
	}
	*place = *seen;
	return place;
}

static struct profile_place *add_sample(struct stack_sampling *sampling, struct profile_place *seen,
					uint64_t weight_ns)
{
	const struct rank_progress *progress = &sampling->profiler->tracee->process->progress;
	struct profile *profile = &sampling->profiler->profile;

	/* A native thread that runs has one place for its work, and one for spinning in a wait. */
	if (!seen->thread.python && seen->thread.running && progress->is_waiting)
		seen->key++;

	struct profile_place *place = keep_place(profile, seen);
	if (place->key != sampling->last_key || progress->called_ns != sampling->called_ns)
		sampling->stay_ns = 0;
	sampling->last_key = place->key;
	sampling->called_ns = progress->called_ns;
	sampling->stay_ns += weight_ns;
	place->ns += weight_ns;
	place->longest_ns = MAX(place->longest_ns, sampling->stay_ns);
	profile->samples++;
	profile->sampled_ns += weight_ns;
	profile->activity_ns[place->activity] += weight_ns;
	return place;
}

/* While a collective is pending, the thread is no cause of lateness, wherever it is. */
static bool wants_unwinding(struct stack_sampling *sampling, const struct profile_place *place)
{
	const struct profile *profile = &sampling->profiler->profile;
	uintptr_t unwinds = (uintptr_t)hashmap_get(&sampling->unwinds, KEY(place->key));
	bool is_plain = place->in_loader || place->activity == ACTIVITY_COLLECTING ||
			place->activity == ACTIVITY_FILE || place->activity == ACTIVITY_SLEEPING;

	return !(place->thread.python && is_plain) &&
	       !sampling->profiler->tracee->process->progress.is_waiting &&
	       place->ns >= MAX(UNWOUND_AFTER * PERIOD_NS, profile->sampled_ns / UNWOUND_SHARE) &&
	       unwinds < (place->thread.running ? MAX_UNWINDS : 1) &&
	       sampling->unwinds.len < MAX_PLACES && unwinding_paid_ns < now_ns() + UNWIND_BURST_NS;
}

static void unwind(struct stack_sampling *sampling, uint64_t key, bool is_python)
{
	struct tracer *tracer = sampling->profiler->tracee->tracer;
	uint64_t start_ns = now_ns();

	/* Others must not start theirs before this one is paid for. */
	unwinding_paid_ns = MAX(unwinding_paid_ns, start_ns) + UNWIND_BURST_NS / 2;
	tracer_unlock(tracer);

	struct call_stack *native = place_unwind(&sampling->reader, sampling->tid, key, !is_python);
	tracer_lock(tracer);
	unwinding_paid_ns += SAMPLE_SHARE * (now_ns() - start_ns) - UNWIND_BURST_NS / 2;

	struct profile_place *place = profile_find(&sampling->profiler->profile, key);
	if (native && place) {
		uintptr_t earlier = (*(uintptr_t *)hashmap_slot(&sampling->unwinds, KEY(key)))++;
		enum gpu_wait gpu_wait = gpu_wait_in(native);

		place->gpu_wait =
			earlier && gpu_wait != place->gpu_wait ? GPU_WAIT_UNKNOWN : gpu_wait;
		if (!is_python && !place->thread.native)
			place->thread.native = call_stack_shorten(native);
	}
	call_stack_release(native);
}

static void read_scheduler(struct stack_sampling *sampling)
{
	struct stack_profiler *profiler = sampling->profiler;
	struct sched_totals totals;

	tracer_unlock(profiler->tracee->tracer);
	bool found = sched_totals_read(sampling->reader.memory.pid, sampling->tid, &totals);
	int cpus = allowed_cpus(sampling->tid);
	tracer_lock(profiler->tracee->tracer);

	if (found && sampling->scheduler_read_ns)
		profiler->profile.runnable_ns +=
			totals.runnable_ns -
			MIN(totals.runnable_ns, sampling->scheduler.runnable_ns);
	profiler->profile.allowed_cpus = cpus ?: profiler->profile.allowed_cpus;
	sampling->scheduler = found ? totals : sampling->scheduler;
	sampling->scheduler_read_ns = now_ns();
}

/* Frameworks such as Ray run the trainer on a thread of their own. */
static void follow_caller(struct stack_sampling *sampling, const struct profile_place *place)
{
	struct stack_profiler *profiler = sampling->profiler;

	if (sampling->tid != profiler->profile.pid || !profiler->caller ||
	    place->ns < BYSTANDER_NS || place->ns < profiler->profile.sampled_ns ||
	    place->longest_ns >= place->ns / 2)
		return;
	sampling->tid = profiler->caller;
	sampling->scheduler_read_ns = 0;
	profile_free(&profiler->profile);
	profiler->profile =
		(struct profile){ profiler->profile.parent, .pid = profiler->profile.pid };
}

static void take_sample(struct stack_sampling *sampling, uint64_t after_ns, uint64_t most_ns)
{
	struct tracee *tracee = sampling->profiler->tracee;
	struct profile_place seen;

	tracer_unlock(tracee->tracer);
	sleep_ns(after_ns);

	uint64_t time_ns = now_ns();
	bool found = read_place(sampling, &seen);
	tracer_lock(tracee->tracer);

	uint64_t weight_ns = MIN(time_ns - sampling->sampled_ns, most_ns);
	sampling->sampled_ns = time_ns;
	if (!found || !tracee->process) {
		thread_stack_free(&seen.thread);
		return;
	}

	const struct profile_place *place = add_sample(sampling, &seen, weight_ns);
	if (wants_unwinding(sampling, place))
		unwind(sampling, place->key, place->thread.python);
	else
		follow_caller(sampling, place);
	if (tracee->process && now_ns() > sampling->scheduler_read_ns + SCHEDULER_PERIOD_NS)
		read_scheduler(sampling);
}

static void run(void *data)
{
	struct stack_profiler *profiler = data;
	struct tracee *tracee = profiler->tracee;
	struct stack_sampling sampling = { profiler, tracee_pid(tracee),
					   .reader.memory.pid = tracee_pid(tracee),
					   .sampled_ns = now_ns() };
	uint64_t began_ns = now_ns();

	tracer_lock(tracee->tracer);
	profiler_count++;
	while (tracee->process) {
		uint64_t period_ns =
			MAX(PERIOD_NS, SAMPLE_SHARE * profiler_count * sampling.cost_ns);

		if (now_ns() > MAX(tracee->process->progress.moved_ns, began_ns) + IDLE_AFTER_NS)
			period_ns = MAX(period_ns, IDLE_PERIOD_NS);
		/* At uneven times, so that it cannot keep step with the job. */
		take_sample(&sampling, period_ns / 2 + scramble(now_ns()) % period_ns,
			    4 * period_ns);
	}
	profiler_count--;
	tracer_unlock(tracee->tracer);
	vec_for_each (loader, &sampling.loaders)
		place_reader_close(loader);
	vec_free(&sampling.loaders);
	place_reader_close(&sampling.reader);
	hashmap_free(&sampling.unwinds, NULL);
}

void stack_profiler_start(struct stack_profiler *profiler, struct tracee *tracee)
{
	if (profiler->task || tracee->tracer->options.unhurried)
		return;
	profiler->tracee = tracee;
	profiler->profile = (struct profile){ tracee->library->row.id, .pid = tracee_pid(tracee) };
	profiler->task = task_start(run, NULL, profiler);
}

void stack_profiler_join(struct stack_profiler *profiler)
{
	while (profiler->task && !task_wait(profiler->task, now_ns() + NS_PER_SEC))
		;
}

void stack_profiler_read(const struct stack_profiler *profiler, struct reading *reading)
{
	if (profiler->profile.samples)
		*vec_push(&reading->profiles) = profile_since(&profiler->profile, NULL);
}

void stack_profiler_free(struct stack_profiler *profiler)
{
	task_release(profiler->task);
	profile_free(&profiler->profile);
}
