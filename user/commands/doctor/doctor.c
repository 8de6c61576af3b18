/* Runs each check in a child, since a seccomp filter may answer a system call by killing. */
#include "commands/doctor/doctor.h"
#include "base/log.h"
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LIMIT_SECONDS = 60 };
#define NEEDS(name) (1U << CHECK_##name)

const struct check checks[CHECK_COUNT] = {
	[CHECK_PROC] = { "proc", check_proc, 0 },
	[CHECK_PRIVILEGES] = { "privileges", check_privileges, NEEDS(PROC) },
	[CHECK_NAMESPACES] = { "namespaces", check_namespaces, NEEDS(PROC) },
	[CHECK_PROCESSES] = { "processes", check_processes, NEEDS(PRIVILEGES) },
	[CHECK_SANDBOX] = { "sandbox", check_sandbox, 0 },
	[CHECK_BTF] = { "btf", check_btf, 0 },
	[CHECK_BPF] = { "bpf", check_bpf, NEEDS(PRIVILEGES) },
	[CHECK_LOCKDOWN] = { "lockdown", check_lockdown, NEEDS(BPF) },
	[CHECK_PROGRAMS] = { "programs", check_programs, NEEDS(BTF) | NEEDS(LOCKDOWN) },
	[CHECK_UPROBES] = { "uprobes", check_uprobes, NEEDS(PROGRAMS) | NEEDS(PROCESSES) },
	[CHECK_FOLLOWING] = { "following", check_following, NEEDS(BPF) },
	[CHECK_QUOTAS] = { "quotas", check_quotas, NEEDS(PRIVILEGES) },
};

static const char seccomp_remedy[] =
	"A seccomp filter is in force. Allow bpf, perf_event_open, process_vm_readv, get_robust_list, pidfd_open, openat2, close_range and capset in it, or lift it: --security-opt seccomp=unconfined in Docker, seccompProfile Unconfined in Kubernetes.";
const char report_remedy[] =
	"Run `ncclbpf doctor -v` for the details, and send them with a bug report.";

void result_set(struct result *result, enum outcome outcome, const char *remedy, const char *format,
		...)
{
	va_list args;

	result->outcome = outcome;
	result->remedy = remedy;
	va_start(args, format);
	vsnprintf(result->detail, sizeof(result->detail), format, args);
	va_end(args);
}

void result_refused(struct result *result, const char *action, int error)
{
	const char *remedy = report_remedy;

	if ((error == -EPERM || error == -ENOSYS) && prctl(PR_GET_SECCOMP) > 0)
		remedy = seccomp_remedy;
	else if (error == -EPERM || error == -EACCES)
		remedy =
			"A security module may forbid it: look for a denial by SELinux or AppArmor in the audit log, and run ncclbpf unconfined.";
	else if (error == -ENOSYS)
		remedy = "This kernel was built without it; boot your distribution's own.";
	else if (error == -ENOMEM || error == -EMFILE || error == -EAGAIN)
		remedy = "Raise the limits on memory, open files and processes.";
	result_set(result, OUTCOME_FAILED, remedy, "cannot %s: %s", action, strerror(-error));
}

static _Noreturn void run_child(const struct check *check, int reply)
{
	struct result result = { 0 };

	alarm(LIMIT_SECONDS);
	/* The tracer's own messages would only send the reader here. */
	if (!log_verbose)
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	check->run(&result);
	_exit(write(reply, &result, sizeof(result)) < 0);
}

static void run_apart(const struct check *check, struct result *result)
{
	int ends[2], status = 0;

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK)) {
		result_refused(result, "make a pipe", -errno);
		return;
	}
	pid_t child = fork();
	if (!child)
		run_child(check, ends[1]);
	if (child < 0 || waitpid(child, &status, 0) < 0)
		result_refused(result, "run the check", -errno);
	else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS)
		result_set(result, OUTCOME_FAILED, seccomp_remedy, "killed for a system call");
	else if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM)
		result_set(result, OUTCOME_FAILED, report_remedy, "no answer within %d s",
			   LIMIT_SECONDS);
	else if (read(ends[0], result, sizeof(*result)) != sizeof(*result))
		result_set(result, OUTCOME_FAILED, report_remedy, "the check ended early");
	close(ends[0]);
	close(ends[1]);
}

void doctor_run(enum check_id id, struct result results[CHECK_COUNT])
{
	for (unsigned other = 0; other < id; other++) {
		if (!(checks[id].needs & 1U << other) || results[other].outcome < OUTCOME_FAILED)
			continue;
		if (results[other].outcome == OUTCOME_SKIPPED)
			results[id] = results[other];
		else
			result_set(&results[id], OUTCOME_SKIPPED, NULL, "needs %s",
				   checks[other].name);
		return;
	}
	signal(SIGCHLD, SIG_DFL); /* inherited as ignored, it would discard the child's status */
	run_apart(&checks[id], &results[id]);
}
