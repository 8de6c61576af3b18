/* NCCL's own numbers, and their names. */
#pragma once
#include "base/base.h"
#include "model/probed.h"

/* Collectives that NCCL numbers, in the order of ncclFunc_t. */
enum {
	FUNC_BROADCAST,
	FUNC_REDUCE,
	FUNC_ALL_GATHER,
	FUNC_REDUCE_SCATTER,
	FUNC_ALL_REDUCE,
	FUNC_COLLECTIVE_COUNT,
	FUNC_SEND = 6,
	FUNC_RECV,
	FUNC_ALL_TO_ALL,
	FUNC_ALL_GATHER_V = 11, /* grouped Broadcasts with several roots, from NCCL 2.29 */
};

enum { ALGORITHM_TREE = 0, ALGORITHM_RING = 1, ALGORITHM_NVLS_TREE = 5, ALGORITHM_PAT = 6 };
enum { PROTOCOL_LL, PROTOCOL_LL128, PROTOCOL_SIMPLE };
enum {
	RESULT_SYSTEM_ERROR = 2,
	RESULT_INTERNAL_ERROR = 3,
	RESULT_INVALID_USAGE = 5,
	RESULT_REMOTE_ERROR = 6,
	RESULT_IN_PROGRESS = 7,
};

enum { MAX_RANKS = 1 << 22, MAX_CHANNELS = 128 /* RCCL's; NCCL has 64 */ };

/* A bit for each channel. */
typedef unsigned __int128 channel_set;

static inline channel_set channel_bit(int channel)
{
	return (channel_set)1 << channel;
}

/* A ring of this many slots lies between a GPU and its proxy (NCCL_STEPS). */
enum { FIFO_STEPS = 8 };

/* Each gives "unknown" for a number that it lacks. */
const char *nccl_function_name(unsigned function);
const char *nccl_algorithm_name(unsigned algorithm);
const char *nccl_protocol_name(unsigned protocol);
const char *nccl_type_name(unsigned type);
const char *nccl_result_name(unsigned result);
/* Of an enum collective: a public call, as the probes number them. */
const char *collective_name(unsigned collective);
