/* A shortage that passes must not end the program. */
#include "base/task.h"
#include "proc/status.h"
#include "unit.h"
#include <signal.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

static struct rlimit usual;

/* Leaves no room for a large block, nor for a thread's stack. */
static int begin_shortage(UNUSED void **state)
{
	struct rlimit tight = { (status_number(0, "VmSize:", 10) + 256) * 1024, usual.rlim_max };

	return setrlimit(RLIMIT_AS, &tight);
}

static int end_shortage(UNUSED void **state)
{
	return setrlimit(RLIMIT_AS, &usual);
}

static void on_alarm(UNUSED int signal)
{
	end_shortage(NULL);
}

static void an_allocation_waits_for_memory(UNUSED void **state)
{
	enum { SIZE = 256 << 20 };
	void *volatile memory = malloc(SIZE);

	assert_null(memory);
	free(memory);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 120000 }, NULL);
	free(xcalloc(SIZE, 1));
}

static void note_thread(void *thread)
{
	*(pid_t *)thread = gettid();
}

static void without_a_thread_the_work_stays_with_the_caller(UNUSED void **state)
{
	pid_t thread = 0;

	assert_null(task_start(note_thread, note_thread, &thread));
	assert_int_equal(thread, 0);
	task_run_aside(note_thread, &thread);
	assert_int_equal(thread, gettid());

	end_shortage(NULL);
	struct task *task = task_start(note_thread, NULL, &thread);
	assert_true(task && task_wait(task, now_ns() + 60 * NS_PER_SEC));
	assert_int_not_equal(thread, gettid());
	task_release(task);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, begin_shortage, end_shortage)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_allocation_waits_for_memory),
		TEST(without_a_thread_the_work_stays_with_the_caller),
	};

	getrlimit(RLIMIT_AS, &usual);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
