/* What the kernel knows of a slow link's end, beside the other ends that were traced. */
#pragma once
#include "analysis/performance/performance.h"

/* The median of each, for each kind of network. Counts are for a second. */
struct usual_hardware {
	double port_mbps[NETWORK_COUNT], adapter_lanes[NETWORK_COUNT], gpu_lanes[NETWORK_COUNT];
	double congestion[NETWORK_COUNT], retransmits[NETWORK_COUNT];
};

struct hardware_remark {
	struct phrase text; /* sentences, each with a blank after it; or "" */
	bool is_defect;	    /* of this end, which no traffic can cause */
};

struct usual_hardware usual_hardware_of(const struct performance *performance);
/* `end` may be NULL. */
struct hardware_remark remark_on_hardware(const struct usual_hardware *usual,
					  const struct link_end *end, const char *host);
