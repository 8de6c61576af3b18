/* `ncclbpf attach`: traces until told to stop, and prints what it saw. */
#include "commands/attach.h"
#include "base/log.h"
#include "commands/workload.h"
#include "timeline/timeline.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct attachment {
	const struct attach_options *options;
	struct tracer *tracer;
	struct timeline *timeline;
	bool incomplete; /* the timeline is */
	struct workload workload;
	FILE *stream;
	bool written;		/* to the stream */
	bool said_nothing_here; /* that the target has no NCCL */
	sigset_t signals;
	VEC(struct pollfd) waits; /* the signals, then each named process that still runs */
	struct reading previous;  /* at the end of the last interval */
	uint64_t interval;
};

/* Opened at once, to fail early, but emptied only when there is a result to put in its place. */
static int open_output(struct attachment *run)
{
	const char *path = run->options->output;
	/* Standard output is the command's, if there is one. */
	int standard = run->options->command ? STDERR_FILENO : STDOUT_FILENO;
	int fd = path ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)
		      : fcntl(standard, F_DUPFD_CLOEXEC, 0);

	run->stream = fd < 0 ? NULL : fdopen(fd, "w");
	if (!run->stream) {
		log_error("cannot write to %s: %s; choose another file with -o",
			  path ? path : "the output", strerror(errno));
		return -1;
	}
	return 0;
}

static void catch_signals(struct attachment *run)
{
	sigemptyset(&run->signals);
	sigaddset(&run->signals, SIGINT);
	sigaddset(&run->signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &run->signals, NULL);
	signal(SIGPIPE, SIG_IGN);   /* a closed pipe ends the run as any failed write does */
	if (!run->options->command) /* a command stops with us, and then hits no probe */
		tracer_ignore_ctrl_z();
	*vec_push(&run->waits) =
		(struct pollfd){ .fd = signalfd(-1, &run->signals, SFD_CLOEXEC | SFD_NONBLOCK),
				 .events = POLLIN };
}

/* What follows can wait without bound, for a file or a command, so a signal must end it. */
static void release_signals(struct attachment *run)
{
	struct signalfd_siginfo taken;

	while (read(run->waits.items[0].fd, &taken, sizeof(taken)) > 0)
		;
	sigprocmask(SIG_UNBLOCK, &run->signals, NULL);
}

static void watch_named_processes(struct attachment *run)
{
	vec_for_each (pid, &run->options->target.pids) {
		int fd = syscall(SYS_pidfd_open, *pid, 0);

		if (fd >= 0)
			*vec_push(&run->waits) = (struct pollfd){ .fd = fd, .events = POLLIN };
	}
}

/* Named processes have all gone, and so has whatever they left that was traced. */
static bool target_has_ended(const struct attachment *run)
{
	return run->options->target.pids.len && run->waits.len == 1 &&
	       (run->options->command || !tracer_process_count(run->tracer));
}

/* False if the run is to end. */
static bool wait_until(struct attachment *run, uint64_t deadline_ns)
{
	while (!target_has_ended(run)) {
		/* No descriptor here tells when the last orphan exits. */
		bool orphans = run->options->target.pids.len && run->waits.len == 1;
		uint64_t now = now_ns(), longest = orphans ? 20 * NS_PER_MS : 3600 * NS_PER_SEC;
		uint64_t left = MIN(deadline_ns - MIN(now, deadline_ns), longest);
		struct timespec timeout = { left / NS_PER_SEC, left % NS_PER_SEC };

		ppoll(run->waits.items, run->waits.len, &timeout, NULL);
		if (run->waits.items[0].revents)
			return false;
		for (size_t i = run->waits.len; --i;) {
			if (run->waits.items[i].revents) {
				close(run->waits.items[i].fd);
				vec_swap_remove(&run->waits, i);
			}
		}
		if (now_ns() >= deadline_ns)
			return true;
	}
	return false;
}

static struct summary begin_summary(struct attachment *run, const struct reading *reading,
				    uint64_t interval)
{
	if (!run->written && run->options->output && ftruncate(fileno(run->stream), 0))
		log_debug("%s was not emptied: %s", run->options->output, strerror(errno));
	run->written = true;
	return (struct summary){ .stream = run->stream,
				 .reading = reading,
				 .interval = interval,
				 .end_ns = run->previous.elapsed_ns,
				 .separator = run->options->separator };
}

static void print_figures(struct attachment *run, const struct reading *reading, uint64_t interval)
{
	struct summary summary = begin_summary(run, reading, interval);
	struct figures figures;

	figures_make(&figures, reading, &run->options->figures);
	summary.figures = &figures;
	run->options->format->figures(&summary);
	figures_free(&figures);
}

/* Takes a reading, and with -I prints what has changed since the last. */
static void take_reading(struct attachment *run)
{
	struct reading reading, difference;

	tracer_read(run->tracer, &reading);
	reading_subtract(&difference, &reading, &run->previous);
	reading_free(&run->previous);
	run->previous = reading;
	if (run->options->interval_ns && difference.rows.len) {
		print_figures(run, &difference, ++run->interval);
		fflush(run->stream);
	}
	reading_free(&difference);
}

static void trace(struct attachment *run, uint64_t began_ns)
{
	const struct attach_options *options = run->options;
	uint64_t end = options->duration_ns ? began_ns + options->duration_ns : UINT64_MAX;
	bool more = true;

	while (more && !ferror(run->stream)) {
		uint64_t period = options->interval_ns, next = end;

		/* On the grid of the start. Intervals that a slow output has missed merge. */
		if (period)
			next = MIN(end, began_ns + ((now_ns() - began_ns) / period + 1) * period);
		more = wait_until(run, next) && next < end;
		if (!more)
			tracer_settle(run->tracer);
		take_reading(run);
	}
}

static void report_nothing(struct attachment *run, const struct reading *reading)
{
	vec_for_each (note, &reading->notes) {
		if (note->pid)
			log_error("pid %d: %s", note->pid, note->text);
		else
			log_error("%s", note->text);
	}
	if (run->options->command)
		log_error("no NCCL was loaded by %s or its descendants, so nothing was traced",
			  run->options->command[0]);
	else if (!run->said_nothing_here)
		target_report_nothing(&run->options->target);
}

static int conclude(struct attachment *run)
{
	const struct attach_options *options = run->options;
	struct reading *whole = &run->previous;
	finding_list findings = { 0 };
	int status = EXIT_OK;

	if (!whole->rows.len) {
		report_nothing(run, whole);
		return EXIT_ERROR;
	}
	bool whole_figures = !options->interval_ns || options->summary;
	if (whole_figures)
		print_figures(run, whole, 0);
	explain_reading(whole);
	extra_counters_explain(&options->extra, whole);
	find_in_reading(whole, &findings);
	struct summary summary = begin_summary(run, whole, whole_figures ? 0 : run->interval);
	options->format->conclusion(&summary, &findings);
	vec_for_each (finding, &findings)
		status = finding->is_fault ? EXIT_FAULT : status;
	findings_free(&findings);
	return finish_output(run->stream, options->output ? options->output : "the output", status);
}

/* Says what is being traced. False if there is nothing, and no reason to wait for it. */
static bool announce(struct attachment *run)
{
	const struct attach_options *options = run->options;
	size_t count = tracer_process_count(run->tracer);

	if (options->command)
		return true;
	if (count) {
		log_status("tracing %zu process%s%s", count, count == 1 ? "" : "es",
			   options->duration_ns ? "" : "; Ctrl-C prints the summary");
	} else if (!options->target.pids.len) {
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
	struct reading first;

	catch_signals(run);
	watch_named_processes(run);
	run->tracer = tracer_start(&run->options->tracer);
	if (!run->tracer)
		return EXIT_ERROR;
	timeline_start(run->timeline, run->tracer);
	tracer_read(run->tracer, &first);
	uint64_t began_ns = now_ns() - first.elapsed_ns;
	reading_free(&first);

	if (run->options->command)
		workload_release(&run->workload);
	if (announce(run))
		trace(run, began_ns);
	else
		take_reading(run);
	int status = conclude(run);

	tracer_stop(run->tracer);
	release_signals(run);
	run->incomplete = timeline_close(run->timeline);
	reading_free(&run->previous);
	return run->incomplete ? EXIT_ERROR : status;
}

int command_attach(int argc, char **argv)
{
	/* Static, since the tracer's threads may read the target until the program ends. */
	static struct attach_options options;
	struct attachment run = { .options = &options };

	attach_parse(&options, argc, argv);
	if (!extra_counters_load(&options.extra))
		return EXIT_ERROR;
	options.tracer.definitions = options.extra.definitions;
	/* The installed ROCm need not be that of a job in a container. */
	options.tracer.base = options.extra.base_path ? options.extra.base : NULL;
	if (target_check(&options.target) || !require_privileges("attach") || open_output(&run))
		return EXIT_ERROR;
	if (options.trace && !(run.timeline = timeline_open(options.trace, &options.tracer)))
		return EXIT_ERROR;
	if (!options.command)
		return run_tracer(&run);

	if (workload_prepare(&run.workload, options.command))
		return EXIT_ERROR;
	*vec_push(&options.target.pids) = run.workload.pid;
	run_tracer(&run);
	int status = workload_wait(&run.workload);
	/* A result that was lost must not pass for success. */
	return !status && (ferror(run.stream) || run.incomplete) ? EXIT_ERROR : status;
}
