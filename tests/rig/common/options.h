/* The rig's command line. */
#pragma once
#include "base/base.h"

enum comm_kind {
	COMM_WORLD,
	COMM_SECOND,
	COMM_SPLIT,
	COMM_REVERSED,
	COMM_TENSOR,
	COMM_DATA,
	COMM_SELF
};

/* A rank, a number, and a communicator by its place in --comms. The rank is -1 if not given. */
struct target {
	long rank, value, comm;
};

/* Which ranks a fault strikes, beside or in place of the one that it names. */
enum spread { SPREAD_ONE, SPREAD_OTHERS, SPREAD_HIGHER, SPREAD_ALL };

/* Names from a comma-separated list, as indexes into their table. */
typedef VEC(int) choices;

struct library_files {
	const char *path;
	const char *debug_file;	  /* the unstripped twin, if `path` has no .symtab */
	const char *layouts_from; /* a close version, if neither has DWARF */
};

struct options {
	struct library_files library, second;
	const char *state, *map_file;
	long ranks, size, iters, timeout, ahead, channels, group_size, recreate;
	long plugin, ras, ras_port, keep_going, split_share, one_stream, graph, spare_graph;
	long used_comms, sparse, own_network, early_load;
	long heap_mb, mappings, idle_threads, loaders, loader_thread, fork_ms, fork_exec;
	long gpus, nics, roce, gdr, real_verbs, retry_ms, net_plugin, early_completion;
	long nvlink_domain, progress_counters, cumem, hidden_fifo, hidden_relay_fifo;
	const char *algo, *proto;
	long hold; /* gates */
	choices comms, ops, types;
	long gap_us, compute_us, stage_us, microbatches, rotate_late_ms, sync_rank, watchdog;
	struct target late_cpu, late_gpu, narrow_pcie, xid;
	long link_mbps;
	struct target slow_port, slow_path, slow_sends;
	struct target hang, skip, stall_gpu, stall_link, drop_link, fail_send, port_down;
	struct target wrong_count, wrong_type, swap_order;
	long skip_init, link_peer, link_channel, mismatch_iters;
	struct target destroy, finalize, abort, split, shrink;
	struct target block_launch, use_up_fds, cut_fds, orphan;
	long lone_init, wrong_size, exchange, idle, gpu_cpus;
	choices spread;
	const char *set, *networks;
	bool launches_block; /* set in a rank, once --block-launch has struck it */
};

extern struct options options;

bool target_has_rank(struct target fault, int rank);

/* In the launcher only. Exits with EXIT_USAGE on a mistake. */
void options_parse(int argc, char **argv);
