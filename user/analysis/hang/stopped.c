/* A process that is stopped, traced or frozen. */
#include "analysis/hang/rules.h"

bool rule_stopped(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	static const struct {
		const char *words, *advice;
	} states[RUN_STATE_COUNT] = {
		[RUN_STOPPED] = { "stopped by a signal",
				  "Find out who stopped it; `kill -CONT {pid}` on {host} resumes it." },
		[RUN_TRACED] = { "held by a debugger",
				 "Detach the debugger: TracerPid in /proc/{pid}/status on {host} names it." },
		[RUN_FROZEN] = { "frozen",
				 "Thaw its cgroup or unpause its container; a checkpointing tool may have frozen it." },
	};
	enum run_state state = RUN_RUNNING;

	vec_for_each (each, &verdict->job->gpus) {
		struct gpu *gpu = *each;

		if (!run_state_is_halted(gpu->process->state.state))
			continue;
		state = gpu->process->state.state;
		name_gpu(verdict, &verdict->finding.culprits, gpu);
		add_evidence(verdict, "pid %d on %s was %s at every reading",
			     gpu->process->state.pid, process_host(gpu->process),
			     states[state].words);
	}
	vec_for_each (trainer, &verdict->job->trainers) {
		if (!(*trainer)->gpu && run_state_is_halted((*trainer)->process->state.state)) {
			state = (*trainer)->process->state.state;
			name_trainer(verdict, &verdict->finding.culprits, *trainer);
		}
	}
	if (state == RUN_RUNNING)
		return false;
	conclude(verdict, FINDING_STOPPED, states[state].advice, "%s %s %s",
		 ranks_phrase(&verdict->finding.culprits).text,
		 verdict->finding.culprits.count == 1 ? "is" : "are", states[state].words);
	return true;
}
