/* Reads the command line into `options`. */
#include "calls.h"
#include "common/control.h"
#include "common/data.h"
#include "common/options.h"
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *const gate_names[] = { "load", "init", "run", "exit", NULL };
static const char *const comm_names[] = { "world",  "second", "split", "reversed",
					  "tensor", "data",   "self",  NULL };
static const char *const spread_names[] = { "one", "others", "higher", "all", NULL };
static choices gates;

enum kind { FLAG, COUNT, NUMBER, PATH, TEXT, LIST, DELAY, SETTING, FAULT };

static const char *const argument_names[] = { "[=0]",	  "[=N]",      "=N",
					      "=PATH",	  "=NAME,...", "=NAME,...",
					      "=RANK:MS", "=RANK:N",   "=RANK:ITER[:COMM]" };

static const struct entry {
	const char *name;
	enum kind kind;
	void *value;
	const char *help;
	long min, max; /* a maximum of 0 means INT_MAX */
	const char *const *names;
} entries[] = {
/* clang-format off */
#define OPTION(name_, kind_, value_, help_, ...) \
	{ .name = (name_), .kind = (kind_), .value = &(value_), .help = (help_), __VA_ARGS__ }
	OPTION("ranks", NUMBER, options.ranks, "processes, one for each GPU (two nodes' worth)", .min = 1, .max = MAX_RANKS),
	OPTION("gpus", NUMBER, options.gpus, "GPUs in a node, joined by NVLink (4)", .min = 1, .max = MAX_GPUS),
	OPTION("nics", NUMBER, options.nics, "InfiniBand adapters in a node; 0: sockets (one a GPU)", .max = MAX_GPUS),
	OPTION("roce", FLAG, options.roce, "the adapters speak RoCE"),
	OPTION("gdr", FLAG, options.gdr, "the adapters reach GPU memory, which PXN needs (on)"),
	OPTION("real-verbs", FLAG, options.real_verbs, "use the machine's libibverbs, as for soft-RoCE"),
	OPTION("net-plugin", FLAG, options.net_plugin, "a third-party plugin drives the adapters"),
	OPTION("early-completion", FLAG, options.early_completion, "it completes LL and LL128 receives at once"),
	OPTION("nvlink-domain", NUMBER, options.nvlink_domain, "nodes that NVLink joins, as in an NVL72"),
	OPTION("cumem", FLAG, options.cumem, "NCCL allocates and shares memory with cuMem"),
	OPTION("hidden-fifo", FLAG, options.hidden_fifo, "no outsider can read pinned host memory"),
	OPTION("hidden-relay-fifo", FLAG, options.hidden_relay_fifo, "the same for cuMem's only, which PXN uses"),
	OPTION("retry-ms", NUMBER, options.retry_ms, "until an unanswered send gets error 12 (never)"),
	OPTION("algo", TEXT, options.algo, "NCCL_ALGO: Ring, Tree or both (NCCL's choice)"),
	OPTION("proto", TEXT, options.proto, "NCCL_PROTO: any of LL, LL128 and Simple (NCCL's choice)"),
	OPTION("size", NUMBER, options.size, "bytes in each call's count (4096)", .min = 1),
	OPTION("iters", NUMBER, options.iters, "iterations (until told to stop)"),
	OPTION("timeout", NUMBER, options.timeout, "seconds until the job is ended; 0: never (600)"),
	OPTION("keep-going", FLAG, options.keep_going, "a rank that dies or fails ends no other"),
	OPTION("state", PATH, options.state, "folder for the control file and the plugin's reports"),
	OPTION("hold", LIST, gates, "wait to be released at", .names = gate_names),
	OPTION("plugin", FLAG, options.plugin, "load the counting profiler plugin"),
	OPTION("ras", FLAG, options.ras, "NCCL's RAS (on)"),
	OPTION("ras-port", NUMBER, options.ras_port, "on loopback, for RAS's clients (any)", .max = 65535),
	OPTION("progress-counters", FLAG, options.progress_counters, "turn on those of NCCL 2.32"),
	OPTION("early-load", FLAG, options.early_load, "the launcher loads NCCL before it forks"),
	OPTION("loaders", COUNT, options.loaders, "idle children of each rank", .max = MAX_LOADERS),
	OPTION("loader-thread", FLAG, options.loader_thread, "each loader has a second thread"),
	OPTION("fork-ms", NUMBER, options.fork_ms, "each rank forks a child of 50 ms this often"),
	OPTION("fork-exec", FLAG, options.fork_exec, "those children then run another program"),
	OPTION("heap-mb", NUMBER, options.heap_mb, "MiB of small blocks in each rank's heap"),
	OPTION("mappings", NUMBER, options.mappings, "further mappings in each rank"),
	OPTION("map-file", PATH, options.map_file, "each rank maps a page of it and never reads it"),
	OPTION("idle-threads", NUMBER, options.idle_threads, "further threads in each rank"),
	OPTION("debug-file", PATH, options.library.debug_file, "unstripped twin of the library"),
	OPTION("layouts-from", PATH, options.library.layouts_from, "a close version with DWARF"),
	OPTION("second-library", PATH, options.second.path, "another NCCL, with a communicator"),
	OPTION("second-debug-file", PATH, options.second.debug_file, "as --debug-file"),
	OPTION("second-layouts-from", PATH, options.second.layouts_from, "as --layouts-from"),
	OPTION("comms", LIST, options.comms, "communicators, used in turn", .names = comm_names),
	OPTION("used-comms", NUMBER, options.used_comms, "use only the first N (all)", .min = 1),
	OPTION("sparse", FLAG, options.sparse, "memory that NCCL only clears takes no room"),
	OPTION("own-network", FLAG, options.own_network, "a loopback and ports of its own (root)"),
	OPTION("group-size", NUMBER, options.group_size, "ranks in a tensor group (2)", .min = 1),
	OPTION("split-share", FLAG, options.split_share, "split communicators share a proxy"),
	OPTION("one-stream", FLAG, options.one_stream, "one stream for all communicators"),
	OPTION("channels", NUMBER, options.channels, "channels (NCCL's choice)", .max = 32),
	OPTION("recreate", NUMBER, options.recreate, "make new communicators every N iterations"),
	OPTION("ops", LIST, options.ops, "calls on each communicator", .names = op_names),
	OPTION("types", LIST, options.types, "one for each iteration in turn", .names = type_names),
	OPTION("graph", FLAG, options.graph, "capture one iteration and replay it"),
	OPTION("spare-graph", FLAG, options.spare_graph, "capture one iteration and never replay it"),
	OPTION("ahead", NUMBER, options.ahead, "iterations that a CPU may lead its GPU by (0)"),
	OPTION("sync-rank", NUMBER, options.sync_rank, "this CPU waits for its GPU, whatever --ahead"),
	OPTION("watchdog", FLAG, options.watchdog, "a thread asks about each call's event, as in PyTorch"),
	OPTION("gap-us", NUMBER, options.gap_us, "every CPU sleeps before each call"),
	OPTION("compute-us", NUMBER, options.compute_us, "every GPU computes before each call"),
	OPTION("stage-us", NUMBER, options.stage_us, "pipeline stage R takes R + 1 times this (1000)"),
	OPTION("microbatches", NUMBER, options.microbatches, "passes in each pipeline call (1)", .min = 1),
	OPTION("late-cpu", DELAY, options.late_cpu, "one CPU is late for each call"),
	OPTION("late-gpu", DELAY, options.late_gpu, "one GPU is late for each call"),
	OPTION("rotate-late-ms", NUMBER, options.rotate_late_ms, "each CPU in turn is late"),
	OPTION("hang", FAULT, options.hang, "stop before this call"),
	OPTION("skip", FAULT, options.skip, "stop after the other communicators' calls"),
	OPTION("skip-init", NUMBER, options.skip_init, "this rank stops before ncclCommInitRank"),
	OPTION("stall-gpu", FAULT, options.stall_gpu, "the stream stops before this call"),
	OPTION("stall-link", FAULT, options.stall_link, "the rank's sends never complete"),
	OPTION("drop-link", FAULT, options.drop_link, "its sends complete and never arrive"),
	OPTION("fail-send", FAULT, options.fail_send, "its sends fail inside the proxy"),
	OPTION("port-down", FAULT, options.port_down, "the port nearest to its GPU goes down"),
	OPTION("xid", SETTING, options.xid, "its GPU's driver logs this Xid when the fault strikes"),
	OPTION("narrow-pcie", SETTING, options.narrow_pcie, "sysfs gives its GPU so many lanes of 16"),
	OPTION("link-mbps", NUMBER, options.link_mbps, "each adapter moves so many Mbit/s each way"),
	OPTION("slow-port", SETTING, options.slow_port, "its nearest port has this % of that, as sysfs says"),
	OPTION("slow-sends", SETTING, options.slow_sends, "that port only sends at this %, and sysfs is silent"),
	OPTION("slow-path", SETTING, options.slow_path, "its path to the next node has this %"),
	OPTION("link-peer", NUMBER, options.link_peer, "only sends to this rank of the communicator"),
	OPTION("link-channel", NUMBER, options.link_channel, "only sends on this channel"),
	OPTION("wrong-count", FAULT, options.wrong_count, "pass twice the count"),
	OPTION("wrong-type", FAULT, options.wrong_type, "pass another type of the same size"),
	OPTION("mismatch-iters", NUMBER, options.mismatch_iters, "how long those two last (1)"),
	OPTION("swap-order", FAULT, options.swap_order, "use the communicators in reverse order"),
	OPTION("spread", LIST, options.spread, "ranks that a fault strikes, given its own", .names = spread_names),
	OPTION("destroy", FAULT, options.destroy, "call ncclCommDestroy, and live on"),
	OPTION("finalize", FAULT, options.finalize, "the same with ncclCommFinalize"),
	OPTION("abort", FAULT, options.abort, "the same with ncclCommAbort"),
	OPTION("split", FAULT, options.split, "the same with ncclCommSplit"),
	OPTION("shrink", FAULT, options.shrink, "the same with ncclCommShrink; the last rank exits"),
	OPTION("block-launch", FAULT, options.block_launch, "NCCL's launch of a kernel never returns"),
	OPTION("use-up-fds", FAULT, options.use_up_fds, "open files until none is left"),
	OPTION("cut-fds", FAULT, options.cut_fds, "lower the limit on open files to 20"),
	OPTION("orphan", FAULT, options.orphan, "fork a child that lives on, and die"),
	OPTION("exchange", NUMBER, options.exchange, "in this iteration, all also send and receive"),
	OPTION("idle", NUMBER, options.idle, "from this iteration, all rest that have no other fault"),
	OPTION("lone-init", NUMBER, options.lone_init, "this rank makes a unique id of its own"),
	OPTION("wrong-size", NUMBER, options.wrong_size, "this rank counts one rank more"),
	OPTION("set", TEXT, options.set, "variables, as RANK:NAME=VALUE;... (* for every rank)"),
	OPTION("networks", TEXT, options.networks, "each node's network namespace, with an eth0 (root)"),
	OPTION("gpu-cpus", NUMBER, options.gpu_cpus, "the CPUs near the GPUs, as bits (all)"),
	/* clang-format on */
};

static void print_usage(void)
{
	fputs("usage: rig [OPTION...] LIBNCCL\n", stderr);
	for (const struct entry *entry = entries; entry < entries + ARRAY_LEN(entries); entry++) {
		int width = fprintf(stderr, "  --%s%s", entry->name, argument_names[entry->kind]);
		fprintf(stderr, "%*s%s", 34 - width, "", entry->help);
		for (size_t i = 0; entry->names && entry->names[i]; i++)
			fprintf(stderr, "%s %s", i ? "," : ":", entry->names[i]);
		fputc('\n', stderr);
	}
	fputs("exit status: 0 done and correct, 1 failed or wrong data, 2 usage, 3 timed out\n",
	      stderr);
}

__attribute__((noreturn)) PRINTF(1) static void refuse(const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	fputs("rig: ", stderr);
	vfprintf(stderr, format, arguments);
	fputs("; run rig alone for its options\n", stderr);
	va_end(arguments);
	exit(EXIT_USAGE);
}

static long parse_number(const struct entry *entry, const char *text)
{
	char *end;
	long value = strtol(text ?: "", &end, 10), max = entry->max ?: INT_MAX;
	if (!text || end == text || *end || value < entry->min || value > max)
		refuse("--%s%s takes numbers from %ld to %ld", entry->name,
		       argument_names[entry->kind], entry->min, max);
	return value;
}

static void parse_list(const struct entry *entry, char *text)
{
	for (const char *name; (name = strsep(&text, ","));) {
		int index = 0;
		while (entry->names[index] && strcasecmp(entry->names[index], name) != 0)
			index++;
		if (!entry->names[index])
			refuse("--%s: unknown name \"%s\"", entry->name, name);
		*vec_push((choices *)entry->value) = index;
	}
}

static void parse_value(const struct entry *entry, char *text)
{
	if (entry->kind <= NUMBER) {
		*(long *)entry->value = text ? parse_number(entry, text) : 1;
	} else if (entry->kind <= TEXT) {
		*(const char **)entry->value = text;
	} else {
		char *copy = xstrdup(text), *rest = copy; /* ps shows argv itself */
		struct target *target = entry->value;
		if (entry->kind == LIST) {
			parse_list(entry, copy);
		} else {
			target->rank = parse_number(entry, strsep(&rest, ":"));
			target->value = parse_number(entry, strsep(&rest, ":"));
			target->comm = rest ? parse_number(entry, rest) : 0;
		}
		free(copy);
	}
}

static void fill_in_defaults(void)
{
	choices *lists[] = { &options.comms, &options.ops, &options.types, &options.spread };
	for (size_t i = 0; i < ARRAY_LEN(lists); i++)
		if (!lists[i]->len)
			vec_push(lists[i]);
	options.ranks = options.ranks ?: 2 * options.gpus;
	if (options.nics < 0)
		options.nics = options.real_verbs ? 0 : options.gpus;
	vec_for_each (gate, &gates)
		options.hold |= 1 << *gate;

	bool second_used = false;
	vec_for_each (kind, &options.comms)
		second_used |= *kind == COMM_SECOND;
	if (second_used && !options.second.path)
		refuse("--comms=second needs --second-library");
	if (!second_used && options.second.path)
		*vec_push(&options.comms) = COMM_SECOND;
	options.used_comms = options.used_comms ?: (long)options.comms.len;
	options.net_plugin |= options.early_completion;
	options.cumem |= options.nvlink_domain || options.hidden_fifo || options.hidden_relay_fifo;
	options.one_stream |= options.graph || options.spare_graph;
}

static void check_nodes(void)
{
	if (options.nics > options.gpus)
		refuse("--nics must be at most --gpus");
	if (!options.nics && (options.port_down.rank >= 0 || options.net_plugin))
		refuse("--port-down and --net-plugin need an adapter");
	if (options.real_verbs && options.nics)
		refuse("--nics is for the stand-in adapters, not --real-verbs");
}

static void check(void)
{
	if (options.comms.len >= MAX_COMMS) /* one more may be needed to split from */
		refuse("--comms takes at most %d names", MAX_COMMS - 1);
	if (options.used_comms > (long)options.comms.len)
		refuse("--used-comms: --comms names only %zu", options.comms.len);
	if (options.fork_exec && !options.fork_ms)
		refuse("--fork-exec needs --fork-ms");
	if (options.loader_thread && !options.loaders)
		refuse("--loader-thread needs --loaders");
	if (options.skip_init >= options.ranks || options.sync_rank >= options.ranks)
		refuse("--%s: no such rank",
		       options.skip_init >= options.ranks ? "skip-init" : "sync-rank");
	if (options.graph && (options.skip.rank >= 0 || options.swap_order.rank >= 0 ||
			      options.wrong_count.rank >= 0 || options.wrong_type.rank >= 0))
		refuse("--graph replays the same calls, so no fault can change them");
	for (const struct entry *entry = entries; entry < entries + ARRAY_LEN(entries); entry++) {
		const struct target *target = entry->value;
		if (entry->kind >= DELAY &&
		    (target->rank >= options.ranks || target->comm >= options.used_comms))
			refuse("--%s: no such rank or communicator", entry->name);
	}
}

void options_parse(int argc, char **argv)
{
	struct option names[ARRAY_LEN(entries) + 1] = { 0 };
	for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
		names[i].name = entries[i].name;
		names[i].has_arg = entries[i].kind <= COUNT ? optional_argument : required_argument;
		if (entries[i].kind >= DELAY)
			((struct target *)entries[i].value)->rank = -1;
	}
	for (int found, index; (found = getopt_long(argc, argv, "", names, &index)) != -1;) {
		if (found)
			exit(EXIT_USAGE);
		parse_value(&entries[index], optarg);
	}
	if (optind != argc - 1) {
		print_usage();
		exit(EXIT_USAGE);
	}
	options.library.path = argv[optind];
	fill_in_defaults();
	check_nodes();
	check();
}
