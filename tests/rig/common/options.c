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
	.lone_init = -1,
	.wrong_size = -1,
	.exchange = -1,
	.idle = -1,
	.link_peer = -1,
	.link_channel = -1,
	.mismatch_iters = 1,
};

bool target_has_rank(struct target fault, int rank)
{
	if (fault.rank < 0)
		return false;
	switch (options.spread.items[0]) {
	case SPREAD_OTHERS:
		return rank != fault.rank;
	case SPREAD_HIGHER:
		return rank >= fault.rank;
	case SPREAD_ALL:
		return true;
	default:
		return rank == fault.rank;
	}
}
