#include "common/options.h"

struct options options = {
	.gpus = 4,
	.nics = -1,
	.gdr = 1,
	.size = 4096,
	.iters = -1,
	.timeout = 600,
	.group_size = 2,
	.ras = 1,
	.stage_us = 1000,
	.microbatches = 1,
	.sync_rank = -1,
	.skip_init = -1,
	.link_peer = -1,
	.link_channel = -1,
	.mismatch_iters = 1,
};
