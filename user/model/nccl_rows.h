/* The rows of NCCL and RCCL, which the analysis of a job is about. */
#pragma once
#include "model/row_type.h"

/* A proxy thread. */
extern const struct row_type proxy_rows;
/* One thread's calls of one collective, by communicator and data type. */
extern const struct row_type call_rows;
/* One proxy's network operations, by rank, peer, direction, algorithm and protocol. */
extern const struct row_type peer_rows;
/* One rank of one communicator, as sampled. */
extern const struct row_type rank_rows;
/* One end of a link, as sampled. Its `name` is its adapter's. */
extern const struct row_type link_rows;

enum { CALL_OP, CALL_DATATYPE };				   /* the tags of call_rows */
enum { PEER_DIRECTION, PEER_RANK, PEER_ALGORITHM, PEER_PROTOCOL }; /* of peer_rows */
enum { LINK_DIRECTION, LINK_PEER, LINK_TRAFFIC, LINK_ADAPTER };	   /* of link_rows */

/* A proxy whose operations have not moved for this long is shown as stuck. */
#define STUCK_NS (2 * NS_PER_SEC)
