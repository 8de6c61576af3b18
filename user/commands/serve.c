/* `ncclbpf serve`: traces for as long as it runs, and exports the totals to Prometheus. */
#include "base/log.h"
#include "commands/commands.h"
#include "serve/http.h"
#include "serve/metrics.h"
#include "trace/tracer.h"
#include <malloc.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>

#define SERVE_BUDGET 0.0025
#define SERVE_SAMPLE_NS (200 * NS_PER_MS)
/* Scrapes closer together than this share a reading, so that they cannot keep the tracer busy. */
#define FRESH_NS (200 * NS_PER_MS)
/* Readings are taken this often without any scrape, or in a quarter of --keep if that is less. */
#define UNSCRAPED_NS (15 * NS_PER_SEC)

struct exporter {
	struct target target;
	struct tracer_options options;
	const char *address;
	struct tracer *tracer;
	struct series_table table;
	uint64_t started_wall_ns, read_ns;
	char *text; /* the metrics of the latest reading, once asked for */
	size_t size;
};

enum { OPTION_LISTEN = 0x100, OPTION_KEEP };

static const struct argp_option option_list[] = {
	{ "listen", OPTION_LISTEN, "ADDR:PORT", 0, "Listen here (127.0.0.1:9757)", 0 },
	{ "keep", OPTION_KEEP, "SECONDS", 0,
	  "Keep a job's series for this long after its end, for the last scrapes (120)", 0 },
	{ 0 },
};

static const char help[] =
	"Trace every job on this node, now and later, and export /metrics and /healthz over HTTP."
	"\vExamples:\n"
	"  ncclbpf serve                        for a Prometheus agent on this node\n"
	"  ncclbpf serve --listen :9757         on every IPv4 address\n"
	"  ncclbpf serve --listen '[::]:9757'   on every address";

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct exporter *exporter = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &exporter->target;
		state->child_inputs[1] = &exporter->options.budget;
		return 0;
	case OPTION_LISTEN:
		exporter->address = value;
		return 0;
	case OPTION_KEEP:
		exporter->options.keep_ended_ns =
			parse_number("--keep", value, 1, 86400) * NS_PER_SEC;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static bool has_note(const struct reading *reading, const struct note *wanted)
{
	vec_for_each (note, &reading->notes) {
		if (note->pid == wanted->pid && !strcmp(note->text, wanted->text))
			return true;
	}
	return false;
}

static void refresh(struct exporter *exporter)
{
	struct reading reading;

	if (now_ns() < exporter->read_ns + FRESH_NS)
		return;
	tracer_read(exporter->tracer, &reading);
	vec_for_each (note, &reading.notes) {
		if (has_note(&exporter->table.reading, note))
			continue;
		if (note->pid)
			log_status("pid %d: %s", note->pid, note->text);
		else
			log_status("%s", note->text);
	}
	series_update(&exporter->table, &reading);
	free(exporter->text);
	exporter->text = NULL;
	exporter->read_ns = now_ns();
}

static bool render(struct exporter *exporter)
{
	FILE *stream = open_memstream(&exporter->text, &exporter->size);

	if (!stream)
		return false;
	metrics_print(stream, &exporter->table);
	metrics_print_process(stream, exporter->started_wall_ns);
	return !fclose(stream);
}

static bool find_page(void *context, const char *path, struct page *page)
{
	struct exporter *exporter = context;

	if (!strcmp(path, "/metrics")) {
		refresh(exporter);
		if (!exporter->text && !render(exporter))
			return false;
		*page = (struct page){ "text/plain; version=0.0.4; charset=utf-8", exporter->text,
				       exporter->size };
		return true;
	}
	if (!strcmp(path, "/healthz")) {
		tracer_process_count(exporter->tracer); /* no answer comes if the tracer is stuck */
		page->body = "ok\n";
		page->size = strlen(page->body);
		return true;
	}
	return false;
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *exporter)
{
	refresh(exporter);
	malloc_trim(0); /* gives back what ended jobs had */
}

static void on_signal(UNUSED evutil_socket_t fd, UNUSED short what, void *events)
{
	event_base_loopbreak(events);
}

static int serve(struct exporter *exporter, struct event_base *events, const char *address)
{
	uint64_t period = MIN(UNSCRAPED_NS, exporter->table.keep_ns / 4);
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
	exporter->tracer = tracer_start(&exporter->options);
	if (!exporter->tracer)
		return EXIT_ERROR;

	struct event *timer = event_new(events, -1, EV_PERSIST, on_timer, exporter);
	evtimer_add(timer, &timeout);
	event_base_once(events, signalfd(-1, &signals, SFD_CLOEXEC), EV_READ, on_signal, events,
			NULL);
	log_status("serving http://%s/metrics", address);
	int error = event_base_dispatch(events);

	event_free(timer);
	tracer_stop(exporter->tracer);
	series_table_free(&exporter->table);
	free(exporter->text);
	return error ? EXIT_ERROR : EXIT_OK;
}

int command_serve(int argc, char **argv)
{
	static const struct argp_child children[] = { { &target_argp, 0, "What to trace:", 1 },
						      { &budget_argp, 0, "Overhead:", 2 },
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
