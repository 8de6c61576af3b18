/* The Python that made a call, from the frames that PyTorch has kept of it. */
#pragma once
#include "backends/torch/remote.h"
#include "base/hashmap.h"
#include "model/call_stack.h"

/* Set the first two members. The interpreter is looked for when it is first needed. */
struct site_reader {
	struct remote *remote;
	const struct address_space *space;
	struct interpreter *interpreter;
	bool has_looked;
	struct hashmap sites; /* by their frames: most calls are made from a few places */
};

/* Of a torch::CapturedTraceback, for the caller to release. NULL if it has no Python. */
struct call_stack *site_read(struct site_reader *reader, uint64_t traceback);
void site_reader_free(struct site_reader *reader);
