/* The page of `diagnose`: each verdict, with the snapshots or the incident that it is of. */
#include "views/html/html.h"
#include "views/html/sections.h"
#include "views/verdict.h"

enum { MAX_NOTES_OF_A_KIND = 10 };

static struct job_headline headline_of(const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;
	const char *name = hang->ranks_seen ? job_name(hang->job) : "";

	return (struct job_headline){
		verdict->fault			    ? TONE_FAULT
		: verdict->kind >= FINDING_FINISHED ? TONE_FINE
						    : TONE_UNSURE,
		finding_name(verdict->kind),
		verdict->summary,
		phrase("%s%s%s%s%s%s", *name ? "job " : "", name, *name ? ", " : "",
		       hang->ranks_seen ? count_phrase(hang->ranks_seen, "rank").text : "",
		       hang->incident.outcome ? ", " : "",
		       hang->incident.outcome ? text_time(hang->wall_ns).text : ""),
	};
}

static void write_verdict(FILE *stream, const struct finding *verdict)
{
	struct job_headline headline = headline_of(verdict);

	verdict_begin(stream, &headline);
	markup(stream, "<dl>\n");
	print_verdict_answer(stream, verdict, markup_term);
	/* Without a fault there is little else, and the notes in it qualify the verdict. */
	markup(stream, "</dl><details%s><summary>Evidence</summary><dl>\n",
	       verdict->fault ? "" : " open");
	print_verdict_evidence(stream, verdict, markup_term);
	markup(stream, "</dl></details>");
	verdict_end(stream);
}

/* A verdict points to the identity of one of its processes. Failing that, a hash tells. */
static const struct stack_job *job_of_verdict(const stack_job_list *jobs,
					      const struct finding *verdict)
{
	vec_for_each (job, jobs) {
		vec_for_each (process, &job->processes) {
			if (&process->seen->state.job == verdict->hang.job)
				return job;
		}
	}
	vec_for_each (job, jobs) {
		if (job->comm.hash && job->comm.hash == verdict->hang.job_comm)
			return job;
	}
	return NULL;
}

static void write_job(struct html_document *document, const struct judged_job *job,
		      const struct input *input)
{
	write_verdict(document->stream, job->verdict);
	write_hang_map(document, job, input);
	write_hang_waits(document->stream, job->verdict);
	write_hang_stacks(document, job);
	write_hang_links(document->stream, job->verdict);
	write_hang_steps(document->stream, job);
}

static void write_incident(struct html_document *document, const struct finding *verdict,
			   const struct incident *incident, const struct fleet *fleet)
{
	struct fleet snapshots = incident_snapshots(incident, fleet);
	stack_job_list jobs = { 0 };
	struct death_toll toll;

	deaths_count(&toll, incident);
	stack_jobs_find(&snapshots, &jobs);
	write_job(document,
		  &(struct judged_job){ verdict, job_of_verdict(&jobs, verdict) ?: jobs.items,
					&toll },
		  NULL);
	stack_jobs_free(&jobs);
	vec_free(&toll.ranks);
	vec_free(&snapshots.runs);
}

static void note_gaps(struct html_document *document, const struct fleet *fleet)
{
	size_t problems = 0, cut = 0;

	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			const struct process_state *state = &(*process)->state;

			if (state->problem.text && problems++ < MAX_NOTES_OF_A_KIND)
				document_note(document, "pid %d on %s: %s", state->pid,
					      run_host(*run), state->problem.text);
		}
		if (!(*run)->complete && cut++ < MAX_NOTES_OF_A_KIND)
			document_note(document,
				      "some records of the snapshot of %s are not in the input",
				      run_host(*run));
	}
	vec_for_each (file, &fleet->recorded) {
		const struct recording *recording = (*file)->recording;

		if ((!recording_is_whole(recording) ||
		     (recording->has_snapshot && !(*file)->complete)) &&
		    cut++ < MAX_NOTES_OF_A_KIND)
			document_note(document, "a recorded file of %s is cut short",
				      run_host(*file));
	}
	if (problems > MAX_NOTES_OF_A_KIND)
		document_note(document, "%zu more processes were not seen in full",
			      problems - MAX_NOTES_OF_A_KIND);
	if (cut > MAX_NOTES_OF_A_KIND)
		document_note(document, "%zu more snapshots or files are incomplete",
			      cut - MAX_NOTES_OF_A_KIND);
}

/* Why it is not known whether a CPU was at work. Each reason is given once. */
static void note_unwatched(struct html_document *document, const struct fleet *fleet)
{
	struct hashmap codes = { 0 };

	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			vec_for_each (note, &(*process)->state.cpu_notes) {
				if (hashmap_add(&codes, TEXT_KEY(note->code)))
					document_note(document, "pid %d on %s, and any like it: %s",
						      (*process)->state.pid, run_host(*run),
						      note->text);
			}
		}
	}
	hashmap_free(&codes, NULL);
}

static struct phrase source_of(const struct fleet *fleet)
{
	struct phrase snapshots = count_phrase(fleet->runs.len, "snapshot"),
		      files = count_phrase(fleet->recorded.len, "recorded file");

	if (fleet->local && fleet->runs.len)
		return phrase("on %s", run_host(fleet->runs.items[0]));
	if (fleet->runs.len && fleet->recorded.len)
		return phrase("%s and %s", snapshots.text, files.text);
	return fleet->recorded.len ? files : snapshots;
}

char *html_of_verdicts(const struct fleet *fleet, const struct input *input,
		       const finding_list *verdicts)
{
	job_headline_list headlines = { 0 };
	stack_job_list jobs = { 0 };
	struct incident_set set;
	struct html_document document;
	uint64_t wall_ns = 0;
	size_t ranks = 0;

	vec_for_each (verdict, verdicts) {
		*vec_push(&headlines) = headline_of(verdict);
		ranks += verdict->hang.ranks_seen;
		wall_ns = MAX(wall_ns, verdict->hang.wall_ns);
	}
	document_begin(&document, "diagnose", source_of(fleet).text, wall_ns, ranks);
	document_note_input(&document, input);
	note_gaps(&document, fleet);
	note_unwatched(&document, fleet);
	document_list_jobs(&document, &headlines);
	stack_jobs_find(fleet, &jobs);
	incidents_join(&set, fleet);

	/* find_verdicts() ends with one verdict for each incident, in this order. */
	size_t plain = verdicts->len - set.incidents.len;
	vec_for_each (verdict, verdicts) {
		size_t i = verdict - verdicts->items;

		if (!document_begin_job(&document))
			break;
		if (i < plain)
			write_job(&document,
				  &(struct judged_job){ verdict, job_of_verdict(&jobs, verdict),
							NULL },
				  input);
		else
			write_incident(&document, verdict, &set.incidents.items[i - plain], fleet);
		document_end_job(&document);
	}

	char *page = document_finish(&document, &headlines);
	incidents_free(&set);
	stack_jobs_free(&jobs);
	vec_free(&headlines);
	return page;
}
