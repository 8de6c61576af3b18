/*
 * What PyTorch keeps of a process's groups and of their unfinished calls.
 *
 * A call stays listed after the GPU has finished it, until the group's watchdog next looks: every
 * 0.1 s on the old backend and every second on the new. So only a call that is `overdue` says
 * anything of the GPU. Age alone does not prove a hang either: a call also waits for all that was
 * put on its stream before it. And `moved` may tell of a call that ended just before the watch.
 *
 * A call is pending once the CPU has launched it. While the CPU is still inside it, as when NCCL
 * connects, it is counted and is the group's `last`, unfinished but never overdue.
 */
#pragma once
#include "model/call_stack.h"
#include "model/note.h"

/* PyTorch's watchdog finds these out, so they lag behind the GPU by up to its period. */
enum work_state {
	WORK_PENDING, /* unfinished; the old backend does not say whether it has started */
	WORK_NOT_STARTED,
	WORK_STARTED,
	WORK_COMPLETED,
	WORK_FAILED,	/* it has timed out, or NCCL has reported an error */
	WORK_UNTRACKED, /* only a group's `last`: it may or may not have finished */
	WORK_STATE_COUNT
};

enum p2p_direction { P2P_UNKNOWN, P2P_SEND, P2P_RECEIVE };

/* One call on a process group. What it points to is its own, and may be NULL. */
struct torch_work {
	uint64_t number; /* as PyTorch's log gives it; 0 if there is no such call */
	bool p2p;	 /* sends and receives are numbered apart from collectives */
	/*
	 * The new backend tells its sends and receives from its collectives only in the Flight
	 * Recorder. Without that, this may be one that came after collective `number`.
	 */
	bool may_be_p2p;
	/*
	 * It is unfinished, and its watchdog has had time to find that out during the watch, or it
	 * is over 10 s old. So `state` was true of the GPU at most one period before the end.
	 * Without this flag the call may have started or finished unnoticed.
	 */
	bool overdue;
	enum work_state state;
	enum p2p_direction direction; /* not known of a batch, or where the recorder is off */
	int peer;		      /* only with a direction: a rank of the group */
	char *name;		      /* "all_reduce", "send 0->1" */
	char *shape;		      /* of its input: "float32[65536]" */
	struct call_stack *site;      /* the Python that made the call */
	uint64_t age_ns;     /* from when it was made to the end of the snapshot; 0 if not known */
	uint64_t timeout_ns; /* the age at which the watchdog ends the job; 0 if it never does */
};

/* One rank's part of a process group that has NCCL as its backend. */
struct process_group {
	/* The same on its ranks, and on no other group of the job: a hash of its name and ranks. */
	uint64_t id;
	char *name; /* for people: "default_pg", "mesh_tp", or else PyTorch's own, such as "3" */
	int rank, size;
	uint64_t comm; /* the hash of its communicator for collectives; 0 if that is not known */
	uint64_t collectives, p2ps; /* made so far, by PyTorch's count */
	bool is_default;	    /* it is the one that init_process_group() made */
	bool moved;		    /* a call was made or finished while it was watched */
	bool aborted;		    /* it has timed out or failed, or was told to abort */
	bool tracks_work;	    /* its unfinished calls are listed, so none listed means none */
	uint32_t pending_count;
	VEC(struct torch_work) pending; /* the first few of those, oldest first */
	struct torch_work last;		/* the latest that was made, finished or not */
};

struct torch_state {
	char *version;	     /* NULL if the process has no PyTorch */
	bool known;	     /* its groups were read, so none listed means that it has none */
	struct note problem; /* why they were not, or only in part */
	VEC(struct process_group) groups; /* by id, once stored and read back */
	uint32_t groups_promised;	  /* by its stored record, so that a lost one is noticed */
};

enum { MAX_GROUPS = 1024, MAX_LISTED_WORK = 4 };

extern const char *const work_state_names[WORK_STATE_COUNT];

void torch_work_free(struct torch_work *work);
void process_group_free(struct process_group *group);
/* After a process's last record: drops what came twice, and clears `known` if some was lost. */
void torch_state_settle(struct torch_state *torch, pid_t pid);
void torch_state_free(struct torch_state *torch);
