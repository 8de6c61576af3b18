/*
 * A read of a wedged adapter or GPU can block for good, so each is a query on a task of its own.
 * Each round of queries has one deadline. The answers to one round say what the next should ask.
 */
#include "proc/hardware.h"
#include "base/task.h"
#include "proc/gpus.h"
#include "proc/kernel_log.h"
#include "proc/ports.h"
#include "proc/queue_pairs.h"
#include <errno.h>
#include <stdatomic.h>

#define ROUND_NS NS_PER_SEC

/* `serve` takes snapshots for as long as it runs, and each could leave more threads blocked. */
enum { MAX_RUNNING = 1024 };
static atomic_int running;

enum source {
	SOURCE_PORT_STATE,
	SOURCE_PORT_COUNTERS,
	SOURCE_QUEUE_PAIRS, /* of all the ports of an adapter */
	SOURCE_UUID,
	SOURCE_WIDTH,
	SOURCE_KERNEL_LOG,
};

/* A task's own copy of what it asks about, which it fills in. */
struct query_result {
	enum source source;
	int error; /* an errno, or 0 */
	struct port_state port;
	struct gpu_state gpu;
	queue_pair_list pairs;
	logged_xid_list xids;
};

struct query {
	struct query_result *result;
	struct task *task;
	uint64_t deadline_ns;
};

struct host_survey {
	port_list ports; /* of the host */
	int ports_error;
	struct hashmap queries; /* by source and subject, so that each is asked once */
};

/* ---- Queries ---- */

static int read_source(struct query_result *result)
{
	switch (result->source) {
	case SOURCE_PORT_STATE:
		return port_read_state(&result->port);
	case SOURCE_PORT_COUNTERS:
		return port_read_counters(&result->port);
	case SOURCE_QUEUE_PAIRS:
		return queue_pairs_read(result->port.adapter, &result->pairs);
	case SOURCE_UUID:
		return gpu_read_uuid(&result->gpu);
	case SOURCE_WIDTH:
		return gpu_read_width(&result->gpu);
	default:
		return kernel_log_read(&result->xids);
	}
}

static void run_query(void *data)
{
	struct query_result *result = data;

	result->error = -read_source(result);
	running--;
}

static void result_free(void *data)
{
	struct query_result *result = data;

	vec_free(&result->pairs);
	vec_free(&result->xids);
	free(result);
}

static void query_free(void *data)
{
	struct query *query = data;

	if (query->task)
		task_release(query->task);
	else
		result_free(query->result);
	free(query);
}

/* Starts it, unless it has been asked before. */
static struct query *ask(struct host_survey *survey, struct query_result question)
{
	struct phrase key = phrase("%d %s %d %s", question.source, question.port.adapter,
				   question.source == SOURCE_QUEUE_PAIRS ? 0 : question.port.number,
				   question.gpu.pci);
	struct query **slot = (struct query **)hashmap_slot(&survey->queries, TEXT_KEY(key.text));

	if (*slot)
		return *slot;

	struct query *query = *slot = xcalloc(1, sizeof(*query));
	query->result = xcalloc(1, sizeof(question));
	*query->result = question;
	query->deadline_ns = now_ns() + ROUND_NS;
	if (running++ < MAX_RUNNING)
		query->task = task_start(run_query, result_free, query->result);
	if (!query->task) {
		running--;
		query->result->error = EAGAIN;
	}
	return query;
}

static struct query *ask_port(struct host_survey *survey, enum source source,
			      const struct port_state *port)
{
	return ask(survey, (struct query_result){ source, .port = *port });
}

static struct query *ask_gpu(struct host_survey *survey, enum source source,
			     const struct gpu_state *gpu)
{
	struct query_result question = { .source = source };

	if (source != SOURCE_KERNEL_LOG)
		memcpy(question.gpu.pci, gpu->pci, sizeof(gpu->pci));
	return ask(survey, question);
}

static const struct query_result *await(const struct query *query)
{
	static const struct query_result silence = { .error = ETIMEDOUT };

	return !query->task || task_wait(query->task, query->deadline_ns) ? query->result
									  : &silence;
}

/* ---- GPUs ---- */

static void ask_about_gpus(struct host_survey *survey, struct process_state *process)
{
	vec_for_each (comm, &process->comms) {
		struct gpu_state gpu = { .gpu = comm->gpu };

		if (process_gpu(process, comm->gpu) || process->gpus.len == MAX_GPUS ||
		    !gpu_set_address(&gpu, comm->bus_id))
			continue;
		*vec_push(&process->gpus) = gpu;
		ask_gpu(survey, SOURCE_UUID, &gpu);
		ask_gpu(survey, SOURCE_WIDTH, &gpu);
		ask_gpu(survey, SOURCE_KERNEL_LOG, &gpu);
	}
}

static void describe_gpu(struct host_survey *survey, struct gpu_state *gpu)
{
	const struct query_result *uuid = await(ask_gpu(survey, SOURCE_UUID, gpu));
	const struct query_result *width = await(ask_gpu(survey, SOURCE_WIDTH, gpu));
	const struct query_result *log = await(ask_gpu(survey, SOURCE_KERNEL_LOG, gpu));

	memcpy(gpu->uuid, uuid->gpu.uuid, sizeof(gpu->uuid));
	gpu->uuid_error = uuid->error;
	gpu->width = width->gpu.width;
	gpu->max_width = width->gpu.max_width;
	gpu->width_error = width->error;
	gpu_take_xids(gpu, &log->xids);
	gpu->xids_error = log->error;
}

/* ---- Ports ---- */

static bool has_standstill(const struct process_state *process)
{
	vec_for_each (link, &process->links) {
		if (link->motion == MOTION_STUCK || link->op.failed)
			return true;
	}
	return false;
}

/* Whether the process may have queue pairs on that port of the host. */
static bool may_use(const struct process_state *process, const struct port_state *port)
{
	vec_for_each (used, &process->ports) {
		if (!strcmp(used->adapter, port->adapter))
			return true;
	}
	vec_for_each (link, &process->links) {
		if (!link->op.ports)
			return true;
	}
	return false;
}

/*
 * Listing queue pairs costs the adapter a command for each, so a job that runs well is spared it.
 * But a process at a dead port may be idle, while its peer has the error.
 */
static bool wants_queue_pairs(struct host_survey *survey, const struct process_state *process,
			      const struct port_state *port)
{
	return may_use(process, port) &&
	       (has_standstill(process) ||
		port_is_down(&await(ask_port(survey, SOURCE_PORT_STATE, port))->port));
}

/* NCCL's memory names only the adapter, and nearly every adapter has one port. */
static void number_port(const struct host_survey *survey, struct port_state *used)
{
	int count = 0, number = 0;

	vec_for_each (port, &survey->ports) {
		if (!strcmp(port->adapter, used->adapter)) {
			number = port->number;
			count++;
		}
	}
	used->number = count == 1 ? number : 0;
	if (count != 1)
		used->state_error = count ? ENOTUNIQ : survey->ports_error ?: ENOENT;
}

/* A link whose port NCCL's memory does not tell is given every port that its proxy uses. */
static void tie_links(struct process_state *process, const struct comm_state *comm, uint32_t ports,
		      uint32_t exact)
{
	for (size_t i = 0; ports && i < process->links.len; i++) {
		struct link_state *link = &process->links.items[i];

		if (link->comm == comm->key.hash && !(link->op.ports & exact))
			link->op.ports |= ports;
	}
}

/*
 * Only the queue pairs that a proxy's threads have made are counted. MPI or a storage client in the
 * same process may use ports that NCCL does not. `exact` has the ports that NCCL's memory told.
 */
static void count_queue_pairs(struct process_state *process, const struct port_state *port,
			      const struct query_result *result, uint32_t exact)
{
	vec_for_each (comm, &process->comms) {
		uint32_t ports = 0;

		vec_for_each (pair, &result->pairs) {
			if (pair->port != port->number ||
			    (pair->tid != comm->proxy.service_tid && pair->tid != comm->proxy.tid))
				continue;
			ports = port_list_add(&process->ports, port->adapter, port->number);
			if (ports)
				process->ports.items[__builtin_ctz(ports)]
					.queue_pairs[pair->state]++;
		}
		tie_links(process, comm, ports, exact);
	}
	vec_for_each (used, &process->ports) {
		if (used->number == port->number && !strcmp(used->adapter, port->adapter)) {
			used->has_queue_pairs = !result->error;
			used->queue_pairs_error = result->error;
		}
	}
}

static void find_ports(struct host_survey *survey, struct process_state *process)
{
	uint32_t exact = 0;

	vec_for_each (used, &process->ports) {
		number_port(survey, used);
		if (used->number)
			exact |= UINT32_C(1) << (used - process->ports.items);
	}
	vec_for_each (port, &survey->ports) {
		if (wants_queue_pairs(survey, process, port))
			count_queue_pairs(process, port,
					  await(ask_port(survey, SOURCE_QUEUE_PAIRS, port)), exact);
	}
	vec_for_each (used, &process->ports) {
		if (used->number)
			ask_port(survey, SOURCE_PORT_COUNTERS, used);
	}
}

static void describe_port(struct host_survey *survey, struct port_state *port)
{
	if (!port->number)
		return;

	const struct query_result *state = await(ask_port(survey, SOURCE_PORT_STATE, port));
	const struct query_result *counters = await(ask_port(survey, SOURCE_PORT_COUNTERS, port));
	port->logical = state->port.logical;
	port->physical = state->port.physical;
	port->state_error = state->error;
	memcpy(port->counters, counters->port.counters, sizeof(port->counters));
	port->has_counters = counters->port.has_counters;
	port->counters_error = counters->error;
}

void hardware_read(struct run *snapshot)
{
	struct host_survey survey = { 0 };

	survey.ports_error = -ports_list(&survey.ports);
	vec_for_each (process, &snapshot->processes) {
		ask_about_gpus(&survey, &(*process)->state);
		vec_for_each (port, &survey.ports) {
			if (may_use(&(*process)->state, port))
				ask_port(&survey, SOURCE_PORT_STATE, port);
		}
	}
	vec_for_each (process, &snapshot->processes) {
		vec_for_each (port, &survey.ports) {
			if (wants_queue_pairs(&survey, &(*process)->state, port))
				ask_port(&survey, SOURCE_QUEUE_PAIRS, port);
		}
	}
	vec_for_each (process, &snapshot->processes)
		find_ports(&survey, &(*process)->state);
	vec_for_each (process, &snapshot->processes) {
		vec_for_each (port, &(*process)->state.ports)
			describe_port(&survey, port);
		vec_for_each (gpu, &(*process)->state.gpus)
			describe_gpu(&survey, gpu);
	}
	hashmap_free(&survey.queries, query_free);
	vec_free(&survey.ports);
}
