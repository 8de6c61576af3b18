/* Where RCCL's numbers and strides are not NCCL's. docs/dev/rocm.md compares the two. */
#pragma once
#include "elf/image.h"

struct dialect {
	unsigned mask_words;  /* of one peer's entry in connectSend or connectRecv */
	bool has_third_index; /* of connections; see INDEX_NET_IN_NODE */
	bool has_ll128_lines; /* of NCCL's size, so that their flags can be read */
	bool is_rccl;
	uint32_t version_code;
};

/* A channel has a connection to a peer for each of these. */
enum {
	INDEX_COLLECTIVES,
	INDEX_SEND_RECV,
	/* RCCL's, for large transfers that cross the network even within a node. */
	INDEX_NET_IN_NODE,
};

struct dialect dialect_of(const struct image *image);
/* NCCL's number for the function of a proxy's operation, or UNKNOWN_NUMBER. */
uint8_t dialect_function(const struct dialect *dialect, uint8_t own, bool p2p, bool send);
