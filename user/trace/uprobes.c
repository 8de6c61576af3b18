#include "trace/uprobes.h"
#include "base/task.h"
#include "proc/memory.h"
#include "proc/status.h"
#include <bpf/bpf.h>
#include <errno.h>
#include <string.h>
#include <sys/syscall.h>

#include <unistd.h>

#if defined(__x86_64__)
static const uint8_t TRAP[] = { 0xcc }; /* int3 */
#elif defined(__aarch64__)
static const uint8_t TRAP[] = { 0xa0, 0x00, 0x20, 0xd4 }; /* brk #5 */
#endif

static int create_multi_link(int program, const char *path, const uint64_t *offsets, uint32_t count,
			     pid_t pid)
{
	/* The part of union bpf_attr for this link, which libbpf 1.1 cannot make. */
	struct {
		uint32_t program, target, attach_type, flags;
		uint64_t path, offsets, reference_counters, cookies;
		uint32_t count, probe_flags, pid, unused;
	} request = {
		.program = program,
		.attach_type = ATTACH_UPROBE_MULTI,
		.path = (uintptr_t)path,
		.offsets = (uintptr_t)offsets,
		.count = count,
		.pid = pid,
	};
	int link = syscall(SYS_bpf, BPF_LINK_CREATE, &request, sizeof(request));

	return link < 0 ? -errno : link;
}

bool uprobes_have_multi(void)
{
	static const struct bpf_insn return_zero[] = { { .code = BPF_ALU64 | BPF_MOV | BPF_K },
						       { .code = BPF_JMP | BPF_EXIT } };
	LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_UPROBE_MULTI);
	const char *wanted = getenv("NCCLBPF_UPROBES");
	const uint64_t offset = 0;

	if (wanted && !strcmp(wanted, "perf"))
		return false;
	int program = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", return_zero,
				    ARRAY_LEN(return_zero), &options);
	if (program < 0)
		return false;
	/*
	 * A kernel with the link gets as far as refusing a folder. Until 6.10 its filter took one
	 * thread for the whole process (46ba0e49); the series that mended that also refuses a
	 * negative pid up front (04d939a2).
	 */
	bool works = create_multi_link(program, "/", &offset, 1, 0) == -EBADF &&
		     create_multi_link(program, "/", &offset, 1, -1) == -EINVAL;
	close(program);
	return works;
}

static int attach(struct uprobes *uprobes)
{
	struct label path = descriptor_path(uprobes->file);
	uint64_t offsets[MAX_SITES];

	if (uprobes->multi) {
		for (size_t i = 0; i < uprobes->sites.len; i++)
			offsets[i] = uprobes->sites.items[i].offset;
		int link = create_multi_link(bpf_program__fd(uprobes->program), path.text, offsets,
					     uprobes->sites.len, uprobes->pid);
		uprobes->link = MAX(link, 0);
		return MIN(link, 0);
	}
	vec_for_each (site, &uprobes->sites) {
		struct bpf_link *link = bpf_program__attach_uprobe(
			uprobes->program, false, uprobes->pid, path.text, site->offset);
		if (!link)
			return -errno;
		*vec_push(&uprobes->links) = link;
	}
	return 0;
}

/* The kernel accepts a probe on a file that the process does not run, as after a copy-up. */
static int verify(const struct uprobes *uprobes)
{
	uint8_t code[MAX_SITES][sizeof(TRAP)];
	/* Putting a trap in has just given the process a copy of each of these pages. */
	struct memory memory = { .pid = uprobes->pid, .rewritten = true };

	for (size_t i = 0; i < uprobes->sites.len; i++)
		memory_want(&memory, uprobes->bias + uprobes->sites.items[i].address, code[i],
			    sizeof(TRAP));

	bool is_mapped = memory_fetch(&memory);
	memory_close(&memory);
	if (!is_mapped) /* a fault means that the library has been unloaded */
		return memory.error ?: -ENOENT;
	for (size_t i = 0; i < uprobes->sites.len; i++) {
		if (memcmp(code[i], TRAP, sizeof(TRAP)) != 0)
			return -ESTALE;
	}
	return 0;
}

int uprobes_arm(struct uprobes *uprobes)
{
	may_block();

	int error = attach(uprobes);

	if (!error)
		error = verify(uprobes);
	if (error)
		uprobes_disarm(uprobes);
	return error;
}

static void destroy_link(void *link)
{
	bpf_link__destroy(link);
}

void uprobes_disarm(struct uprobes *uprobes)
{
	struct task *tasks[MAX_SITES];
	size_t count = uprobes->links.len;

	may_block();
	if (uprobes->link)
		close(uprobes->link);
	uprobes->link = 0;
	/* Each waits for RCU grace periods, which they can partly share. */
	for (size_t i = 0; i < count; i++)
		tasks[i] = task_start(destroy_link, NULL, uprobes->links.items[i]);
	for (size_t i = 0; i < count; i++) {
		if (tasks[i])
			task_wait(tasks[i], UINT64_MAX);
		else
			destroy_link(uprobes->links.items[i]);
		task_release(tasks[i]);
	}
	vec_free(&uprobes->links);
}
