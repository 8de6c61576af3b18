/* Turns the performance into counters' figures, so that every output format has them. */
#include "analysis/performance/performance.h"
#include "base/quantile.h"

static const char no_period[] = "no period: its calls did not repeat 3 times in a steady pattern";

static const char not_stored[] = "not in the trace, as in those of release 0.1.0";

/* Later releases store at least a process's settings. `reading` is what the figures go into. */
static bool is_stored_without(const struct performance *performance, const struct traced_job *job,
			      const struct reading *reading)
{
	const struct reading *own = performance_gpu(performance, job->who)->reading;

	return own != reading && !own->settings.len && !own->profiles.len && !own->links.len;
}

static struct given_figure *give(struct reading *reading, const struct counter *counter,
				 const struct traced_job *job, double value, const char *reason)
{
	struct given_figure *figure = vec_push(&reading->given);

	*figure = (struct given_figure){ counter,
					 rank_id_of(NULL, 0),
					 *job->job,
					 NO_TAG,
					 .value = reason ? 0 : MIN(value, 0x1p62),
					 .reason = reason };
	return figure;
}

/* Several jobs each have their line, which says whose it is. */
static struct label job_prefix(const struct performance *performance, const struct traced_job *job)
{
	if (performance->jobs.len < 2)
		return (struct label){ "" };
	return *job_name(job->job) ? text_label("job %.24s, ", job_name(job->job))
				   : text_label("%.24s, ", comm_name_of(job->who).text);
}

static void give_steps(const struct performance *performance, const struct traced_job *job,
		       struct reading *reading)
{
	const struct step_statistics *steps = &job->steps;
	const char *none = job->series					  ? NULL
			   : is_stored_without(performance, job, reading) ? not_stored
									  : no_period;
	const char *undivided = none ?: job->why_undivided,
		   *no_transfer = undivided ?: job->why_no_transfer;
	const struct {
		double value;
		const char *reason, *remark;
	} figures[] = {
		[STEP_TIME] = { steps->median_ns, none, NULL },
		[STEP_COMPUTE] = { steps->median_ns * (1 - job->inside), undivided, "computing" },
		[STEP_WAIT] = { steps->median_ns * (job->inside - job->transfer), no_transfer,
				"waiting for the last rank" },
		[STEP_TRANSFER] = { steps->median_ns * job->transfer, no_transfer, "moving data" },
		[STEP_COUNT] = { steps->count, none, NULL },
		[STEP_SPREAD] = { steps->high_ns - steps->low_ns, none, NULL },
		[STEP_MAX] = { steps->longest_ns, none, NULL },
	};
	struct label whose = job_prefix(performance, job);

	for (size_t i = 0; i < ARRAY_LEN(figures); i++) {
		struct given_figure *figure = give(reading, &step_figures.counters[i], job,
						   figures[i].value, figures[i].reason);

		figure->who.comm = job->who->comm;
		if (i == STEP_TIME && !none)
			figure->remark =
				xasprintf("%smedian of %s; half took %s to %s, the longest %s",
					  whose.text, text_grouped(steps->count, 0).text,
					  text_duration(steps->low_ns).text,
					  text_duration(steps->high_ns).text,
					  text_duration(steps->longest_ns).text);
		else if (figures[i].remark && !figure->reason)
			figure->remark =
				xasprintf("%s%5.1f %% %s", whose.text,
					  100 * figures[i].value / MAX(steps->median_ns, 1),
					  figures[i].remark);
	}
}

static void give_busbw(const struct performance *performance, const struct comm_class *class,
		       struct reading *reading)
{
	struct given_figure *figure = give(reading, &bus_figures.counters[BUS_BANDWIDTH],
					   class->job, class->busbw, class->why_no_busbw);

	figure->who.comm = class->first->who.comm;
	figure->who.group = class->first->who.group;
	figure->remark = xasprintf(
		"%s%s%s", job_prefix(performance, class->job).text, comm_class_phrase(class).text,
		class->comms > 1 ? text_label(", median of %zu", class->comms).text : "");
}

static void give_link(const struct judged_link *link, struct reading *reading)
{
	struct given_figure *figure =
		give(reading, &link_figures.counters[LINK_RATE], link->proxy->job, link->rate,
		     link->rate ? NULL : "NCCL keeps no size for its operations");

	figure->who = link->from->who;
	figure->peer = link->sender->peer;
	figure->remark = xasprintf("%s, busy %.1f %% of the time", link->sender->adapter,
				   MIN(100, 100 * link->busy_ns / link->sender->sampled_ns));
}

static void give_links(const struct performance *performance, struct reading *reading)
{
	double *rates = xcalloc(performance->links.len + 1, sizeof(*rates));
	size_t count = 0;

	vec_for_each (link, &performance->links) {
		if (link->rate)
			rates[count++] = link->rate;
	}
	if (count) {
		double least = select_value(rates, count, 0),
		       most = select_value(rates, count, count - 1);
		struct given_figure *figure =
			give(reading, &link_figures.counters[LINK_RATE], performance->jobs.items[0],
			     select_value(rates, count, count / 2), NULL);

		figure->job = performance->jobs.len > 1 ? (struct job){ 0 } : figure->job;
		figure->remark = count == 1 ? xstrdup("while busy")
					    : xasprintf("while busy; %zu links, from %s to %s",
							count, text_bandwidth(least).text,
							text_bandwidth(most).text);
	}
	free(rates);
}

/* Why a slow link would not show. It takes a link that is busy enough to matter. */
static void explain_links(const struct performance *performance, struct reading *reading)
{
	size_t alone = 0, one_ended = 0;

	vec_for_each (link, &performance->links) {
		if (link->busy_ns < 0.05 * link->sender->sampled_ns)
			continue;
		alone += !link->peers;
		one_ended += link->peers && !link->receiver && link->sure_ns < link->busy_ns / 2;
	}
	if (alone)
		NOTE(&reading->notes, 0, "link-alone",
		     "%zu busy link%s no like link to be compared with, so a slow one would not show; give `attach -j` of each node to `ncclbpf report`",
		     alone, alone == 1 ? " has" : "s have");
	if (one_ended)
		NOTE(&reading->notes, 0, "link-one-ended",
		     "of %zu busy link%s only the sender is traced, which on this network cannot tell a slow link from a late receiver; give `attach -j` of each node to `ncclbpf report`",
		     one_ended, plural(one_ended));
}

static bool has_classes(const struct performance *performance, const struct traced_job *job)
{
	vec_for_each (class, &performance->classes) {
		if ((*class)->job == job)
			return true;
	}
	return false;
}

void performance_give(const struct performance *performance, struct reading *reading)
{
	enum { MAX_JOBS = 256 }; /* with figures; the largest */

	for (size_t i = 0; i < MIN(performance->jobs.len, MAX_JOBS); i++) {
		const struct traced_job *job = performance->jobs.items[i];

		if (job->series || has_classes(performance, job))
			give_steps(performance, job, reading);
	}
	vec_for_each (class, &performance->classes) {
		if (!is_stored_without(performance, (*class)->job, reading))
			give_busbw(performance, *class, reading);
	}
	give_links(performance, reading);
	explain_links(performance, reading);
}

void reading_work_out(struct reading *reading)
{
	const struct reading *only = reading;
	struct performance performance;

	performance_make(&performance, &(reading_refs){ &only, 1, 1 });
	performance_give(&performance, reading);
	vec_for_each (link, &performance.links)
		give_link(link, reading);
	vec_for_each (job, &performance.jobs) {
		if ((*job)->series)
			reading->steps.items[(*job)->series - reading->steps.items].is_typical =
				true;
	}
	performance_free(&performance);
}
