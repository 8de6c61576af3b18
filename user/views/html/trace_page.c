/* The page of `report` and of `attach`: each traced job, with its findings. */
#include "model/note_owners.h"
#include "views/html/html.h"
#include "views/html/sections.h"
#include "views/report.h"
#include <inttypes.h>

enum {
	FINDINGS_IN_FULL = 2,
	MAX_FINDINGS = 30,
	MAX_CHANGES = 40,
	MAX_GAPS = 5,
	MAX_HOSTS_NAMED = 10,
	RANGES_SHOWN = 8
};

typedef VEC(struct measured_job) measured_job_list;

/* ---- Findings ---- */

static const struct traced_job *job_of_finding(const struct performance *performance,
					       const struct finding *finding)
{
	const struct traced_comm *comm = performance_comm(performance, finding->comm);
	const struct rank_id *who = comm ? &comm->ranks[0]->who : finding->culprits.listed.items;
	const struct traced_gpu *gpu = who ? performance_gpu(performance, who) : NULL;

	return gpu ? gpu->job : NULL;
}

static int compare_order(const void *left, const void *right)
{
	return COMPARE(((const struct measured_job *)left)->order,
		       ((const struct measured_job *)right)->order);
}

/* The job with the gravest finding comes first. A finding that no job has goes to the largest. */
static measured_job_list list_jobs(const struct performance *performance,
				   const finding_list *findings)
{
	measured_job_list jobs = { 0 };
	struct hashmap of_traced = { 0 };

	if (!performance->jobs.len)
		vec_push(&jobs)->performance = performance;
	for (size_t i = 0; i < performance->jobs.len; i++)
		*vec_push(&jobs) = (struct measured_job){ performance, performance->jobs.items[i],
							  .order = findings->len + i };
	vec_for_each (job, &jobs)
		*hashmap_slot(&of_traced, KEY(job->job)) = job;
	for (size_t i = 0; jobs.items && i < findings->len; i++) {
		const struct finding *finding = &findings->items[i];
		const struct traced_job *traced = job_of_finding(performance, finding);
		struct measured_job *job = hashmap_get(&of_traced, KEY(traced)) ?: jobs.items;

		job->order = MIN(job->order, i);
		*vec_push(&job->findings) = finding;
	}
	hashmap_free(&of_traced, NULL);
	vec_sort(&jobs, compare_order);
	return jobs;
}

static struct phrase job_phrase(const struct traced_job *job)
{
	const char *name = job ? job_name(job->job) : "";

	if (!job)
		return (struct phrase){ "" };
	return phrase("%s%s%s%s%s", *name ? "job " : "", name, *name ? ", " : "",
		      job->gpus < (size_t)job->size
			      ? phrase("%s of ", text_grouped(job->gpus, 0).text).text
			      : "",
		      count_phrase(MAX(job->gpus, (size_t)job->size), "rank").text);
}

/* A trace does not look for hangs, and cannot judge every rank, so it never says "healthy". */
static struct job_headline headline_of(const struct measured_job *job, size_t index)
{
	if (index >= job->findings.len)
		return (struct job_headline){
			TONE_UNSURE, "no finding",
			"No straggler, slow link, starved proxy or mismatch was found in what was traced.",
			job_phrase(job->job)
		};

	const struct finding *finding = job->findings.items[index];
	return (struct job_headline){ finding->fault ? TONE_FAULT : TONE_WARNING,
				      finding_name(finding->kind), finding->summary,
				      job_phrase(index ? NULL : job->job) };
}

static void write_finding(FILE *stream, const struct finding *finding)
{
	host_list hosts = finding_hosts(finding);
	enum action action = finding_action(finding);

	markup(stream, "<dl>");
	if (finding->advice)
		markup_term(stream, "Do", 0, finding->advice);
	markup(stream, "<dt>Action</dt><dd>%s", action_name(action));
	for (size_t i = 0; action == ACTION_DRAIN && i < hosts.len; i++)
		markup(stream, "%s%s", i ? " and " : " ", hosts.items[i]);
	markup(stream, "</dd></dl>\n");
	vec_free(&hosts);
}

static void write_findings(FILE *stream, const struct measured_job *job, bool has_notes)
{
	size_t count = job->findings.len;

	for (size_t i = 0; i < MAX(MIN(count, FINDINGS_IN_FULL), 1); i++) {
		struct job_headline headline = headline_of(job, i);

		verdict_begin(stream, &headline);
		if (count)
			write_finding(stream, job->findings.items[i]);
		else if (has_notes)
			markup(stream,
			       "<p>The <a href=\"#notes\">notes</a> say what could not be seen.</p>");
		verdict_end(stream);
	}
	if (count <= FINDINGS_IN_FULL)
		return;
	markup(stream, "<section class=\"findings\"><details><summary>%s</summary><dl>\n",
	       count_phrase(count - FINDINGS_IN_FULL, "more finding").text);
	for (size_t i = FINDINGS_IN_FULL; i < MIN(count, MAX_FINDINGS); i++) {
		const struct finding *finding = job->findings.items[i];

		markup(stream, "<dt>%s</dt><dd>%.800s <small>%.400s</small></dd>\n",
		       finding_name(finding->kind), finding->summary, finding->advice ?: "");
	}
	markup(stream, "</dl>");
	markup_left_out(stream, count - MIN(count, MAX_FINDINGS), "finding");
	markup(stream, "</details></section>\n");
}

static char *finish_page(struct html_document *document, const struct performance *performance,
			 const finding_list *findings, const struct input *input)
{
	measured_job_list jobs = list_jobs(performance, findings);
	job_headline_list headlines = { 0 };
	FILE *stream = document->stream;

	vec_for_each (job, &jobs)
		*vec_push(&headlines) = headline_of(job, 0);
	document_list_jobs(document, &headlines);
	vec_for_each (job, &jobs) {
		if (document_begin_job(document)) {
			write_findings(stream, job, document->notes.len);
			write_trace_map(document, job, input);
			write_trace_waits(stream, job);
			write_trace_stacks(stream, job);
			write_trace_links(stream, job);
			write_trace_steps(stream, job);
			document_end_job(document);
		}
		vec_free(&job->findings);
	}

	char *page = document_finish(document, &headlines);
	vec_free(&headlines);
	vec_free(&jobs);
	return page;
}

/* ---- Notes ---- */

static int compare_notes(const void *left, const void *right)
{
	const struct note *a = left, *b = right;

	return COMPARE(!!a->pid, !!b->pid) ?: strcmp(a->text, b->text);
}

/* Processes with the same note share a line. */
static void note_reading(struct html_document *document, const struct reading *reading)
{
	note_list notes = { 0 };
	int *pids = xcalloc(reading->notes.len + 1, sizeof(*pids));

	vec_for_each (note, &reading->notes)
		*vec_push(&notes) = *note;
	vec_sort(&notes, compare_notes);
	for (size_t first = 0, end = 0; first < notes.len; first = end) {
		for (; end < notes.len && !compare_notes(&notes.items[first], &notes.items[end]);
		     end++)
			pids[end - first] = notes.items[end].pid;
		if (pids[0])
			document_note(
				document, "%s: %s",
				note_owners_phrase(reading, pids, end - first, RANGES_SHOWN).text,
				notes.items[first].text);
		else
			document_note(document, "%s", notes.items[first].text);
	}
	vec_free(&notes);
	free(pids);
}

static void note_gap(struct html_document *document, const struct gap *gap)
{
	struct phrase ranges = { "" };

	for (size_t i = 0; i < MIN(gap->ranges.len, RANGES_SHOWN); i++) {
		const struct rank_range *range = &gap->ranges.items[i];

		ranges = phrase("%s%s%d%s", ranges.text, i ? "," : "", range->first,
				range->last > range->first ? text_label("-%d", range->last).text
							   : "");
	}
	document_note(document, "the input lacks %s of the %s of %s: %s%s%s",
		      text_grouped(gap->missing, 0).text, count_phrase(gap->size, "rank").text,
		      gap->group ?: text_label("communicator %08" PRIx64, gap->comm >> 32).text,
		      ranges.text, gap->ranges.len > RANGES_SHOWN ? ",..." : "",
		      gap->group && !gap->is_global ? ", by the group's own numbers" : "");
}

static void note_report(struct html_document *document, const struct report *report)
{
	for (size_t i = 0; i < MIN(report->gaps.len, MAX_GAPS); i++)
		note_gap(document, &report->gaps.items[i]);
	if (report->gaps.len > MAX_GAPS)
		document_note(document, "it lacks ranks of %s too",
			      count_phrase(report->gaps.len - MAX_GAPS, "more communicator").text);
	for (size_t i = 0; i < MIN(report->incomplete.len, MAX_HOSTS_NAMED); i++)
		document_note(document, "the output of %s is cut short",
			      report->incomplete.items[i]);
	if (report->incomplete.len > MAX_HOSTS_NAMED)
		document_note(
			document, "so is that of %s",
			count_phrase(report->incomplete.len - MAX_HOSTS_NAMED, "more host").text);
	note_reading(document, &report->reading);
	vec_for_each (note, &report->notes) {
		pid_t pid = note->first->pid;

		document_note(document, "%s%s%s%s: %s", note->first_host, pid ? " " : "",
			      pid ? note_owners_phrase(note->first_reading, &pid, 1, 1).text : "",
			      note->hosts > 1
				      ? phrase(", and likewise %s",
					       count_phrase(note->hosts - 1, "other host").text)
						.text
				      : "",
			      note->first->text);
	}
}

/* ---- The two commands ---- */

static void write_comparison(FILE *stream, const struct comparison *comparison)
{
	/* The change in the step is first in the list, and the summary has it. */
	const struct run_change *changes = comparison->changes.items;
	size_t first = comparison->has_changed, end = MIN(comparison->changes.len, MAX_CHANGES);

	section_begin(stream, "comparison", "Against the baseline");
	markup(stream, "<h1>%s</h1><dl>\n", comparison->summary);
	for (size_t i = first; i < end; i++)
		markup(stream, "<dt>%s</dt><dd>%.800s</dd>\n", change_lead(&changes[i]).text,
		       changes[i].summary);
	markup(stream, "</dl>");
	markup_left_out(stream, comparison->changes.len - end, "change");
	section_end(stream);
}

char *html_of_report(const struct report *report, const struct comparison *comparison,
		     const struct input *input)
{
	struct html_document document;

	document_begin(&document, "report",
		       phrase("%s, traced for %s", count_phrase(report->hosts, "host").text,
			      text_duration(report->reading.elapsed_ns).text)
			       .text,
		       report->reading.wall_ns, report->performance.gpus.len);
	document_note_input(&document, input);
	note_report(&document, report);
	if (comparison)
		write_comparison(document.stream, comparison);
	return finish_page(&document, &report->performance, &report->findings, input);
}

char *html_of_reading(const struct reading *reading, const finding_list *findings)
{
	struct performance performance;
	struct html_document document;

	performance_make(&performance, &(reading_refs){ &reading, 1, 1 });
	document_begin(
		&document, "attach",
		phrase("on %s, traced for %s", host_name(), text_duration(reading->elapsed_ns).text)
			.text,
		reading->wall_ns, performance.gpus.len);
	note_reading(&document, reading);

	char *page = finish_page(&document, &performance, findings, NULL);
	performance_free(&performance);
	return page;
}
