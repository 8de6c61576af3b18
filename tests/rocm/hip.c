/*
 * A stand-in for libamdhip64.so.7, on a GPU that never finishes. As in the real one, which is
 * stripped too, each public function jumps through a table, so no stack shows its name.
 */
#include "hip.h"
#include <unistd.h>

static int launch(void)
{
	return 0;
}

static int synchronize(void *stream)
{
	(void)stream;
	while (!usleep(1000))
		;
	return 1;
}

static volatile struct {
	typeof(launch) *launch, *launch_graph;
	typeof(synchronize) *synchronize;
} table = { launch, launch, synchronize };

int hipLaunchKernel(void)
{
	return table.launch();
}

int hipStreamSynchronize(void *stream)
{
	return table.synchronize(stream);
}

int hipGraphLaunch(void)
{
	return table.launch_graph();
}
