/* `ncclbpf attach`: traces until told to stop, and prints what it saw. */
#include "commands/attach.h"
#include "analysis/performance/performance.h"
#include "base/log.h"
#include "base/progress.h"
#include "commands/stopper.h"
#include "commands/timeline.h"
#include "commands/workload.h"
#include "proc/cgroup.h"
#include "views/html/html.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>

#include <signal.h>
#include <string.h>

#include <unistd.h>

struct attachment {
	const struct attach_options *options;
	struct tracer *tracer;
	struct timeline *timeline;
	struct sentry *sentry;
	struct html_file html;
	bool incomplete; /* the timeline, the record or the page is */
	struct workload workload;
	int fd; /* of the output */
	FILE *stream;
	bool written;		/* to the stream */
	bool said_nothing_here; /* that the target has no NCCL */
	struct stopper stopper;
	struct reading previous; /* at the end of the last interval */
	uint64_t interval;
};

/* The stopper has to know when this blocks. */
static ssize_t write_output(void *context, const char *bytes, size_t size)
{
	struct attachment *run = context;
	size_t done = 0;

	for (ssize_t written = 1; done < size && written > 0; done += MAX(written, 0)) {
		run->stopper.writing_ns = now_ns();
		written = write(run->fd, bytes + done, MIN(size - done, PIPE_BUF));
	}
	run->stopper.writing_ns = 0;
	return done;
}

/* Opened at once, to fail early, but emptied only when there is a result to put in its place. */
static int open_output(struct attachment *run)
{
	const char *path = run->options->output;
	/* Standard output is the command's, if there is one. */
	int standard = run->options->command ? STDERR_FILENO : STDOUT_FILENO;

	run->fd = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)
		       : fcntl(standard, F_DUPFD_CLOEXEC, 0);

	run->stream = run->fd < 0 ? NULL
				  : fopencookie(run, "w",
						(cookie_io_functions_t){ .write = write_output });
	if (!run->stream) {
		log_error("cannot write to %s: %s; choose another file with -o",
			  path ? path : "the output", strerror(errno));
		return -1;
	}
	/* A line at a time, so that the outputs that share a pipe do not cut into each other. */
	setvbuf(run->stream, NULL, path ? _IOFBF : _IOLBF, 0);
	return 0;
}

static struct summary begin_summary(struct attachment *run, const struct reading *reading,
				    uint64_t interval)
{
	if (!run->written && run->options->output && ftruncate(run->fd, 0))
		log_debug("%s was not emptied: %s", run->options->output, strerror(errno));
	run->written = true;
	return (struct summary){ .stream = run->stream,
				 .reading = reading,
				 .interval = interval,
				 .end_ns = run->previous.elapsed_ns,
				 .separator = run->options->separator };
}

static void print_figures(struct attachment *run, const struct reading *reading, uint64_t interval,
			  const finding_list *findings)
{
	struct summary summary = begin_summary(run, reading, interval);
	struct figures figures;

	figures_make(&figures, reading, &run->options->figures);
	summary.figures = &figures;
	summary.findings = findings;
	run->options->format->figures(&summary);
	figures_free(&figures);
}

/* Takes the reading over, and with -I prints what has changed since the last. */
static void take_reading(struct attachment *run, struct reading reading)
{
	struct reading difference;

	reading_subtract(&difference, &reading, &run->previous);
	reading_free(&run->previous);
	run->previous = reading;
	if (run->options->interval_ns && difference.rows.len) {
		reading_work_out(&difference);
		print_figures(run, &difference, ++run->interval, NULL);
		fflush(run->stream);
	}
	reading_free(&difference);
}

static void trace(struct attachment *run, uint64_t began_ns)
{
	uint64_t period = run->options->interval_ns;
	struct reading reading;

	for (bool more = true; more;) {
		/* On the grid of the start. Intervals that a slow output has missed merge. */
		uint64_t next = period && !ferror(run->stream)
					? began_ns + ((now_ns() - began_ns) / period + 1) * period
					: UINT64_MAX;

		if (ferror(run->stream))
			stopper_request(&run->stopper);
		more = stopper_read(&run->stopper, next, &reading);
		if (!more)
			log_flush(); /* what was said during the run comes before its result */
		take_reading(run, reading);
	}
}

static void report_nothing(struct attachment *run, const struct reading *reading)
{
	vec_for_each (note, &reading->notes)
		log_note(note, reading);
	if (run->options->command)
		log_error("no NCCL was loaded by %s or its descendants, so nothing was traced",
			  run->options->command[0]);
	else if (!run->said_nothing_here)
		target_report_nothing(&run->options->target);
}

static int conclude(struct attachment *run, finding_list *findings)
{
	const struct attach_options *options = run->options;
	struct reading *whole = &run->previous;
	int status = EXIT_OK;

	if (!whole->rows.len) {
		report_nothing(run, whole);
		return EXIT_ERROR;
	}
	explain_reading(whole);
	reading_work_out(whole);
	extra_counters_explain(&options->extra, &whole->notes);
	find_in_reading(whole, findings);
	bool whole_figures = !options->interval_ns || options->summary;
	if (whole_figures)
		print_figures(run, whole, 0, findings);
	struct summary summary = begin_summary(run, whole, whole_figures ? 0 : run->interval);
	options->format->conclusion(&summary, findings);
	vec_for_each (finding, findings)
		status = finding->fault ? EXIT_FAULT : status;
	return finish_output(run->stream, options->output ? options->output : "the output", status);
}

/* Workers that a trainer spawns load its libraries too, and are traced in case they use them. */
static struct label traced_phrase(const struct reading *reading, size_t processes)
{
	struct hashmap pids = { 0 };

	vec_for_each (timing, &reading->timings)
		hashmap_add(&pids, KEY(timing->who.pid));

	size_t users = pids.len ? MIN(pids.len, processes) : processes;
	hashmap_free(&pids, NULL);
	return text_label("%zu process%s%s", users, users == 1 ? "" : "es",
			  users < processes
				  ? text_label(", and %zu without a rank", processes - users).text
				  : "");
}

/* Says what is being traced. False if there is nothing, and no reason to wait for it. */
static bool announce(struct attachment *run, const struct reading *first)
{
	const struct attach_options *options = run->options;
	size_t count = tracer_process_count(run->tracer);

	if (options->command)
		return true;
	if (count) {
		log_status("tracing %s%s", traced_phrase(first, count).text,
			   options->duration_ns ? "" : "; Ctrl-C prints the summary");
	} else if (!options->target.pids.len || tracer_expects_ranks(run->tracer)) {
		log_status("no NCCL here yet; waiting for a process to load it");
	} else if (options->duration_ns) {
		log_error(
			"no NCCL in pid %d or its descendants; waiting for it until -d ends, while `ncclbpf list` shows the ranks here",
			options->target.pids.items[0]);
		run->said_nothing_here = true;
	} else {
		return false;
	}
	return true;
}

static int run_tracer(struct attachment *run)
{
	const struct attach_options *options = run->options;
	finding_list findings = { 0 };
	struct reading first;

	signal(SIGPIPE, SIG_IGN); /* a closed pipe ends the run as any failed write does */
	if (!options->command)	  /* a command stops with us, and then hits no probe */
		tracer_ignore_ctrl_z();
	run->stopper.target = &options->target;
	run->stopper.has_command = options->command;
	cgroups_see_host(); /* for the stopper's thread too, which takes the last reading */
	if (!stopper_open(&run->stopper))
		return EXIT_ERROR;
	run->tracer = tracer_start(&options->tracer);
	if (!run->tracer) {
		stopper_close(&run->stopper);
		return EXIT_ERROR;
	}
	timeline_start(run->timeline, run->tracer);
	sentry_start(run->sentry, run->tracer);
	tracer_read(run->tracer, &first);
	uint64_t began_ns = now_ns() - first.elapsed_ns;

	if (run->options->command)
		workload_release(&run->workload);
	if (!announce(run, &first))
		stopper_request(&run->stopper);
	reading_free(&first);
	stopper_begin(&run->stopper, run->tracer,
		      options->duration_ns ? began_ns + options->duration_ns : UINT64_MAX);
	/* Intervals, a command and a hook write to the terminal when they please. */
	if (options->duration_ns && (!options->interval_ns || options->output) &&
	    !options->command && !options->sentry.command)
		progress_wait("tracing", options->duration_ns);
	trace(run, began_ns);
	progress_end();

	int status = conclude(run, &findings);
	/* What follows can wait without bound, for a file or a command, so a signal must end it. */
	stopper_close(&run->stopper);
	run->incomplete = !sentry_stop(run->sentry);
	run->incomplete |= timeline_close(run->timeline) != 0;
	if (run->html.path && run->previous.rows.len)
		run->incomplete |=
			!html_file_write(&run->html, html_of_reading(&run->previous, &findings));
	findings_free(&findings);
	reading_free(&run->previous);
	return run->incomplete ? EXIT_ERROR : status;
}

int command_attach(int argc, char **argv)
{
	/* Static, since the tracer's threads may read the target until the program ends, when the
	 * stream is flushed. */
	static struct attach_options options;
	static struct attachment run = { .options = &options };

	attach_parse(&options, argc, argv);
	run.html.path = options.html;
	if (!extra_counters_load(&options.extra) || !html_file_check(&run.html))
		return EXIT_ERROR;

	if (target_check(&options.target) || !require_privileges("attach") || open_output(&run))
		return EXIT_ERROR;
	if (options.trace && !(run.timeline = timeline_open(options.trace, &options.tracer)))
		return EXIT_ERROR;
	if (options.command && workload_prepare(&run.workload, options.command))
		return EXIT_ERROR;
	/* After that fork, since this starts a thread. */
	if (options.sentry.is_asked_for &&
	    !(run.sentry = sentry_open(&options.sentry, &options.tracer)))
		return EXIT_ERROR;
	if (!options.command)
		return run_tracer(&run);

	*vec_push(&options.target.pids) = run.workload.pid;
	run_tracer(&run);
	int status = workload_wait(&run.workload);
	/* A result that was lost must not pass for success. */
	return !status && (ferror(run.stream) || run.incomplete) ? EXIT_ERROR : status;
}
