/* Which proxies are awake and which rest. sampler.h says why there are two sets. */
#pragma once
#include "backends/nccl/sampler.h"

/* Whether the probes on the proxies' state changes are in. */
bool sees_edges(const struct tracee *tracee);
/* A number that changes whenever the proxy's thread hits a probe. */
uint64_t hits_of(const struct sampled_proxy *sampled);

/* For a proxy that has just been read. */
void notice_work(struct sampler *sampler, struct sampled_proxy *sampled, uint64_t time_ns);
/* For a proxy that a search has just found. */
void wake_if_new(struct sampler *sampler, struct sampled_proxy *sampled);
void wake_first_guesses(struct sampler *sampler);
void rest_the_idle(struct sampler *sampler, uint64_t now);

/* Whether it had work lately, and has been read since. */
bool is_known_busy(const struct sampled_proxy *sampled, uint64_t now);
bool has_slept_since_read(const struct tracee *tracee, const struct sampled_proxy *sampled,
			  uint64_t now);
