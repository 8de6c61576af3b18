/* The libraries that we trace. */
#include "image/plan.h"

const struct planner *const planners[LIBRARY_COUNT] = {
	[LIBRARY_NCCL] = &nccl_planner,
	[LIBRARY_RCCL] = &rccl_planner,
	[LIBRARY_ROCPROFILER] = &rocprofiler_planner,
	[LIBRARY_HPX] = &hpx_planner,
};

const char *library_name(enum library library)
{
	return library < LIBRARY_COUNT && planners[library] ? planners[library]->name : "none";
}
