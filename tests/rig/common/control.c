#include "common/control.h"
#include "base/base.h"
#include "common/fail.h"
#include "common/options.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>

struct control *control;
struct rank_state *self;

void control_open(const char *folder)
{
	int fd = -1;
	if (folder) {
		char *path = xasprintf("%s/control", folder);
		fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);
		if (fd < 0 || ftruncate(fd, sizeof(*control)))
			die("%s: %m", path);
		free(path);
	}
	control = mmap(NULL, sizeof(*control), PROT_READ | PROT_WRITE,
		       MAP_SHARED | (folder ? 0 : MAP_ANONYMOUS), fd, 0);
	if (control == MAP_FAILED)
		die("mmap: %m");
	if (control->launcher_pid)
		die("%s holds another job's state: give each job a new folder", folder);
	if (folder)
		close(fd);
	control->launcher_pid = getpid();
}

void *control_share(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (memory == MAP_FAILED)
		die("mmap: %m");
	return memory;
}

void control_nap(void)
{
	sleep_ns(2 * NS_PER_MS);
}

void control_pass_gate(enum gate gate)
{
	self->reached |= gate;
	while (options.hold & gate & ~control->released) {
		self->held = gate;
		control_nap();
	}
	self->held = 0;
}

/* Whichever rank comes to an iteration first decides for all whether it happens. */
bool control_may_begin(int64_t iteration, void (*drain)(void))
{
	for (;;) {
		int64_t frontier = control->frontier;
		if (frontier < 0 || iteration < frontier) {
			self->paused_at = 0;
			return iteration < (frontier < 0 ? ~frontier : frontier);
		}
		if (control->stop || iteration == options.iters) {
			atomic_compare_exchange_strong(&control->frontier, &frontier, ~frontier);
		} else if (control->pause && iteration >= control->pause_at) {
			drain();
			self->paused_at = 1 + iteration;
			control_nap();
		} else {
			atomic_compare_exchange_strong(&control->frontier, &frontier,
						       iteration + 1);
		}
	}
}
