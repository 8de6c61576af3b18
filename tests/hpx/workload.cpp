/*
 * An ordinary HPX program with a planted duty cycle: build/tests/hpx/workload --hpx:threads=2
 *
 * It prints one JSON line once its workers run. Each line of standard input is then
 *
 *   ROUNDS TASKS PHASES BUSY_US IDLE_US
 *
 * In each round, TASKS tasks each spin PHASES times for BUSY_US, yielding in between, and then the
 * workers have nothing to do for IDLE_US. One JSON line follows, when every task is counted:
 *
 *   {"pid":9,"elapsed_ns":80,"workers":[{"tid":11,"phases":400,"tasks":100,"busy_ns":41}]}
 *
 * All are totals since the start. "phases" and "tasks" are HPX's own, those behind its counters
 * /threads/count/cumulative-phases and /threads/count/cumulative. "busy_ns" is the time that the
 * tasks measured on that worker, and "elapsed_ns" is the time spent in rounds. The main thread is
 * no worker, so no phase runs between two lines. It exits at the end of the input.
 *
 * HPX's idle workers spin: keep it running no longer than needed.
 */
#include <hpx/future.hpp>
#include <hpx/hpx_start.hpp>
#include <hpx/runtime.hpp>
#include <hpx/thread.hpp>

#include <atomic>
#include <chrono>
#include <cstring>
#include <iostream>
#include <thread>
#include <unistd.h>

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

static struct {
	std::atomic<int> tid;
	std::atomic<long> busy_ns;
} workers[1024];

static void note_thread(std::size_t, std::size_t number, const char *pool, const char *)
{
	if (pool && !std::strcmp(pool, "default"))
		workers[number].tid = gettid();
}

static void run_task(long phases, microseconds busy)
{
	for (long phase = 0; phase < phases; phase++) {
		if (phase)
			hpx::this_thread::yield();

		auto start = Clock::now();
		while (Clock::now() < start + busy)
			;
		workers[hpx::get_worker_thread_num()].busy_ns += (Clock::now() - start).count();
	}
}

/* HPX counts a task just after it ends, so the counts are waited for, and not the tasks. */
static void wait_for_tasks(hpx::threads::thread_pool_base &pool, long total)
{
	while (pool.get_executed_threads(std::size_t(-1), false) < total)
		std::this_thread::sleep_for(microseconds(50));
}

static void print_truth(hpx::threads::thread_pool_base &pool, Clock::duration elapsed)
{
	std::cout << "{\"pid\":" << getpid() << ",\"elapsed_ns\":" << elapsed.count()
		  << ",\"workers\":[";
	for (std::size_t i = 0; i < pool.get_os_thread_count(); i++)
		std::cout << (i ? "," : "") << "{\"tid\":" << workers[i].tid
			  << ",\"phases\":" << pool.get_executed_thread_phases(i, false)
			  << ",\"tasks\":" << pool.get_executed_threads(i, false)
			  << ",\"busy_ns\":" << workers[i].busy_ns << "}";
	std::cout << "]}" << std::endl;
}

int main(int argc, char **argv)
{
	hpx::init_params parameters;

	/* One locality needs no port. Unbound workers share a busy machine better. */
	parameters.cfg = { "hpx.parcel.enable!=0", "hpx.parcel.tcp.enable!=0", "hpx.bind!=none" };
	hpx::register_thread_on_start_func(note_thread);
	if (!hpx::start(nullptr, argc, argv, parameters))
		return 1;

	auto &pool = hpx::resource::get_thread_pool(0);
	Clock::duration elapsed{};
	long rounds, tasks, phases, busy_us, idle_us;

	/* The runtime's own first tasks. */
	while (!hpx::is_running() || pool.is_busy())
		std::this_thread::sleep_for(microseconds(200));
	for (print_truth(pool, elapsed);
	     std::cin >> rounds >> tasks >> phases >> busy_us >> idle_us;
	     print_truth(pool, elapsed)) {
		long total = pool.get_executed_threads(std::size_t(-1), false);
		auto start = Clock::now();

		for (long round = 0; round < rounds; round++) {
			for (long task = 0; task < tasks; task++)
				hpx::post(run_task, phases, microseconds(busy_us));
			wait_for_tasks(pool, total += tasks);
			std::this_thread::sleep_for(microseconds(idle_us));
		}
		elapsed += Clock::now() - start;
	}
	hpx::post([] { hpx::finalize(); });
	return hpx::stop();
}
