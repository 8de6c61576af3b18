#include "commands/workload.h"
#include "base/log.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

static _Noreturn void run_when_released(int gate, char **command)
{
	char go;

	if (read(gate, &go, 1) != 1)
		_exit(EXIT_ERROR);
	execvp(command[0], command);
	int error = errno;
	log_error("cannot run %s: %s; check its path and permissions", command[0], strerror(error));
	_exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

int workload_prepare(struct workload *workload, char **command)
{
	int gate[2];

	if (pipe2(gate, O_CLOEXEC) || (workload->pid = fork()) < 0) {
		int error = errno;

		log_error("cannot start %s: %s; check the limits on processes and files",
			  command[0], strerror(error));
		return -error;
	}
	if (!workload->pid) {
		close(gate[1]);
		run_when_released(gate[0], command);
	}
	close(gate[0]);
	workload->gate = gate[1];
	return 0;
}

void workload_release(struct workload *workload)
{
	if (write(workload->gate, "", 1) != 1)
		log_error("cannot start the command: %s", strerror(errno));
}

int workload_wait(struct workload *workload)
{
	int status;

	close(workload->gate);
	if (waitpid(workload->pid, &status, 0) < 0)
		return EXIT_ERROR;
	return WIFSIGNALED(status) ? EXIT_SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
}
