/*
 * The state of one process's ranks. The collector reads it from memory, a snapshot stores it, and
 * the reader of snapshots gives it back in the same form.
 */
#pragma once
#include "model/cpu_state.h"
#include "model/hardware.h"
#include "model/job.h"
#include "model/nccl.h"
#include "model/note.h"
#include "model/rank.h"
#include "model/setup.h"
#include "model/torch_state.h"
#include "model/trainer.h"

enum comm_phase { PHASE_READY, PHASE_INITIALIZING, PHASE_CLOSING, PHASE_ABORTED, PHASE_COUNT };

enum connecting { CONNECTS_SENDS = 1, CONNECTS_RECEIVES = 2 };

/* What a connection did while it was watched. */
enum motion {
	MOTION_IDLE,  /* had no work */
	MOTION_STUCK, /* had work from the first reading to the last, and advanced no step */
	MOTION_NEW,   /* was given work meanwhile, and has advanced no step of it */
	MOTION_MOVED,
	MOTION_COUNT
};

/* A process's state at every reading; if that varied, it is running. */
enum run_state {
	RUN_RUNNING,
	RUN_STOPPED,
	RUN_TRACED,
	RUN_FROZEN,
	RUN_DISK_WAIT,
	RUN_EXITED,
	RUN_STATE_COUNT
};

extern const char *const phase_names[PHASE_COUNT];
extern const char *const motion_names[MOTION_COUNT];
extern const char *const run_state_names[RUN_STATE_COUNT];

/*
 * The FIFO slot from which a send takes its next step. A kernel claims the slot, by storing its
 * size, as soon as it reaches that step. Only then does it wait for its own input, and fill the
 * slot. These are bits, since what was read may leave several of them possible.
 */
enum slot_state {
	SLOT_EMPTY = 1,
	SLOT_CLAIMED = 2,
	SLOT_FILLED = 4,
	SLOT_NOT_FILLED = SLOT_EMPTY | SLOT_CLAIMED,
	SLOT_UNREADABLE = SLOT_EMPTY | SLOT_CLAIMED | SLOT_FILLED,
};

/*
 * One direction of one channel with one peer: the operation that its connection is working on.
 * Data moves in steps. The connection counts them from its start, and the operation takes `steps`
 * of them from `base` on. The four counters say how many of those have reached each stage:
 *
 *                a send                          a receive
 *   posted       the GPU has room for it         the network has a buffer for it
 *   received     (not used)                      it has arrived
 *   transmitted  the network has taken it        the GPU may read it
 *   done         the network has finished it     the GPU has read it
 */
struct nccl_op {
	uint64_t op_count; /* local to the rank: twice the collective's number; odd for send/recv */
	uint64_t base;
	uint32_t steps, posted, received, transmitted, done;
	uint32_t queued; /* at least this many operations wait behind it */
	int rank, peer;	 /* with PXN, `rank` is not the proxy's own */
	int channel;
	int device;	/* the network plugin's number for the NIC */
	uint32_t ports; /* that carry it, as bits for its process's `ports`; 0 if not known */
	uint8_t function, algorithm, protocol, type; /* NCCL's numbers, or UNKNOWN_NUMBER */
	uint8_t chunk_steps;
	uint8_t slot; /* of a send: each enum slot_state that it may be in */
	bool send;
	bool p2p;	  /* on the connection for send/recv, not the one for collectives */
	bool idle;	  /* the proxy's last pass advanced no step of it */
	bool finished;	  /* the connection has no work; this was its last, with done == steps */
	bool failed;	  /* the proxy gave up an operation on this connection, unfinished */
	bool from_parent; /* a receive of a tree, from the rank's parent */
};

typedef VEC(struct nccl_op) op_list;

/* A connection that has no work, and whose last operation was alike on another channel. */
struct idle_channel {
	uint64_t base;
	uint32_t steps, channel;
};

struct idle_channels {
	uint64_t count;
	struct idle_channel items[];
};

/* This process's end of one connection. */
struct link_state {
	uint64_t comm; /* that the ranks are in: the one that created the proxy */
	struct nccl_op op;
	enum motion motion;
	int via;       /* with PXN, the rank whose proxy has it; else, or if not known, NOT_KNOWN */
	char *peer_ip; /* or NULL; one of the links with a peer is enough to have it */
	/*
	 * Most connections of a large job are idle. In a snapshot that was read back, one idle link
	 * stands for those of its record too. This lists them, or is NULL. It is a pool's.
	 */
	const struct idle_channels *also_idle;
};

struct proxy_state {
	pid_t tid;	    /* of its progress thread, in our PID namespace; 0 if it has none */
	pid_t service_tid;  /* of the thread that makes its connections; it is not stored */
	int error;	    /* an ncclResult_t, or 0 */
	uint32_t other_ops; /* of CollNet and of copy engines, which name no peer */
	bool others_stuck;
	bool gone;	   /* its progress thread ended though nobody asked it to */
	bool service_gone; /* likewise the thread that makes its connections */
	bool dropped_op;   /* it freed an operation unfinished */
	bool partial;	   /* its list could not be read to the end */
	char *blocked_in; /* the kernel function in which it slept throughout, with work; or NULL */
};

/*
 * What the GPU itself reports of one communicator, from NCCL 2.32 with NCCL_PROGRESS_COUNTERS=1.
 * NCCL copies it to the host once a second.
 */
struct gpu_progress {
	bool known;
	bool in_collective,
		in_other; /* a kernel is at work on a collective; on sends and receives */
	uint64_t collectives, others; /* completed, graph replays included */
};

/* One rank of one communicator. */
struct comm_state {
	struct comm_key key;
	uint64_t address; /* of its ncclComm in the process; it is not stored */
	int rank;
	int gpu;	 /* NVML's index, as nvidia-smi shows it */
	uint64_t bus_id; /* its GPU's PCI address, as NCCL packs it; stored in struct gpu_state */
	int nodes;	 /* 0 if not known */
	int node, local_ranks; /* its node's number, and how many ranks are on it; 0 until ready */
	enum comm_phase phase;
	int error;	   /* an ncclResult_t, or 0 */
	bool moved;	   /* a count or the phase changed while it was watched */
	bool shares_proxy; /* with communicators that were split from it, or it from them */
	bool has_launched; /* false where this version does not count launches */
	bool has_graphs;   /* a CUDA graph has captured it, and `launched` leaves out the replays */
	bool in_call;	   /* its CPU has collectives in hand that it has yet to launch */
	/* While it closes: only ncclCommFinalize was called, which may have returned; its GPU's
	 * work and its graphs are done with, and its proxy has been told to stop. */
	bool only_finalized, released;
	uint8_t connects; /* the enum connecting bits of what it has yet to connect */
	int init_error;	  /* the ncclResult_t with which its initialisation has failed, or 0 */
	uint64_t parent;  /* while a split or a shrink makes it, the hash of their source; or 0 */
	uint64_t launched[FUNC_COLLECTIVE_COUNT];
	uint64_t proxied; /* collectives handed to the proxy: the next one's op_count / 2 */
	struct gpu_progress progress;
	/* The first peers that it has yet to connect to, in the order in which NCCL tries them. */
	VEC(int) connecting;
	/*
	 * The rank after it in the ring of each channel; the list repeats for further channels. It
	 * is empty unless the rings cross the network and pass through several GPUs of its node.
	 */
	VEC(int) ring_next;
	char *same_host;	  /* ranks with its IP address, as ranges; or NULL */
	struct proxy_state proxy; /* on the communicator that created it */
};

enum { MAX_CONNECTING = 16, KERNEL_FUNCTION_SIZE = 64 };

struct thread_status {
	pid_t tid;
	char state;			     /* as ps shows it; 0 if the thread is gone */
	char function[KERNEL_FUNCTION_SIZE]; /* where in the kernel it sleeps, or "" */
	uint64_t cpu_ticks;		     /* user and system */
};

typedef VEC(struct thread_status) thread_status_list;

struct process_state {
	pid_t pid;
	enum run_state state;
	char *name, *version; /* of the process and of its NCCL; or NULL */
	struct job job;
	struct trainer trainer;
	char *disk_wait;     /* the kernel function of a thread in state D, or NULL */
	struct note problem; /* what could not be seen */
	char *layout_gaps;   /* what its layout lacks, perhaps "", if that is derived; else NULL */
	struct cpu_state cpu;
	note_list cpu_notes; /* why some of that is unknown; they make no other reading doubtful */
	VEC(struct comm_state) comms;
	VEC(struct link_state) links;
	port_list ports; /* that its connections use */
	VEC(struct gpu_state) gpus;
	char *warning;		    /* NCCL's last, which may be old and harmless; or NULL */
	thread_status_list threads; /* stored for people, and not read back */
	thread_stack_list stacks;   /* the main thread's is first, if it has one */
	note_list stack_notes;	    /* why some of those are missing or short */
	pid_t loader_of;	    /* the rank's process that forked it, if it is a loader; or 0 */
	struct torch_state torch;
	struct process_setup setup;
};

/* One of those that the link stands for. */
struct link_state link_on_channel(const struct link_state *link, const struct idle_channel *idle);
/* The sum of `launched`. */
uint64_t comm_launched(const struct comm_state *comm);
/* NULL if nothing is known of that GPU. */
const struct gpu_state *process_gpu(const struct process_state *process, int gpu);
void comm_state_free(struct comm_state *comm);
void process_state_free(struct process_state *process);

static inline bool run_state_is_halted(enum run_state state)
{
	return state == RUN_STOPPED || state == RUN_TRACED || state == RUN_FROZEN;
}
