/* The memory that the launcher, the ranks and the tests share. rig_state.py mirrors its layout. */
#pragma once
#include <nccl.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A rank may have one communicator more than --comms names, to split from. */
enum { MAX_RANKS = 64, MAX_COMMS = 320 + 1, MAX_ISSUED = 2048, MAX_LOADERS = 64 };
enum { MAX_GPUS = 8, MAX_DOOMED = 1024 };
enum gate { GATE_LOAD = 1, GATE_INIT = 2, GATE_RUN = 4, GATE_EXIT = 8 };

typedef _Atomic int64_t shared_int;

struct comm_state {
	shared_int address, hash, rank, size; /* hash is 0 where it cannot be read */
	shared_int progress; /* the address of the host's progress counters, likewise */
};

/* The calls of one API function with one data type on one communicator. */
struct issued {
	char op[24], type[16];
	shared_int comm, calls, bytes;
};

struct rank_state {
	shared_int pid;
	shared_int loaders, forks;    /* how many loaders it forks; children of the storm so far */
	shared_int ended;	      /* the launcher has reaped it */
	shared_int reached, held;     /* gates: those it came to, and the one it waits at */
	shared_int paused_at;	      /* 1 + the iteration that it waits to begin, or 0 */
	shared_int in_call;	      /* inside NCCL */
	shared_int called, completed; /* iterations: on the CPU, on the GPU */
	shared_int wrong;	      /* calls whose result was wrong */
	shared_int moves;	      /* slices that the GPU has moved */
	shared_int first_ns, last_ns; /* when the first and the latest iteration completed */
	shared_int loader_pids[MAX_LOADERS];
	struct comm_state comms[MAX_COMMS];
	struct issued issued[MAX_ISSUED];
};

/* An adapter's one port. */
struct port {
	shared_int times_down;
	/* Until when it is taken: by what it sends, by what it receives, and its slow path. */
	shared_int sending_until_ns, receiving_until_ns, path_until_ns;
	shared_int waited_to_send_ns; /* for the receiver's port or the path */
	shared_int sent_bytes, sent_packets, received_bytes, received_packets;
	shared_int timeouts, retries_exceeded; /* tries without an answer; transfers given up */
	shared_int failed_sends, flushed_sends, flushed_receives; /* completions with an error */
};

/* Data whose link is to have a fault: see links.c. */
struct doomed_range {
	shared_int fault; /* 0 once a link has taken it */
	uint64_t owner, start, end;
};

struct control {
	/* Requests from outside. */
	shared_int released;	    /* gates */
	shared_int pause, pause_at; /* if `pause`, begin no new iteration from `pause_at` on */
	shared_int stop, healed;
	/* Reports. */
	shared_int mirrored_size; /* where the private part begins, set once all ranks are forked */
	shared_int launcher_pid, version;
	shared_int struck; /* the planted fault has happened */
	struct rank_state ranks[MAX_RANKS];
	/* Private to the launcher and the ranks. */
	shared_int frontier; /* the iterations that any rank has begun; complemented once final */
	struct {
		ncclUniqueId id;
		shared_int generation;
	} ids[MAX_COMMS];
	struct port ports[MAX_RANKS * MAX_GPUS];
	shared_int marks; /* how many ranges have been doomed; `doomed` has the latest */
	struct doomed_range doomed[MAX_DOOMED];
};

extern struct control *control;
extern struct rank_state *self; /* in a rank */

/* Maps the file "control" in `folder`, or anonymous memory if that is NULL. */
void control_open(const char *folder);
/* Zeroed memory that the launcher shares with the ranks that it forks later. */
void *control_share(size_t size);
/* One short sleep of a loop that waits for shared memory to change. */
void control_nap(void);
void control_pass_gate(enum gate gate);
/* Waits while paused, after calling `drain`. All ranks get false for the same iteration. */
bool control_may_begin(int64_t iteration, void (*drain)(void));
