#include "elf/sandbox.h"

#include "base/task.h"
#include "proc/maps.h"
#include "proc/status.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MEMORY_LIMIT (UINT64_C(1) << 30) /* bytes, beyond what is inherited */
enum { NOBODY = 65534 };

#ifdef __aarch64__
#define OWN_ARCH AUDIT_ARCH_AARCH64
#else
#define OWN_ARCH AUDIT_ARCH_X86_64
#endif

static int close_others(const struct sandbox_job *job, int reply)
{
	for (unsigned from = 0;;) {
		unsigned next = (unsigned)reply >= from ? (unsigned)reply : ~0U;

		for (size_t i = 0; i < job->fd_count; i++)
			if ((unsigned)job->fds[i] >= from)
				next = MIN(next, (unsigned)job->fds[i]);
		if (next > from && close_range(from, next - 1, 0))
			return -errno;
		if (next == ~0U)
			return 0;
		from = next + 1;
	}
}

/* The parent trusts what is in the BPF maps and rings that it has mapped, so the child loses them.
 */
static int unmap_shared(void)
{
	struct mapping mapping;
	struct maps maps;
	int error = maps_open(&maps, 0);

	while (maps_next(&maps, &mapping)) {
		if (mapping.shared && munmap((void *)mapping.start, mapping.end - mapping.start))
			error = -errno;
	}
	maps_close(&maps);
	return error;
}

static void lower_limit(int resource, uint64_t most)
{
	struct rlimit limit;

	if (!getrlimit(resource, &limit) && most < limit.rlim_max)
		setrlimit(resource, &(struct rlimit){ most, most });
}

static void limit_resources(uint64_t deadline_ns)
{

	uint64_t now = now_ns();

	int64_t kibibytes = status_number(0, "VmData:", 10);

	/* Unlike the address space, this leaves out the mapped file, which may have gigabytes. */
	lower_limit(RLIMIT_DATA, MAX(kibibytes, 0) * 1024 + MEMORY_LIMIT);
	/* For when the parent is no longer there to enforce the deadline. */
	lower_limit(RLIMIT_CPU, (MAX(deadline_ns, now) - now) / NS_PER_SEC + 2);
	lower_limit(RLIMIT_CORE, 0);
}

static int drop_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {};

	/* A tracer that is not root, or in a namespace without this user, stays who it is. */
	syscall(SYS_setgroups, 0, NULL);
	syscall(SYS_setresgid, NOBODY, NOBODY, NOBODY);
	syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY);
	if (syscall(SYS_capset, &header, none) || prctl(PR_SET_DUMPABLE, 0) ||
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return -errno;
	return 0;
}

static int filter_system_calls(void)
{
#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), RETURN(SECCOMP_RET_ALLOW)
	/* Others fail rather than kill, since libc tries some that it can do without. */
	struct sock_filter filter[] = {
		LOAD(arch),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, OWN_ARCH, 1, 0),
		RETURN(SECCOMP_RET_KILL_PROCESS),
		LOAD(nr),
		ALLOW(pread64),
		ALLOW(write),
		ALLOW(mmap),
		ALLOW(mremap),
		ALLOW(mprotect),
		ALLOW(munmap),
		ALLOW(madvise),
		ALLOW(brk),
		ALLOW(fstat),
		ALLOW(newfstatat),
		ALLOW(lseek),
		ALLOW(exit_group),
		RETURN(SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = { ARRAY_LEN(filter), filter };

	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? -errno : 0;
}

/* Replies with the outcome of confining itself, and then with the result. */
static _Noreturn void run_child(const struct sandbox_job *job, int reply)
{
	int error = close_others(job, reply) ?: unmap_shared();

	limit_resources(job->deadline_ns);
	error = error ?: drop_privileges();
	error = error ?: filter_system_calls();
	if (write(reply, &error, sizeof(error)) < 0 || error)
		_exit(EXIT_ERROR);
	job->run(job->input, job->result);
	_exit(write(reply, job->result, job->result_size) < 0);
}

static int receive(int fd, void *buffer, size_t size, uint64_t deadline_ns)
{
	for (size_t used = 0; used < size;) {
		uint64_t now = now_ns();

		if (now >= deadline_ns)
			return -ETIMEDOUT;
		if (poll(&(struct pollfd){ fd, POLLIN, 0 }, 1,
			 (deadline_ns - now) / NS_PER_MS + 1) <= 0)
			continue;
		ssize_t got = read(fd, (char *)buffer + used, size - used);
		if (got <= 0)
			return -ECHILD;
		used += got;
	}
	return 0;
}

static void reap(void *child)
{
	while (waitpid((pid_t)(intptr_t)child, NULL, 0) < 0 && errno == EINTR)
		continue;
}

int sandbox_run(const struct sandbox_job *job)
{
	sigset_t all, before;
	int ends[2], refusal = 0;

	may_block();
	if (pipe2(ends, O_CLOEXEC))
		return -errno;
	/* The tracer's handlers must not run in the child; a fault still kills it. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	pid_t child = fork();
	if (!child)
		run_child(job, ends[1]);
	int error = child < 0 ? -errno : 0;
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	close(ends[1]);

	error = error ?: receive(ends[0], &refusal, sizeof(refusal), job->deadline_ns);
	error = error ?: refusal;
	error = error ?: receive(ends[0], job->result, job->result_size, job->deadline_ns);
	close(ends[0]);
	if (error == -ETIMEDOUT)
		kill(child, SIGKILL);
	/* One that is stuck in a file system may outlast even that signal. */
	if (child > 0)
		task_run_aside(reap, (void *)(intptr_t)child);
	return error;
}
