/* What PyTorch's Flight Recorder adds to a reading: names, shapes and sites of calls. */
#pragma once
#include "backends/torch/groups.h"

/* Right after groups_read(), in the same turn. It also settles each group's `last`. */
void recorder_describe(struct remote *remote, const struct address_space *space,
		       struct group_reading *reading);
