/*
 * usage: synthetic [THREADS]
 *
 * Prints "ready". Then, for each line of standard input, every proxy thread does the same task and
 * prints a line of JSON on what it did. They sleep, without an edge, in between.
 *
 *   cycles N               N times: all six edges, an operation and an AllReduce of 4 KiB
 *   edges N                N edges, Active and Idle in turn, as fast as they come
 *   operations N           N operations, which are two events each
 *   calls N                N calls of AllReduce
 *   alltoall RANKS RANK    as that rank, a send of 4 KiB to every other and a receive from it
 *   comms N FIRST          a call with each of three types on N communicators, numbered from FIRST
 *   loop MS GAP            edges for MS milliseconds with GAP ns of work between them, watching
 *                          the clock for time taken from the thread
 *   paced MS RATE PERCENT  RATE edges a second by the clock, active for PERCENT of the time
 */
#include "library.hh"
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <map>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>
#include <utility>
#include <vector>

/* Far more than a turn of the loop takes, and less than a trap. */
static const int64_t STALL_NS = 250;
/* Longer than any trap, interrupt or fault: unless it blocked, another task or guest had the CPU.
 */
static const int64_t PREEMPTED_NS = 150000;

static struct {
	char name[16];
	int64_t amount, rate, percent;
} task;
static pthread_barrier_t barrier;

static const int64_t SLICE_NS = 500000;
static const size_t NEAR_SLICES = 10;

struct Slice {
	int64_t run_ns, stalled_ns;
	bool probed;
};

static thread_local std::vector<Slice> slices;
static char unprobed_code[512];

struct Work {
	int64_t steps, activations, sleeps, ops, calls;
	int64_t began_ns, cpu_ns, blockings, clock_ns, active_ns;
	Slice slice;
	int (*next)(); /* gives 0 when the task is done */
};

static thread_local Work work;
static ncclSharedResources shared;
static thread_local ncclComm comm = { 0, 0x5717e71c, 0, 2, {}, {}, &shared };

static int64_t read_clock(clockid_t clock = CLOCK_MONOTONIC)
{
	timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Whether the thread has blocked since this was last asked, as it would on a lock in a fault. */
static bool has_blocked()
{
	rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return std::exchange(work.blockings, usage.ru_nvcsw) != usage.ru_nvcsw;
}

static int alternate()
{
	return work.steps % 2 ? IDLE : ACTIVE;
}

static void call()
{
	ncclAllReduce(nullptr, nullptr, 1024, 7, 0, &comm, nullptr);
	work.calls++;
}

static int next_of_cycle()
{
	static const int cycle[] = { APPEND, APPEND_END, IDLE, ACTIVE, OPERATION, SLEEP, WAKEUP };

	if (work.steps == 7 * task.amount)
		return 0;
	if (work.steps % 7 == 0)
		call();
	return cycle[work.steps % 7];
}

static int next_of_calls()
{
	while (work.calls < task.amount)
		call();
	return 0;
}

static int next_of_comms()
{
	static thread_local std::map<int64_t, ncclComm> comms;
	const int int8 = 0, int32 = 2, float32 = 7;

	for (int64_t number = task.rate; number < task.rate + task.amount; number++) {
		ncclComm *each = &comms.try_emplace(number, comm).first->second;

		each->commHash = comm.commHash + 1 + number;
		for (int type : { int8, int32, float32 }) {
			ncclAllReduce(nullptr, nullptr, 1024, type, 0, each, nullptr);
			work.calls++;
		}
	}
	return 0;
}

static int next_of_alltoall()
{
	return work.steps < 2 * (task.amount - 1) ? OPERATION : 0;
}

/* NCCL has a connection for each peer and direction, and gives sends and receives odd numbers. */
void describe_operation(ncclProxyOp *op, ncclProxyArgs *args)
{
	static thread_local std::map<std::pair<int, bool>, ncclProxyConnection> connections;

	if (work.next != next_of_alltoall)
		return;
	int rank = task.rate, peer = (rank + (work.ops + 1) / 2) % task.amount;
	bool send = work.ops % 2;

	op->connection = &connections[{ peer, send }];
	*op->connection = { send, 2 };
	op->opCount |= 1;
	op->nbytes = 4096;
	op->nsteps = op->sliceSteps = op->chunkSteps = 1;
	args->subs[0].peer = peer;
	args->subs[0].rank = rank;
}

static bool is_probed()
{
	return memcmp(unprobed_code, (const void *)ncclProxyProgress, sizeof(unprobed_code)) != 0;
}

static int next_of_loop()
{
	int64_t worked = 0;

	do {
		int64_t now = read_clock(), turn = now - work.clock_ns;

		if (turn < PREEMPTED_NS || has_blocked()) {
			work.slice.run_ns += turn;
			(turn > STALL_NS ? work.slice.stalled_ns : worked) += turn;
		}
		work.clock_ns = now;
	} while (worked < task.rate);
	if (work.slice.run_ns > SLICE_NS) {
		work.slice.probed = is_probed();
		slices.push_back(std::exchange(work.slice, {}));
		work.clock_ns = read_clock();
	}
	return work.clock_ns - work.began_ns < task.amount * 1000000 ? alternate() : 0;
}

/*
 * The stalls near any moment when a trap was in the code, which takes in the patching, less what
 * the machine's own interrupts took from as much time in the rest of the same run.
 */
static int64_t lost_to_probes_ns()
{
	Slice sums[2] = {};

	for (size_t i = 0; i < slices.size(); i++) {
		bool near = false;

		for (size_t j = i - std::min(i, NEAR_SLICES);
		     j <= i + NEAR_SLICES && j < slices.size(); j++)
			near |= slices[j].probed;
		sums[near].run_ns += slices[i].run_ns;
		sums[near].stalled_ns += slices[i].stalled_ns;
	}
	slices.clear();
	return sums[1].stalled_ns -
	       (double)sums[1].run_ns * sums[0].stalled_ns / (sums[0].run_ns + 1);
}

static int next_of_paced()
{
	double cycles = work.steps / 2 + (work.steps % 2) * task.percent / 100.0;
	int64_t due = cycles * 2e9 / task.rate, now;

	while ((now = read_clock()) < work.began_ns + due)
		;
	work.active_ns += work.steps % 2 ? now - work.clock_ns : 0;
	work.clock_ns = now;
	return due < task.amount * 1000000 ? alternate() : 0;
}

static const struct {
	const char *name;
	int (*next)();
} tasks[] = {
	{ "cycles", next_of_cycle },
	{ "edges", [] { return work.steps < task.amount ? alternate() : 0; } },
	{ "operations", [] { return work.steps < task.amount ? (int)OPERATION : 0; } },
	{ "calls", next_of_calls },
	{ "alltoall", next_of_alltoall },
	{ "comms", next_of_comms },
	{ "loop", next_of_loop },
	{ "paced", next_of_paced },
};

static bool begin_task()
{
	pthread_barrier_wait(&barrier);
	work = {};
	for (const auto &known : tasks) {
		if (!strcmp(known.name, task.name))
			work.next = known.next;
	}
	has_blocked();
	work.cpu_ns = read_clock(CLOCK_THREAD_CPUTIME_ID);
	work.began_ns = work.clock_ns = read_clock();
	return work.next;
}

static void end_task()
{
	int64_t wall = read_clock() - work.began_ns;
	int64_t cpu = read_clock(CLOCK_THREAD_CPUTIME_ID) - work.cpu_ns;

	printf("{\"tid\":%d,\"steps\":%ld,\"activations\":%ld,\"sleeps\":%ld,\"ops\":%ld,\"calls\":%ld,"
	       "\"wall_ns\":%ld,\"cpu_ns\":%ld,\"lost_ns\":%ld,\"active_ns\":%ld}\n",
	       gettid(), work.steps, work.activations, work.sleeps, work.ops, work.calls, wall, cpu,
	       lost_to_probes_ns(), work.active_ns);
	work.next = nullptr;
	pthread_barrier_wait(&barrier);
}

int next_step()
{
	while (work.next || begin_task()) {
		int step = work.next();

		if (step) {
			work.steps++;
			work.activations += step == ACTIVE;
			work.sleeps += step == SLEEP;
			work.ops += step == OPERATION;
			return step;
		}
		end_task();
	}
	return STOP;
}

int main(int argc, char **argv)
{
	std::vector<pthread_t> threads(argc > 1 ? atoi(argv[1]) : 1);
	ncclProxyState state = {};
	char line[128];

	setlinebuf(stdout);
	memcpy(unprobed_code, (const void *)ncclProxyProgress, sizeof(unprobed_code));
	pthread_barrier_init(&barrier, nullptr, threads.size() + 1);
	for (pthread_t &thread : threads) {
		if (pthread_create(&thread, nullptr, ncclProxyProgress, &state))
			return 1;
	}
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		sscanf(line, "%15s %ld %ld %ld", task.name, &task.amount, &task.rate,
		       &task.percent);
		pthread_barrier_wait(&barrier);
		pthread_barrier_wait(&barrier);
	}
	task.name[0] = '\0';
	pthread_barrier_wait(&barrier);
	for (pthread_t thread : threads)
		pthread_join(thread, nullptr);
}
