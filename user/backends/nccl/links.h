/* The links of a sampled proxy: its connections, added up by rank, peer and adapter. */
#pragma once
#include "proc/adapter_health.h"
#include "trace/engine.h"

struct sampler;
struct sampled_proxy;
struct sample_weight;

/* What the connections of a link show in one sample. */
struct link_sample {
	bool is_busy, is_unready, is_unknown;
	uint64_t position, acked, backlog, retransmits;
	size_t flows;
};

struct sampled_link {
	struct account *account;
	struct adapter_load *load;
	struct link_sample now, before;

	/* A busy sample, whose share of the adapter is known once the neighbours have had theirs.
	 */
	uint64_t unshared_ns, unshared_instant;
	/* Where the current stretch of TOTAL_BACKLOGGED began; its `time_ns` is 0 if there is none.
	 */
	struct {
		uint64_t time_ns, acked, backlog;
	} stretch;
	struct adapter_health health; /* as last read */
};

/* Adds the proxy's latest sample to the rows of its links. */
void links_take(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns,
		const struct sample_weight *weight);
void links_end(struct sampled_proxy *sampled, uint64_t now);
/* Takes a new reading of the link's adapter. */
void link_note_health(struct sampled_link *link, const struct adapter_health *health);
