#include "model/process_state.h"
#include "base/pool.h"

const char *const motion_names[MOTION_COUNT] = { "idle", "stuck", "new", "moved" };
const char *const run_state_names[RUN_STATE_COUNT] = {
	"running", "stopped", "traced", "frozen", "disk-wait", "exited",
};
const char *const phase_names[PHASE_COUNT] = { "ready", "initializing", "closing", "aborted" };

struct link_state link_on_channel(const struct link_state *link, const struct idle_channel *idle)
{
	struct link_state other = { link->comm, link->op, MOTION_IDLE, .via = link->via };
	struct nccl_op *op = &other.op;

	op->channel = idle->channel;
	op->base = idle->base;
	op->steps = op->posted = op->received = op->transmitted = op->done = idle->steps;
	return other;
}

uint64_t comm_launched(const struct comm_state *comm)
{
	uint64_t sum = 0;

	for (int function = 0; function < FUNC_COLLECTIVE_COUNT; function++)
		sum += comm->launched[function];
	return sum;
}

const struct gpu_state *process_gpu(const struct process_state *process, int gpu)
{
	vec_for_each (each, &process->gpus) {
		if (each->gpu == gpu)
			return each;
	}
	return NULL;
}

void comm_state_free(struct comm_state *comm)
{
	vec_free(&comm->connecting);
	vec_free(&comm->ring_next);
	text_free(comm->same_host);
	free(comm->proxy.blocked_in);
}

void process_state_free(struct process_state *process)
{
	vec_for_each (comm, &process->comms)
		comm_state_free(comm);
	vec_for_each (link, &process->links)
		text_free(link->peer_ip);
	vec_for_each (gpu, &process->gpus)
		vec_free(&gpu->xids);
	vec_free(&process->gpus);
	vec_free(&process->ports);
	free(process->warning);
	vec_free(&process->comms);
	vec_free(&process->links);
	vec_free(&process->threads);
	note_free(&process->problem);
	text_free(process->name);
	text_free(process->version);
	free(process->layout_gaps);
	free(process->disk_wait);
	free(process->cpu.function);
	notes_free(&process->cpu_notes);
	thread_stacks_free(&process->stacks);
	notes_free(&process->stack_notes);
	torch_state_free(&process->torch);
	process_setup_free(&process->setup);
}
