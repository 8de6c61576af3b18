#include "trainer.h"
#include "common/control.h"
#include "common/fail.h"
#include "common/options.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum {
	STACK_BYTES = 256 << 10,
	/* Below malloc's threshold for a mapping of its own, so that the blocks lie in the heap. */
	BLOCK_BYTES = 64 << 10,
	CHILD_LIFE_MS = 50,
};

__attribute__((noreturn)) static void *rest(UNUSED void *unused)
{
	for (;;)
		pause();
}

static void start_thread(void *(*run)(void *))
{
	pthread_attr_t attributes;
	pthread_t thread;

	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, STACK_BYTES);
	if (pthread_create(&thread, &attributes, run, NULL))
		die("cannot start a thread");
	pthread_attr_destroy(&attributes);
}

static void fill_heap(void)
{
	static VEC(void *) blocks;

	for (long i = 0; i < (options.heap_mb << 20) / BLOCK_BYTES; i++)
		*vec_push(&blocks) = memset(xcalloc(1, BLOCK_BYTES), 1, BLOCK_BYTES);
}

/* Every other page is closed, or the kernel would merge them all into one mapping. */
static void add_mappings(void)
{
	size_t page = sysconf(_SC_PAGESIZE);
	char *pages =
		mmap(NULL, options.mappings * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		die("mmap: %m");
	for (long i = 0; i < options.mappings; i += 2) {
		if (mprotect(pages + i * page, page, PROT_READ | PROT_WRITE))
			die("--mappings: %m; see vm.max_map_count");
		pages[i * page] = 1;
	}
}

static void map_file(void)
{
	int fd = open(options.map_file, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0) == MAP_FAILED)
		die("%s: %m", options.map_file);
	close(fd);
}

void trainer_grow(void)
{
	if (options.map_file)
		map_file();
	fill_heap();
	if (options.mappings)
		add_mappings();
	for (long i = 0; i < options.idle_threads; i++)
		start_thread(rest);
}

static pid_t fork_child(void)
{
	pid_t pid = fork();

	if (pid < 0)
		die("fork: %m");
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return pid;
}

/* Like PyTorch's data loaders, it inherits NCCL's mapping and memory and never calls it. */
static void fork_loader(long index)
{
	if (fork_child())
		return;
	if (options.loader_thread)
		start_thread(rest);
	self->loader_pids[index] = getpid();
	rest(NULL);
}

/* Each child lives long enough for a tracer to find NCCL in it, and then loses it. */
static void *fork_for_ever(UNUSED void *unused)
{
	for (;;) {
		sleep_ns(options.fork_ms * NS_PER_MS);
		if (!fork_child()) {
			sleep_ns(CHILD_LIFE_MS * NS_PER_MS);
			if (options.fork_exec)
				execlp("sleep", "sleep", "0.05", NULL);
			_exit(EXIT_OK);
		}
		self->forks++;
		while (waitpid(-1, NULL, WNOHANG) > 0)
			;
	}
	return NULL;
}

void trainer_fork(void)
{
	self->loaders = options.loaders;
	for (long i = 0; i < options.loaders; i++)
		fork_loader(i);
	if (options.fork_ms)
		start_thread(fork_for_ever);
}
