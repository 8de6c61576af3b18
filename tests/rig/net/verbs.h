/* What the two files of the stand-in libibverbs share. */
#pragma once
#include "common/ports.h"
#include <infiniband/verbs.h>

enum { MAX_QUEUES = 8192 };

struct adapter {
	struct ibv_context context;
	struct port *port;
	bool reported_down; /* by its last asynchronous event */
};

/* The data path, which a program reaches through the context and not by name. */
extern const struct ibv_context_ops queue_operations;

static inline struct adapter *adapter_of(struct ibv_context *context)
{
	return (struct adapter *)context;
}
