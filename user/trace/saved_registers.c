#include "trace/saved_registers.h"
#include "bpf/saved_registers.h"
#include "proc/status.h"
#include "trace/kernel.h"

#include "saved_registers.skel.h"
#include <bpf/bpf.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

/* Where struct pt_regs has each of our registers. */
#if defined(__x86_64__)
static const uint8_t places[DWARF_REGISTER_COUNT] = { 10, 12, 11, 5, 13, 14, 4, 19, 9,
						      8,  7,  6,  3, 2,	 1,  0, 16 };
#define PLACE_OF(number) places[number]
#elif defined(__aarch64__)
#define PLACE_OF(number) (number)
#endif

/* Readers take turns, as the program has one pid to look for. It waits for no process. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct saved_registers_bpf *iterator;
static int load_error;

static int load(void)
{
	int64_t namespace = own_namespace("pid");

	if (namespace < 0)
		return namespace;
	kernel_route_messages();

	struct saved_registers_bpf *bpf = saved_registers_bpf__open();
	if (!bpf)
		return -errno;
	bpf->rodata->pid_namespace = namespace;

	int error = saved_registers_bpf__load(bpf) ?: saved_registers_bpf__attach(bpf);
	if (error)
		saved_registers_bpf__destroy(bpf);
	else
		iterator = bpf;
	return error;
}

static int list(pid_t pid, saved_registers_list *threads)
{
	struct saved_registers_record record;

	iterator->bss->wanted_pid = pid;

	int fd = bpf_iter_create(bpf_link__fd(iterator->links.list_registers));
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	if (!file) {
		int error = -errno;

		if (fd >= 0)
			close(fd);
		return error;
	}
	while (fread(&record, sizeof(record), 1, file)) {
		struct saved_registers *thread = vec_push(threads);

		*thread =
			(struct saved_registers){ .tid = record.tid, .switches = record.switches };
		for (size_t number = 0; number < DWARF_REGISTER_COUNT; number++)
			thread->values[number] = record.words[PLACE_OF(number)];
	}
	fclose(file);
	return 0;
}

int saved_registers_read(pid_t pid, saved_registers_list *threads)
{
	may_block();
	pthread_mutex_lock(&lock);
	if (!iterator && (!load_error || is_shortage(load_error)))
		load_error = load();

	int error = iterator ? list(pid, threads) : load_error;
	pthread_mutex_unlock(&lock);
	return error;
}

bool saved_registers_are_loaded(void)
{
	pthread_mutex_lock(&lock);
	bool is_loaded = iterator;
	pthread_mutex_unlock(&lock);
	return is_loaded;
}
