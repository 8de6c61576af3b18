/* `ncclbpf serve`: traces for as long as it runs, and exports the totals to Prometheus. */
#include "base/log.h"
#include "commands/commands.h"
#include "commands/http.h"
#include "proc/status.h"
#include "recorder/sentry.h"
#include "views/prometheus/metrics.h"
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <time.h>

#define SERVE_BUDGET 0.0025
#define SERVE_SAMPLE_NS (200 * NS_PER_MS)
/* Scrapes closer together than this share a reading, so that they cannot keep the tracer busy. */
#define FRESH_NS (200 * NS_PER_MS)
/* Readings are taken this often without any scrape, or sooner if --keep needs it. */
#define UNSCRAPED_NS (15 * NS_PER_SEC)

struct exporter {
	struct target target;
	struct tracer_options options;
	const char *address;
	struct tracer *tracer;
	struct series_table table;
	uint64_t started_wall_ns, read_ns;
	size_t timer_rows;  /* in the reading, when the timer last fired */
	uint64_t period_ns; /* of the timer */
	struct sentry_options watching;
	struct sentry *sentry;
	bool is_lean;
	struct hashmap said;	   /* the notes of the latest reading, by pid and note_key() */
	struct http_page *metrics; /* of the latest reading, once asked for */
	struct http_page *health;
};

enum { OPTION_LISTEN = 0x100, OPTION_KEEP, OPTION_METRICS };

static const struct argp_option option_list[] = {
	{ "listen", OPTION_LISTEN, "ADDR:PORT", 0, "Listen here (127.0.0.1:9757)", 0 },
	{ "keep", OPTION_KEEP, "SECONDS", 0,
	  "Keep a job's series for this long after its end, for the last scrapes (120)", 0 },
	{ "metrics", OPTION_METRICS, "full|lean", 0,
	  "Export everything (full), or at most 25 series a rank, which serve every alert (lean)",
	  0 },
	{ 0 },
};

static const char help[] =
	"Trace every job on this node, now and later, and export /metrics and /healthz over HTTP."
	"\vExamples:\n"
	"  ncclbpf serve                        for a Prometheus agent on this node\n"
	"  ncclbpf serve --listen :9757         on every IPv4 address\n"
	"  ncclbpf serve --listen '[::]:9757'   on every address\n"
	"  ncclbpf serve --metrics lean --record /var/lib/ncclbpf   for a large fleet";

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct exporter *exporter = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &exporter->target;
		state->child_inputs[1] = &exporter->options.budget;
		state->child_inputs[2] = &exporter->watching;
		return 0;
	case OPTION_LISTEN:
		exporter->address = value;
		return 0;
	case OPTION_KEEP:
		exporter->options.keep_ended_ns =
			parse_duration("--keep", value, NS_PER_SEC, NS_PER_SEC, NS_PER_DAY);
		return 0;
	case OPTION_METRICS:
		exporter->is_lean = !strcasecmp(value, "lean");
		if (!exporter->is_lean && strcasecmp(value, "full") != 0)
			usage_error("--metrics '%s': no such set; give full or lean", value);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

/* The figures in a note's text change, so it is said once for as long as its key stays. */
static void log_new_notes(struct exporter *exporter, const note_list *notes)
{
	struct hashmap said = { 0 }, seen = { 0 };

	vec_for_each (note, notes) {
		struct phrase key = phrase("%d %s", note->pid, note_key(note, &seen).text);

		hashmap_add(&said, TEXT_KEY(key.text));
		if (!hashmap_get(&exporter->said, TEXT_KEY(key.text)))
			log_note(note, &exporter->table.reading);
	}
	hashmap_free(&seen, NULL);
	hashmap_free(&exporter->said, NULL);
	exporter->said = said;
}

static void refresh(struct exporter *exporter)
{
	struct reading reading;

	if (now_ns() < exporter->read_ns + FRESH_NS)
		return;
	tracer_read(exporter->tracer, &reading);
	series_update(&exporter->table, &reading);
	log_new_notes(exporter, &exporter->table.reading.notes);
	http_page_release(exporter->metrics);
	exporter->metrics = NULL;
	exporter->read_ns = now_ns();
}

static struct own_usage own_usage(const struct exporter *exporter)
{
	int64_t kibibytes = status_number(0, "VmRSS:", 10), descriptors = own_descriptor_count();
	struct timespec cpu;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
	return (struct own_usage){ cpu.tv_sec * NS_PER_SEC + cpu.tv_nsec, exporter->started_wall_ns,
				   kibibytes < 0 ? NOT_KNOWN : 1024 * kibibytes,
				   MAX(descriptors, NOT_KNOWN) };
}

/* NULL if memory is short. */
static struct http_page *render(const struct exporter *exporter)
{
	struct own_usage usage = own_usage(exporter);
	char *text = NULL;
	size_t size = 0;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;

	struct exposition exposition = { &exporter->table, exporter->is_lean,
					 tracer_following(exporter->tracer, NULL),
					 .unwritten = sentry_backlog(exporter->sentry) };
	sentry_read(exporter->sentry, &exposition.standings);
	metrics_print(stream, &exposition);
	vec_free(&exposition.standings);
	metrics_print_process(stream, &usage);
	if (!fclose(stream))
		return http_page_new("text/plain; version=0.0.4; charset=utf-8", text, size);
	free(text);
	return NULL;
}

/* No answer comes if the tracer is stuck. */
static struct http_page *render_health(const struct exporter *exporter)
{
	struct phrase reason;
	enum following following = tracer_following(exporter->tracer, &reason);
	char *text =
		following == FOLLOWS_AT_ONCE
			? xstrdup("ok\n")
			: xasprintf("%s: %s\n", following ? "degraded" : "failing", reason.text);
	struct http_page *page = http_page_new("text/plain; charset=utf-8", text, strlen(text));

	page->is_failure = following == FOLLOWS_NOTHING;
	return page;
}

static struct http_page *find_page(void *context, const char *path)
{
	struct exporter *exporter = context;

	if (!strcmp(path, "/metrics")) {
		refresh(exporter);
		return exporter->metrics = exporter->metrics ?: render(exporter);
	}
	if (strcmp(path, "/healthz") != 0)
		return NULL;
	http_page_release(exporter->health);
	return exporter->health = render_health(exporter);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
	struct exporter *exporter = context;

	if (now_ns() + FRESH_NS >=
	    exporter->read_ns + exporter->period_ns) /* else a scrape has done it */
		refresh(exporter);

	/* Gives back what ended jobs had. While jobs run, the next scrape would only fault it in
	 * again. */
	size_t rows = exporter->table.reading.rows.len;
	if (rows < exporter->timer_rows || !rows)
		malloc_trim(0);
	exporter->timer_rows = rows;
}

static void on_signal(UNUSED evutil_socket_t fd, UNUSED short what, void *events)
{
	event_base_loopbreak(events);
}

static int serve(struct exporter *exporter, struct event_base *events, const char *address)
{
	uint64_t period = exporter->period_ns = MIN(UNSCRAPED_NS, exporter->table.keep_ns / 4);
	struct timeval timeout = { period / NS_PER_SEC, period % NS_PER_SEC / NS_PER_US };
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	signal(SIGPIPE, SIG_IGN);
	tracer_ignore_ctrl_z();
	/* Threads come and go with jobs, and each arena of theirs would keep its peak for good. */
	mallopt(M_ARENA_MAX, 1);
	exporter->sentry = sentry_open(&exporter->watching, &exporter->options);
	exporter->tracer = exporter->sentry ? tracer_start(&exporter->options) : NULL;
	if (!exporter->tracer) {
		sentry_stop(exporter->sentry);
		return EXIT_ERROR;
	}
	sentry_start(exporter->sentry, exporter->tracer);

	struct event *timer = event_new(events, -1, EV_PERSIST, on_timer, exporter);
	evtimer_add(timer, &timeout);
	event_base_once(events, signalfd(-1, &signals, SFD_CLOEXEC), EV_READ, on_signal, events,
			NULL);
	log_status("serving http://%s/metrics", address);
	int error = event_base_dispatch(events);

	event_free(timer);
	tracer_stop(exporter->tracer);
	error |= !sentry_stop(exporter->sentry);
	series_table_free(&exporter->table);
	hashmap_free(&exporter->said, NULL);
	http_page_release(exporter->metrics);
	http_page_release(exporter->health);
	return error ? EXIT_ERROR : EXIT_OK;
}

int command_serve(int argc, char **argv)
{
	static const struct argp_child children[] = { { &target_argp, 0, "What to trace:", 1 },
						      { &budget_argp, 0, "Overhead:", 2 },
						      { &record_argp, 0, "Hangs and deaths:", 3 },
						      { 0 } };
	static const struct argp argp = {
		.options = option_list, .parser = parse_option, .doc = help, .children = children
	};
	/* Static, since the tracer's threads may read the target until the program ends. */
	static struct exporter exporter = { .address = "127.0.0.1:9757",
					    .options = { .target = &exporter.target,
							 .budget = SERVE_BUDGET,
							 .sample_ns = SERVE_SAMPLE_NS,
							 .unhurried = true,
							 .keep_ended_ns = 120 * NS_PER_SEC } };
	int status = EXIT_ERROR;

	parse_arguments(&argp, argc, argv, &exporter);
	exporter.table.keep_ns = exporter.options.keep_ended_ns;
	exporter.started_wall_ns = wall_ns();

	struct event_base *events = event_base_new();
	if (!events) {
		log_error("cannot start an event loop; check the limit on open files");
		return EXIT_ERROR;
	}
	struct http_server *server = http_listen(events, exporter.address, find_page, &exporter);
	if (server && !target_check(&exporter.target) && require_privileges("serve"))
		status = serve(&exporter, events, http_address(server));
	http_close(server);
	event_base_free(events);
	return status;
}
