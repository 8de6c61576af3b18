/* Checks of what this process may see and do. */
#include "commands/doctor/doctor.h"
#include "elf/sandbox.h"
#include "proc/discovery/process.h"
#include "proc/memory.h"
#include "proc/status.h"
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>

#include <sys/syscall.h>

#include <sys/wait.h>
#include <unistd.h>

/* The kernel fixes the inode numbers of its first namespaces. */
#define HOST_USER_NAMESPACE 0xEFFFFFFDU
#define HOST_PID_NAMESPACE 0xEFFFFFFCU
enum { NOBODY = 65534 };

static bool is_in(const char *kind, int64_t wanted)
{
	int64_t inode = own_namespace(kind);

	/* A kernel without that kind of namespace has only the first. */
	return inode < 0 || inode == wanted;
}

bool has_capability(int capability)
{
	int64_t effective = status_number(0, "CapEff:", 16);

	return effective > 0 && effective >> capability & 1;
}

void check_proc(struct result *result)
{
	if (proc_is_ours())
		result_set(result, OUTCOME_OK, NULL, "/proc is that of this PID namespace");
	else
		result_set(result, OUTCOME_FAILED, "Mount it here: mount -t proc proc /proc.",
			   "/proc is missing, or is that of another PID namespace");
}

void check_privileges(struct result *result)
{
	static const struct {
		const char *name;
		int least, wider;
	} needed[] = {
		{ "CAP_BPF", CAP_BPF, CAP_SYS_ADMIN },
		{ "CAP_PERFMON", CAP_PERFMON, CAP_SYS_ADMIN },
		{ "CAP_CHECKPOINT_RESTORE", CAP_CHECKPOINT_RESTORE, CAP_SYS_ADMIN },
		{ "CAP_SYS_PTRACE", CAP_SYS_PTRACE, CAP_SYS_PTRACE },
		{ "CAP_DAC_READ_SEARCH", CAP_DAC_READ_SEARCH, CAP_DAC_OVERRIDE },
	};
	char missing[128] = "";

	for (size_t i = 0, used = 0; i < ARRAY_LEN(needed); i++) {
		if (!has_capability(needed[i].least) && !has_capability(needed[i].wider))
			used += snprintf(missing + used, sizeof(missing) - used, "%s%s",
					 used ? ", " : "", needed[i].name);
	}
	if (!is_in("user", HOST_USER_NAMESPACE))
		result_set(
			result, OUTCOME_FAILED,
			"Run it on the host, or in a container that is not rootless: --userns=host in Docker, hostUsers: true in Kubernetes.",
			"in a user namespace, whose capabilities do not count for tracing");
	else if (*missing)
		result_set(
			result, OUTCOME_FAILED,
			geteuid()
				? "Run it with sudo, or grant it these capabilities."
				: "Grant them: --cap-add in Docker, securityContext.capabilities in Kubernetes, CapabilityBoundingSet in systemd.",
			"%slacks %s", geteuid() ? "not root, and " : "", missing);
	else
		result_set(result, OUTCOME_OK, NULL, "has the capabilities to trace");
}

void check_namespaces(struct result *result)
{
	if (is_in("pid", HOST_PID_NAMESPACE))
		result_set(result, OUTCOME_OK, NULL, "sees every process of this host");
	else
		result_set(
			result, OUTCOME_WARNING,
			"To see other jobs, share the host's: --pid=host in Docker, hostPID: true in Kubernetes.",
			"in a PID namespace of its own, so it sees only the processes in there");
}

/* Stands for a job: as far out of reach as we can put it, until its parent has gone. */
static _Noreturn void be_stranger(int ready, int hold)
{
	char byte = 0;

	syscall(SYS_setresuid, NOBODY, NOBODY, NOBODY); /* if we may */
	prctl(PR_SET_DUMPABLE, 0);
	_exit(write(ready, &byte, 1) < 0 || read(hold, &byte, 1) < 0);
}

/* Each way in which the tracer reaches into a process. */
static void reach_into(pid_t pid, struct result *result)
{
	struct module module;
	uint64_t word, size;
	int error = module_of_code(pid, &module), fd = error ?: module_open(pid, &module);

	if (fd < 0)
		result_refused(result, "open the files that another process has mapped", fd);
	else if ((error = memory_read_once(pid, module.start, &word, sizeof(word))))
		result_refused(result, "read the memory of another process", error);
	else if (syscall(SYS_get_robust_list, pid, &word, &size))
		result_refused(result, "tell the threads of another process apart", -errno);
	else if (syscall(SYS_pidfd_open, pid, 0) < 0)
		result_refused(result, "wait for the end of another process", -errno);
	else
		result_set(result, OUTCOME_OK, NULL, "read the code and memory of another process");
}

void check_processes(struct result *result)
{
	int ready[2], hold[2];
	char byte;
	pid_t child = -1;

	if (pipe(ready) || pipe(hold) || (child = fork()) < 0) {
		result_refused(result, "start a process", -errno);
		return;
	}
	close(child ? ready[1] : hold[1]);
	if (!child)
		be_stranger(ready[1], hold[0]);
	if (read(ready[0], &byte, 1) == 1)
		reach_into(child, result);
	else
		result_refused(result, "start a process", -EPERM);
	close(hold[1]);
	waitpid(child, NULL, 0);

	if (result->outcome == OUTCOME_FAILED && ptrace_scope() == 3)
		result->remedy =
			"kernel.yama.ptrace_scope is 3, which only a reboot undoes; set it to 2 or less.";
}

static void do_nothing(UNUSED const void *input, UNUSED void *output)
{
}

void check_sandbox(struct result *result)
{
	char byte = 0;
	int error = sandbox_run(&(struct sandbox_job){ .run = do_nothing,
						       .result = &byte,
						       .result_size = 1,
						       .deadline_ns = now_ns() + 30 * NS_PER_SEC });

	if (error) /* it does so little that only a filter can have killed it */
		result_refused(result, "confine the child that reads libraries",
			       error == -ECHILD ? -EPERM : error);
	else
		result_set(result, OUTCOME_OK, NULL, "libraries are read by a confined child");
}
