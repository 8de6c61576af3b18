/* What sysfs says of the adapter that carries a link. Any of it can block on a wedged device. */
#pragma once
#include "model/links.h"

struct adapter_health {
	struct link_hardware hardware; /* without the GPU's part */
	bool has_counters;
	uint64_t errors, congestion; /* since the driver was loaded */
};

/* Of an RDMA adapter's first port, or of a network interface that is in our own namespace. */
struct adapter_health adapter_health_read(const char *name, bool is_rdma);
