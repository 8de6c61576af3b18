#include "recorder/hook.h"
#include "base/log.h"
#include "base/task.h"
#include "base/text.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const uint64_t STORAGE_NS = 5 * NS_PER_SEC;

void hook_add_fact(struct hook_run *run, const char *name, const char *value)
{
	char *clean = text_clean(value);

	*vec_push(&run->facts) = xasprintf("NCCLBPF_%s=%s", name, clean);
	free(clean);
}

static bool is_fact(const struct hook_run *run, const char *variable)
{
	vec_for_each (fact, &run->facts) {
		if (!strncmp(variable, *fact, strcspn(*fact, "=") + 1))
			return true;
	}
	return false;
}

/* In a process group of its own, so that the limit ends all that it has started. 0 or an errno. */
static int spawn(const struct hook_run *run, pid_t *pid)
{
	VEC(char *) variables = { 0 };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;

	vec_for_each (fact, &run->facts)
		*vec_push(&variables) = *fact;
	for (char **variable = environ; *variable; variable++) {
		if (!is_fact(run, *variable))
			*vec_push(&variables) = *variable;
	}
	*vec_push(&variables) = NULL;
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK |
						      POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	/* Standard output may be carrying the result of `attach`. */
	posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
	posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);

	int error =
		posix_spawn(pid, "/bin/sh", &actions, &attributes,
			    (char *[]){ "sh", "-c", (char *)run->command, NULL }, variables.items);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	vec_free(&variables);
	return error;
}

static void run_hook(void *data)
{
	const struct hook_run *run = data;
	int status = 0;
	pid_t pid;

	if (run->store)
		store_wait(run->store, run->ticket, now_ns() + STORAGE_NS);

	int error = spawn(run, &pid);
	if (error) {
		log_warning(
			"--on-stuck: cannot run /bin/sh: %s; in a container, its image needs a shell",
			strerror(error));
		return;
	}

	struct pollfd end = { syscall(SYS_pidfd_open, pid, 0), POLLIN, 0 };
	bool is_late = poll(&end, 1, run->limit_ns / NS_PER_MS) != 1;
	/* Until it is waited for, its pid cannot be another's. */
	if (is_late)
		kill(-pid, SIGKILL);
	waitpid(pid, &status, 0);
	close(end.fd);
	if (is_late)
		log_warning(
			"--on-stuck: the command was killed after %s; --on-stuck-limit allows more",
			text_clock(run->limit_ns).text);
	else if (status)
		log_warning("--on-stuck: the command failed with %s %d",
			    WIFEXITED(status) ? "status" : "signal",
			    WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
}

static void free_run(void *data)
{
	struct hook_run *run = data;

	vec_for_each (fact, &run->facts)
		free(*fact);
	vec_free(&run->facts);
	free(run);
}

struct task *hook_start(const struct hook_run *run)
{
	struct hook_run *copy = memcpy(xcalloc(1, sizeof(*copy)), run, sizeof(*run));
	struct task *task = task_start(run_hook, free_run, copy);

	if (!task) {
		log_warning("--on-stuck: cannot start a thread; raise the limit on processes");
		free_run(copy);
	}
	return task;
}
