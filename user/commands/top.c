/* `ncclbpf top`: a live table of the ranks on this node. */
#include "base/log.h"
#include "commands/commands.h"
#include "trace/tracer.h"
#include "views/top/messages.h"
#include "views/top/screen.h"
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

/* The first figures come after this long, if the interval is longer. */
static const uint64_t FIRST_REFRESH_NS = 300 * NS_PER_MS;

struct top_options {
	struct target target;
	struct tracer_options tracer;
	uint64_t interval_ns;
};

struct top {
	struct tracer *tracer;
	struct board board;
	struct view view;
	struct messages messages;
	sigset_t signals;
	int signal_fd;
};

static error_t parse_option(int key, char *value, struct argp_state *state)
{
	struct top_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->target;
		state->child_inputs[1] = &options->tracer.budget;
		return 0;
	case 'I':
		options->interval_ns =
			parse_duration("-I", value, NS_PER_MS, 100 * NS_PER_MS, NS_PER_MINUTE);
		return 0;
	case ARGP_KEY_ARG:
		usage_error("top takes no argument such as '%s'; name processes with -p", value);
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static void parse(struct top_options *options, int argc, char **argv)
{
	static const struct argp_option own[] = {
		{ "interval", 'I', "MS", 0, "Refresh this often, such as 500 or 2s (1000)", 0 },
		{ 0 },
	};
	const struct argp_child children[] = { { .argp = &target_argp },
					       { .argp = &budget_argp },
					       { 0 } };
	const struct argp argp = {
		.options = own,
		.parser = parse_option,
		.children = children,
		.doc = "Watch each rank on this node live: its proxy's states, its rates, and what is wrong."
		       "\vWith no target, every process with NCCL, present and future. ? lists the keys.",
	};

	*options = (struct top_options){ .interval_ns = NS_PER_SEC,
					 .tracer = { .target = &options->target,
						     .budget = DEFAULT_BUDGET,
						     .sample_ns = DEFAULT_SAMPLE_NS } };
	parse_arguments(&argp, argc, argv, options);
	options->tracer.keep_ended_ns = JUDGED_NS + options->interval_ns;
}

static void catch_signals(struct top *top)
{
	static const int caught[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGWINCH };

	sigemptyset(&top->signals);
	for (size_t i = 0; i < ARRAY_LEN(caught); i++)
		sigaddset(&top->signals, caught[i]);
	sigprocmask(SIG_BLOCK, &top->signals, NULL);
	top->signal_fd = signalfd(-1, &top->signals, SFD_CLOEXEC | SFD_NONBLOCK);
	tracer_ignore_ctrl_z();
	signal(SIGPIPE, SIG_IGN);
}

/* False if one of them ends the program. */
static bool take_signals(struct top *top)
{
	struct signalfd_siginfo taken;
	bool more = true;

	while (read(top->signal_fd, &taken, sizeof(taken)) > 0) {
		if (taken.ssi_signo == SIGWINCH)
			screen_resize();
		else
			more = false;
	}
	return more;
}

static void lay_out(struct top *top, bool show)
{
	struct page page;
	int width, height;

	screen_size(&width, &height);
	view_lay_out(&top->view, &top->board, &top->messages.lines, width, height, &page);
	if (show)
		screen_show(&page);
	page_free(&page);
}

static bool take_keys(struct top *top)
{
	enum keystroke action;

	while (screen_key(&action)) {
		if (action == KEYSTROKE_QUIT)
			return false;
		view_act(&top->view, &top->board, action);
		lay_out(top, false); /* the next key acts on what this one has led to */
	}
	return true;
}

/* Until the deadline, a key, a signal or a message. False if the program is to end. */
static bool take_input(struct top *top, uint64_t deadline_ns)
{
	struct pollfd waits[] = { { .fd = STDIN_FILENO, .events = POLLIN },
				  { .fd = top->signal_fd, .events = POLLIN },
				  { .fd = top->messages.fd, .events = POLLIN } };
	uint64_t now = now_ns();

	poll(waits, ARRAY_LEN(waits), howmany(deadline_ns - MIN(now, deadline_ns), NS_PER_MS));
	messages_collect(&top->messages);
	return !(waits[0].revents & ~POLLIN) && take_signals(top) && take_keys(top);
}

static void refresh_board(struct top *top)
{
	struct reading reading;

	tracer_read(top->tracer, &reading);
	board_update(&top->board, &reading);
}

static void watch(struct top *top, uint64_t interval_ns)
{
	uint64_t due = now_ns() + interval_ns;

	refresh_board(top);
	do {
		if (now_ns() >= due) {
			due = now_ns() + interval_ns;
			if (!top->view.frozen)
				refresh_board(top);
		}
		lay_out(top, true);
	} while (take_input(top, due));
}

/* A fault outlasts the screen. */
static int report_faults(const struct board *board)
{
	int status = EXIT_OK;

	vec_for_each (finding, &board->findings) {
		if (finding->fault) {
			log_error("%s %s", finding->summary, finding->advice ?: "");
			status = EXIT_FAULT;
		}
	}
	return status;
}

int command_top(int argc, char **argv)
{
	/* Static, since the tracer's threads may read the target until the program ends. */
	static struct top_options options;
	struct top top = { 0 };

	parse(&options, argc, argv);
	if (!screen_check() || target_check(&options.target) || !require_privileges("top"))
		return EXIT_ERROR;
	catch_signals(&top);
	messages_hold(&top.messages);
	top.tracer = tracer_start(&options.tracer);
	if (top.tracer) {
		sleep_ns(MIN(FIRST_REFRESH_NS, options.interval_ns));
		screen_open();
		watch(&top, options.interval_ns);
		screen_close();
	}
	log_flush();
	messages_release(&top.messages);
	if (!top.tracer)
		return EXIT_ERROR;
	int status = report_faults(&top.board);

	board_free(&top.board);
	/* Detaching can take seconds. From here a signal ends it, and the kernel does the rest. */
	sigprocmask(SIG_UNBLOCK, &top.signals, NULL);
	tracer_stop(top.tracer);
	return status;
}
