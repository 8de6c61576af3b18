/* Puts a Python process on one of the rig's nodes. harness.py calls these through ctypes. */
#include "rank.h"
#include "common/control.h"
#include "common/fail.h"
#include "common/node.h"
#include "common/options.h"
#include "cuda/gpu.h"
#include "environment.h"
#include "imports.h"
#include "topology.h"
#include "waits.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

/*
 * The rig's ranks inherit their shared memory from one launcher, and keep pointers in it. These
 * ranks share no parent, so each maps the same files in the same order from the same address.
 */
static void *map_shared(const char *name, size_t size)
{
	static uintptr_t next = 0x200000000000;
	char *path = xasprintf("%s/%s", options.state, name);
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0644);

	if (fd < 0 || ftruncate(fd, size))
		die("%s: %m", path);
	void *memory = mmap((void *)next, size, PROT_READ | PROT_WRITE,
			    MAP_SHARED | MAP_FIXED_NOREPLACE, fd, 0);
	if (memory == MAP_FAILED)
		die("%s: %m", path);
	next += roundup(size, getpagesize());
	close(fd);
	free(path);
	return memory;
}

/* Takes the place of the rig's, for the libraries that load_network() loads. */
void *control_share(size_t size)
{
	static int count;
	char name[32];

	snprintf(name, sizeof(name), "fabric%d", count++);
	return map_shared(name, size);
}

static void load_network(void)
{
	if (!dlopen("libibverbs.so", RTLD_NOW) || !dlopen("libmlx5.so", RTLD_NOW) ||
	    (options.net_plugin && !dlopen("libnccl-net.so", RTLD_NOW)))
		die("%s", dlerror());
}

/* The rig's executable defines these for NCCL. Python and PyTorch must keep the C library's. */
static void redirect_libc(const struct library *nccl)
{
	static const struct {
		const char *name;
		void *function;
	} rigs[] = { { "accept", accept }, { "access", access },     { "memset", memset },
		     { "poll", poll },	   { "realpath", realpath }, { "recv", recv },
		     { "send", send } };

	for (size_t i = 0; i < ARRAY_LEN(rigs); i++)
		import_redirect(nccl->handle, rigs[i].name, rigs[i].function);
}

/* Takes the rig's command line, whose strings must outlive the call. */
void rank_join(int rank, int argc, char **argv)
{
	optind = 0;
	options_parse(argc, argv);
	control = map_shared("control", sizeof(*control));
	self = &control->ranks[rank];
	/* Under Yama, this lets the other ranks write to its memory. */
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	node_join(rank);
	environment_confine();
	environment_configure();
	if (options.nics)
		load_network();
	if (!dlopen("libnvidia-ml.so.1", RTLD_NOW))
		die("%s", dlerror());

	struct library *libraries[] = { library_read(&options.library), NULL };
	rank_load(libraries);
	redirect_libc(libraries[0]);
	topology_describe(libraries[0]);
	waits_connecting = true;
	gpu_start();
}

static _Atomic bool stalled;

static bool is_released(UNUSED void *unused)
{
	return !stalled;
}

/* Queues a kernel that runs until rank_release_gpu(). */
void rank_stall_gpu(cudaStream_t stream)
{
	static const struct job_kernel stalling = { is_released, 0 };

	stalled = true;
	stream_run(stream, &stalling, NULL);
}

void rank_compute(cudaStream_t stream, uint64_t duration_ns)
{
	stream_run(stream, &computing_kernel, &(struct computation){ .duration_ns = duration_ns });
}

void rank_release_gpu(void)
{
	stalled = false;
}
