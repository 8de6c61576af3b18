#include "timeline/timeline.h"
#include "base/log.h"

struct timeline *timeline_open(const char *path, UNUSED struct tracer_options *options)
{
	log_error("--trace %s: timelines are not written yet", path);
	return NULL;
}

void timeline_start(UNUSED struct timeline *timeline, UNUSED struct tracer *tracer)
{
}

int timeline_close(UNUSED struct timeline *timeline)
{
	return 0;
}
