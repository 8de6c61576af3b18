/*
 * usage: keeper [the rig's options] LIBNCCL
 * Does what the rig's launcher does besides starting ranks, which PyTorch's own launchers do: it
 * makes the control file and keeps the nodes' files up to date. It ends when its input is closed.
 */
#include "common/control.h"
#include "common/options.h"
#include "sysfs.h"
#include <poll.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	struct timespec period = { .tv_nsec = 100 * NS_PER_MS };

	options_parse(argc, argv);
	control_open(options.state);
	sysfs_create();
	control->mirrored_size = offsetof(struct control, frontier);
	while (!ppoll(&input, 1, &period, NULL))
		sysfs_refresh();
	return EXIT_OK;
}
