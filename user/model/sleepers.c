#include "model/sleepers.h"
#include "model/whereabouts.h"

static void place_sleeper(struct process_state *process)
{
	struct cpu_state *cpu = &process->cpu;

	if (cpu->activity == CPU_LAUNCHING || (cpu->place && cpu->place != CPU_IN_NCCL))
		return;

	const struct thread_stack *thread = telling_thread(process);
	const struct stack_frame *call = thread && thread->stillness == THREAD_SLEPT
						 ? gpu_library_call(thread->native)
						 : NULL;
	if (call && !cpu->place && place_of_name(call->function) == CPU_IN_CUDA) {
		free(cpu->function);
		cpu->place = CPU_IN_CUDA;
		cpu->function = xstrdup(call->function);
	}
	if (!call || place_of_name(call->function) != CPU_IN_NCCL)
		return;
	free(cpu->function);
	*cpu = (struct cpu_state){ CPU_IN_NCCL, CPU_QUIET, .function = xstrdup(call->function) };
}

void place_sleepers(struct fleet *fleet)
{
	vec_for_each (run, &fleet->runs) {
		vec_for_each (process, &(*run)->processes) {
			if ((*run)->elapsed_ns)
				place_sleeper(&(*process)->state);
		}
	}
}
