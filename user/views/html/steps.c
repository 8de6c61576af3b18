/* Steps over time; or, of a recorded incident, the calls that led up to it. */
#include "views/html/sections.h"
#include <math.h>

enum {
	WIDTH = 1100,
	HEIGHT = 200,
	LEFT = 84,
	RIGHT = 16,
	TOP = 12,
	BOTTOM = 26,
	MAX_COLUMNS = 250,
	GRID_LINES = 4
};

static const char title[] = "Steps over time";

/* A column of the chart. */
struct chart_span {
	double from, to, value;
};

struct chart {
	VEC(struct chart_span) spans; /* oldest first */
	double usual;		      /* the median, or 0 */
	struct label (*value_text)(double value);
	const char *label;
};

static struct label rate_text(double rate)
{
	return text_label("%s /sec", text_grouped(rate, rate < 10).text);
}

/* 1, 2 or 5 times a power of ten. */
static double round_up(double value)
{
	double power = pow(10, floor(log10(value))), digit = value / power;

	return power * (digit <= 1 ? 1 : digit <= 2 ? 2 : digit <= 5 ? 5 : 10);
}

/* Times are in seconds. Where spans share a column it has the longest, so that no pause is lost. */
static void write_chart(FILE *stream, const struct chart *chart)
{
	const struct chart_span *spans = chart->spans.items;
	size_t count = chart->spans.len, together = (count + MAX_COLUMNS - 1) / MAX_COLUMNS;
	double start = INFINITY, end = -INFINITY, most = 1e-3;

	if (!spans)
		return;
	vec_for_each (span, &chart->spans) {
		start = MIN(start, span->from);
		end = MAX(end, span->to);
		most = MAX(most, span->value);
	}

	double grid = round_up(most / GRID_LINES), tick = round_up(MAX(end - start, 1e-3) / 10);
	int lines = (int)ceil(most / grid);
	double per_second = (WIDTH - LEFT - RIGHT) / MAX(end - start, 1e-3);
	double per_value = (HEIGHT - TOP - BOTTOM) / (grid * lines), ground = HEIGHT - BOTTOM;

	markup(stream,
	       "<div class=\"scroll\"><svg class=\"chart\" viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
	       WIDTH, HEIGHT, chart->label);
	for (int i = 0; i <= lines; i++)
		markup(stream,
		       "<path d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%s</text>\n",
		       LEFT, ground - i * grid * per_value, WIDTH - RIGHT, LEFT - 8,
		       ground - i * grid * per_value + 4,
		       i ? chart->value_text(i * grid).text : "0");
	for (int i = 0; i <= 10 && (ceil(start / tick) + i) * tick <= end; i++) {
		double time = (ceil(start / tick) + i) * tick + 0.0;

		markup(stream, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s s</text>",
		       LEFT + (time - start) * per_second, HEIGHT - 6, text_label("%g", time).text);
	}
	for (size_t first = 0; first < count; first += together) {
		size_t last = MIN(first + together, count) - 1;
		double value = 0, width = (spans[last].to - spans[first].from) * per_second;

		for (size_t i = first; i <= last; i++)
			value = MAX(value, spans[i].value);
		markup(stream,
		       "<rect%s x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\"><title>%s</title></rect>\n",
		       chart->usual && value > 1.5 * chart->usual ? " class=long" : "",
		       LEFT + (spans[first].from - start) * per_second, ground - value * per_value,
		       MAX(width - MIN(width / 5, 2), 1), value * per_value,
		       chart->value_text(value).text);
	}
	if (chart->usual)
		markup(stream, "<path class=\"usual\" d=\"M%d %.1fH%d\"/>", LEFT,
		       ground - chart->usual * per_value, WIDTH - RIGHT);
	markup(stream, "</svg></div>\n");
}

/* The recorded rank that has made most calls stands for the job. */
static const struct death *busiest_rank(const struct death_toll *toll)
{
	const struct death *busiest = NULL;
	uint64_t most = 0;

	vec_for_each (death, &toll->ranks) {
		uint64_t calls = 0;

		for (size_t i = 0; i < PROGRESS_SLOTS; i++)
			calls += death->history->progress.calls[i];
		busiest = calls > most ? death : busiest;
		most = MAX(most, calls);
	}
	return busiest;
}

void write_hang_steps(FILE *stream, const struct judged_job *job)
{
	const struct death *busiest = job->toll ? busiest_rank(job->toll) : NULL;
	struct chart chart = { .value_text = rate_text, .label = "Calls a second" };
	const double slot = (double)PROGRESS_SLOT_NS / NS_PER_SEC;

	if (!busiest) {
		section_empty(
			stream, "steps", title,
			job->toll
				? "The recorder counted no call of this job."
				: "A snapshot is of one moment, so it has no steps. ncclbpf attach times them.");
		return;
	}
	for (int i = 0; i < PROGRESS_SLOTS; i++) {
		uint32_t calls = busiest->history->progress.calls[i];

		if (calls || chart.spans.len)
			*vec_push(&chart.spans) =
				(struct chart_span){ (i - PROGRESS_SLOTS) * slot,
						     (i + 1 - PROGRESS_SLOTS) * slot,
						     calls / slot };
	}

	struct rank_id who = history_id(busiest->history, busiest->part->host);
	section_begin(stream, "steps", title);
	write_chart(stream, &chart);
	markup(stream,
	       "<p class=\"caption\">The recorder counts calls and not steps. These are the calls a second of %s, up to its last. The first and the last column may cover less time.</p>",
	       rank_phrase(&who).text);
	section_end(stream);
	vec_free(&chart.spans);
}

static void write_figure(FILE *stream, const char *name, const char *value)
{
	markup(stream, "<div><dt>%s</dt><dd>%s</dd></div>", name, value);
}

static void write_division(FILE *stream, const struct traced_job *job)
{
	const struct {
		const char *class, *name;
		double share;
	} parts[] = {
		{ "compute", "computing", 1 - job->inside },
		{ "wait", job->why_no_transfer ? "in collectives" : "waiting for the last rank",
		  job->inside - (job->why_no_transfer ? 0 : job->transfer) },
		{ "transfer", "moving data", job->transfer },
	};
	size_t count = job->why_undivided ? 0 : job->why_no_transfer ? 2 : 3;

	if (count)
		markup(stream, "<div class=\"division\">");
	for (size_t i = 0; i < count; i++)
		markup(stream, "<i class=\"%s\" style=\"width:%.1f%%\"></i>", parts[i].class,
		       100 * parts[i].share);
	if (count)
		markup(stream, "</div><p class=\"parts\">");
	for (size_t i = 0; i < count; i++)
		markup(stream,
		       "<span><i class=\"%s\"></i><b>%.0f %%</b> %s <small>%s</small></span>",
		       parts[i].class, 100 * parts[i].share, parts[i].name,
		       text_duration(parts[i].share * job->steps.median_ns).text);
	if (count)
		markup(stream, "</p>\n");
	if (count < 3)
		markup(stream, "<p class=\"caption\">The step is not divided%s: %s.</p>\n",
		       count ? " further" : "", job->why_undivided ?: job->why_no_transfer);
}

void write_trace_steps(FILE *stream, const struct measured_job *measured)
{
	const struct traced_job *job = measured->job;

	if (!job || !job->series) {
		section_empty(
			stream, "steps", title,
			"No step was found: the calls did not repeat 3 times in a steady pattern, or release 0.1.0 wrote the trace.");
		return;
	}

	const struct step_statistics *steps = &job->steps;
	struct chart chart = { .usual = steps->median_ns, text_duration, "The time of each step" };
	vec_for_each (span, &job->series->spans) {
		double end = (double)span->end_ns / NS_PER_SEC;

		*vec_push(&chart.spans) =
			(struct chart_span){ end - (double)span->step_ns * job->series->stride /
							     NS_PER_SEC,
					     end, span->step_ns };
	}
	section_begin(stream, "steps", title);
	markup(stream, "<dl class=\"figures\">");
	write_figure(stream, "Median step", text_duration(steps->median_ns).text);
	write_figure(stream, "Half took",
		     phrase("%s to %s", text_duration(steps->low_ns).text,
			    text_duration(steps->high_ns).text)
			     .text);
	write_figure(stream, "Longest", text_duration(steps->longest_ns).text);
	write_figure(stream, "Steps", text_grouped(steps->count, 0).text);
	markup(stream, "</dl>\n");
	write_division(stream, job);
	write_chart(stream, &chart);
	markup(stream,
	       "<p class=\"caption\">The steps of a typical GPU, since its tracing began. The dashed line is the median, and steps half as long again are orange.%s</p>",
	       chart.spans.len > MAX_COLUMNS ? " A column has the longest of several." : "");
	section_end(stream);
	vec_free(&chart.spans);
}
