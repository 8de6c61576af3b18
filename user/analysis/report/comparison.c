/*
 * Divides the change in a job's step among its causes. A late rank and a slow link each have a
 * finding that says what they cost. What is left lies outside the collectives, on all ranks, or
 * inside them; and that goes to more or larger calls, or else to a change in the set-up.
 */
#include "analysis/report/comparison.h"
#include <math.h>

/* Two starts of one job differ by about this much, however long each is traced. */
static const double LEAST_NOISE = 0.03;
static const double DEVIATIONS = 3;
/* A cause is listed if it accounts for this share of the change. */
static const double MIN_PART = 0.15;
static const double MIN_CALLS_CHANGE = 0.05;

struct accounting {
	struct comparison *comparison;
	const struct compared_run *before, *after;
	double delta_ns; /* of the step; 0 if it is within the noise */
	double left_ns;	 /* of that, which no cause has yet */
};

/* ---- The step ---- */

/* Of its median. The quartiles lie 1.35 deviations apart, and a median errs 1.25 times a mean. */
static double standard_error(const struct traced_job *job)
{
	return (job->steps.high_ns - job->steps.low_ns + job->series->resolution_ns / 2.0) * 1.25 /
	       1.35 / sqrt(job->series->spans.len);
}

static void compare_steps(struct accounting *books)
{
	struct comparison *comparison = books->comparison;
	const struct traced_job *before = books->before->job, *after = books->after->job;
	double old = before->steps.median_ns, new = after->steps.median_ns;

	comparison->before = before->steps;
	comparison->after = after->steps;
	comparison->noise_ns = MAX(LEAST_NOISE * old, DEVIATIONS * hypot(standard_error(before),
									 standard_error(after)));
	comparison->has_changed = fabs(new - old) > comparison->noise_ns;
	books->left_ns = books->delta_ns = comparison->has_changed ? new - old : 0;
	if (!comparison->has_changed) {
		comparison->summary = xasprintf(
			"No change: the step takes %s and took %s, which is within the noise of %.1f %%.",
			text_duration(new).text, text_duration(old).text,
			100 * comparison->noise_ns / old);
		return;
	}
	comparison->summary = xasprintf(
		"The step is %.1f %% %s: it takes %s and took %s. The noise is %.1f %%.",
		100 * fabs(new / old - 1), new > old ? "longer" : "shorter",
		text_duration(new).text, text_duration(old).text, 100 * comparison->noise_ns / old);
	*vec_push(&comparison->changes) =
		(struct run_change){ "step.time", .before = old, .after = new, .unit = "ns",
				     .summary = xstrdup(comparison->summary) };
}

/* Takes as much of that as is left, if it goes the way of the step and is enough to list. */
static double take(struct accounting *books, double ns)
{
	double part =
		books->delta_ns ? MIN(ns / books->delta_ns, books->left_ns / books->delta_ns) : 0;

	if (part < MIN_PART)
		return 0;
	books->left_ns -= part * books->delta_ns;
	return part * books->delta_ns;
}

/* ---- One rank, one link ---- */

/* The costliest in the run's job, or NULL. Several seldom add up: they wait for each other. */
static const struct finding *costliest(const struct compared_run *run, enum finding_kind kind)
{
	const struct performance *performance = &run->report->performance;

	vec_for_each (finding, &run->report->findings) {
		const struct traced_comm *comm = performance_comm(performance, finding->comm);

		if (finding->kind == kind && comm &&
		    performance_gpu(performance, &comm->ranks[0]->who)->job == run->job)
			return finding;
	}
	return NULL;
}

static void compare_findings(struct accounting *books, enum finding_kind kind)
{
	const struct finding *old = costliest(books->before, kind),
			     *new = costliest(books->after, kind);
	double before = old ? finding_loss(old) * books->comparison->before.median_ns : 0;
	double after = new ? finding_loss(new) * books->comparison->after.median_ns : 0;
	double ns = take(books, after - before);
	const struct finding *finding = after > before ? new : old;

	if (ns && finding)
		*vec_push(&books->comparison->changes) = (struct run_change){
			finding_name(kind),
			.before = before,
			.after = after,
			.unit = "ns",
			.explains_ns = ns,
			.summary = xasprintf(
				"%s%s",
				finding == new ? ""
					       : "Only the baseline has this, or has it worse. ",
				finding->summary),
			.finding = finding
		};
}

/* ---- Calls ---- */

/* Takes the summary over. */
static struct run_change calls_change(const char *name, const struct comm_class *class,
				      double before, double after, const char *unit, char *summary)
{
	return (struct run_change){ name,   xstrdup(comm_class_phrase(class).text),
				    before, after,
				    unit,   .summary = summary };
}

/*
 * A rate times the step, in a run of few or uneven steps, is not quite the count in one. So this is
 * the lesser of the changes that the median and the mean step give, and less a step at each end.
 */
static bool has_rate_changed(const struct accounting *books, double before, double after)
{
	const struct step_statistics *old = &books->comparison->before,
				     *new = &books->comparison->after;
	double least = log(1 + MIN_CALLS_CHANGE + 1.0 / old->count + 1.0 / new->count);

	if (!before || !after)
		return MAX(before * old->median_ns, after * new->median_ns) >= NS_PER_SEC / 2;

	double by_median = log(after * new->median_ns / (before * old->median_ns));
	double by_mean = log(after * new->mean_ns / (before * old->mean_ns));
	return MIN(by_median, by_mean) > least || MAX(by_median, by_mean) < -least;
}

/* It has no name if the class makes the same calls as before. */
static struct run_change compare_calls(const struct accounting *books,
				       const struct class_pair *pair)
{
	static const struct comm_class none;
	const struct comm_class *old = pair->before ?: &none, *new = pair->after ?: &none;
	const struct comm_class *class = pair->after ?: pair->before;
	double old_step = (double)books->comparison->before.median_ns / NS_PER_SEC;
	double new_step = (double)books->comparison->after.median_ns / NS_PER_SEC;
	struct phrase name = comm_class_phrase(class);

	if (has_rate_changed(books, old->calls, new->calls))
		return calls_change(
			"coll.calls", class, old->calls * old_step, new->calls *new_step, "",
			xasprintf("%s calls: a rank makes %.3g in a step, and made %.3g (%s).",
				  new->calls *new_step > old->calls *old_step ? "More" : "Fewer",
				  new->calls *new_step, old->calls * old_step, name.text));
	if (!old->payload || !new->payload)
		return (struct run_change){ 0 };

	double before = old->payload * old_step;
	/* The size of a call is exact, however the steps were timed. */
	double ratio = old->calls && new->calls
			       ? new->payload / new->calls / (old->payload / old->calls)
		       : has_rate_changed(books, old->payload, new->payload)
			       ? new->payload *new_step / before
			       : 1;
	if (fabs(log(ratio)) <= log(1 + MIN_CALLS_CHANGE + 1.0 / books->comparison->before.count))
		return (struct run_change){ 0 };
	return calls_change("coll.bytes", class, before, before * ratio, "bytes",
			    xasprintf("%s calls: a rank passes %s in a step, and passed %s (%s).",
				      ratio > 1 ? "Larger" : "Smaller",
				      text_bytes(before * ratio).text, text_bytes(before).text,
				      name.text));
}

/* The time inside its collectives, of a step. */
static double inside_ns(const struct comm_class *class)
{
	return class ? class->inside * class->job->steps.median_ns : 0;
}

/*
 * Changed calls account for their class's change in time, unless a change in the set-up competes
 * for it. They then get only what their growth would take at the old speed.
 */
static void add_calls(struct accounting *books, const struct class_pair *pair, bool has_rival)
{
	struct run_change change = compare_calls(books, pair);
	double ns = inside_ns(pair->after) - inside_ns(pair->before);

	if (!change.name)
		return;
	if (has_rival && change.before && ns) {
		double expected = inside_ns(pair->before) * (change.after / change.before - 1);

		ns *= MAX(0, MIN(1, expected / ns));
	}
	change.explains_ns =
		(change.after - change.before) * books->delta_ns > 0 ? take(books, ns) : 0;
	*vec_push(&books->comparison->changes) = change;
}

static void add_placement(struct accounting *books, const struct class_pair *pair)
{
	if (!pair->before || !pair->after ||
	    pair->before->first->comm_nodes == pair->after->first->comm_nodes)
		return;

	int before = pair->before->first->comm_nodes, after = pair->after->first->comm_nodes;
	*vec_push(&books->comparison->changes) = (struct run_change){
		"placement",
		xstrdup(comm_class_phrase(pair->after).text),
		before,
		after,
		"",
		.explains_ns = take(books, inside_ns(pair->after) - inside_ns(pair->before)),
		.summary = xasprintf("A group of %d ranks spans %d node%s, and spanned %d.",
				     pair->after->first->comm_size, after, plural(after), before)
	};
}

/* ---- The rest ---- */

/* Calls within a node take their time unseen, so a change in those is as likely as one in compute.
 */
static struct run_change *unseen_calls(const struct accounting *books, const class_pair_list *pairs)
{
	vec_for_each (change, &books->comparison->changes) {
		if (!starts_with(change->name, "coll.") || change->explains_ns ||
		    (change->after - change->before) * books->delta_ns <= 0)
			continue;
		vec_for_each (pair, pairs) {
			const struct comm_class *class = pair->after ?: pair->before;

			if (class && !class->inside &&
			    !strcmp(comm_class_phrase(class).text, change->subject))
				return change;
		}
	}
	return NULL;
}

static void add_compute(struct accounting *books, const class_pair_list *pairs)
{
	const struct traced_job *old = books->before->job, *new = books->after->job;
	double before = old->steps.median_ns * (1 - old->inside),
	       after = new->steps.median_ns *(1 - new->inside);
	struct run_change *calls = unseen_calls(books, pairs);
	double ns = take(books, after - before);

	if (ns && calls)
		calls->explains_ns = ns;
	else if (ns)
		*vec_push(&books->comparison->changes) = (struct run_change){
			"step.compute",
			.before = before,
			.after = after,
			.unit = "ns",
			.explains_ns = ns,
			.summary = xasprintf(
				"%s on all ranks takes %s, and took %s.%s",
				new->why_undivided ? "The work" : "Compute",
				text_duration(after).text, text_duration(before).text,
				new->why_undivided
					? " That is compute or collectives within a node, which cannot be told apart."
					: "")
		};
}

/* The first change in the set-up is the likeliest cause of what is left inside the collectives. */
static void add_transfer(struct accounting *books, run_change_list *setup)
{
	const struct traced_job *old = books->before->job, *new = books->after->job;
	double before = old->steps.median_ns * old->inside,
	       after = new->steps.median_ns *new->inside;
	double ns = take(books, after - before);
	bool is_wait = !old->why_no_transfer &&
		       !new->why_no_transfer &&fabs(new->steps.median_ns *new->transfer -
						    old->steps.median_ns * old->transfer) <
			       fabs(after - before) / 2;

	if (ns && setup->len)
		setup->items->explains_ns = ns;
	else if (ns)
		*vec_push(&books->comparison->changes) = (struct run_change){
			is_wait ? "step.wait" : "step.transfer",
			.before = before,
			.after = after,
			.unit = "ns",
			.explains_ns = ns,
			.summary = xasprintf(
				"The same collectives take %s, and took %s. %s",
				text_duration(after).text, text_duration(before).text,
				is_wait ? "Ranks wait longer for each other, and no one rank stands out."
					: "No one link stands out: look at other traffic on the fabric.")
		};
	vec_for_each (change, setup)
		*vec_push(&books->comparison->changes) = *change;
	vec_free(setup);
}

/* By what they account for, and otherwise as they were found. */
static void sort_causes(struct run_change *causes, size_t count)
{
	for (size_t i = 1; i < count; i++) {
		for (size_t at = i;
		     at && fabs(causes[at].explains_ns) > fabs(causes[at - 1].explains_ns); at--) {
			struct run_change swapped = causes[at];

			causes[at] = causes[at - 1];
			causes[at - 1] = swapped;
		}
	}
}

char *comparison_make(struct comparison *comparison, struct compared_run before,
		      struct compared_run after)
{
	struct accounting books = { comparison, &before, .after = &after };
	class_pair_list pairs = { 0 };
	run_change_list setup = { 0 };
	char *refusal = match_runs(&before, &after, &pairs);

	*comparison = (struct comparison){ 0 };
	if (refusal) {
		vec_free(&pairs);
		return refusal;
	}
	compare_steps(&books);
	find_setup_changes(&before, &after, &setup);
	compare_findings(&books, FINDING_STRAGGLER);
	compare_findings(&books, FINDING_SLOW_LINK);
	vec_for_each (pair, &pairs) {
		add_calls(&books, pair, setup.len);
		add_placement(&books, pair);
	}
	add_compute(&books, &pairs);
	add_transfer(&books, &setup);
	if (comparison->has_changed)
		sort_causes(comparison->changes.items + 1, comparison->changes.len - 1);
	vec_free(&pairs);
	return NULL;
}

void comparison_free(struct comparison *comparison)
{
	vec_for_each (change, &comparison->changes) {
		free(change->subject);
		free(change->before_text);
		free(change->after_text);
		free(change->summary);
	}
	vec_free(&comparison->changes);
	free(comparison->summary);
}
