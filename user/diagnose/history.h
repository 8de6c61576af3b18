/* One copy of NCCL in one process, over successive readings: its last state, and what has moved. */
#pragma once
#include "diagnose/states.h"

struct comm_history {
	struct nccl_comm comm;
	bool moved;
	struct nccl_addresses addresses; /* once ready, if it created its proxy */
};

struct proxy_history {
	struct nccl_proxy proxy; /* without its operations */
	struct thread_state thread;
	bool thread_ran, others_moved;
	bool dropped_op; /* at two readings in a row, since a record that is being reused looks
			    alike */
};

/* One end of one connection. */
struct link_history {
	uint64_t proxy;
	struct nccl_op op;
	enum motion motion;
};

struct history {
	unsigned readings;
	bool moved;
	const char *limitation;
	VEC(struct comm_history) comms;
	VEC(struct proxy_history) proxies;
	VEC(struct link_history) links; /* by proxy, then connection, the channel last */
};

void history_extend(struct history *history, pid_t pid, const struct nccl_state *state);

/* Whether something has stood still since the first reading, though it has work to do. */
bool history_has_standstill(const struct history *history);

const struct proxy_history *history_proxy(const struct history *history, uint64_t address);
void history_free(struct history *history);
