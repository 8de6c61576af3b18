/* Makes a verdict's advice fit to paste into a shell. */
#include "analysis/hang/rules.h"
#include "base/text.h"
#include <stdio.h>
#include <string.h>

/* A job's id may come from its own environment, and nothing but a number goes into a command. */
static const char *slurm_job_id(const struct job_view *job)
{
	const struct job *known = job ? &job_process(job)->state.job : &(struct job){ 0 };
	const char *id = *known->slurm_number ? known->slurm_number : known->slurm_job;

	return *id && !id[strspn(id, "0123456789")] ? id : "JOB";
}

/* The first culprit that is a process, or else such a candidate, or else a culprit's host. */
static struct rank_id first_named(const struct finding *finding)
{
	const struct rank_list *lists[] = { &finding->culprits, &finding->candidates };

	for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
		vec_for_each (who, &lists[i]->listed) {
			if (who->pid || (!i && who->rank != NOT_KNOWN))
				return *who;
		}
	}
	return finding->culprits.count ? finding->culprits.listed.items[0] : rank_id_of(NULL, 0);
}

/* Where the user can see the rank's stacks. */
static struct phrase stacks_phrase(const struct fleet *fleet, const char *option, const char *pid,
				   const char *host)
{
	return fleet->has_ended ? phrase("`ncclbpf stacks%s` on these records", option)
				: phrase("`ncclbpf stacks%s -p %s` on %s", option, pid, host);
}

void fill_in_advice(const struct cluster *cluster, struct verdict *verdict)
{
	struct rank_id who = first_named(&verdict->finding);
	struct label pid = who.pid ? text_label("%d", who.pid) : text_label("PID");
	const char *host = who.host ?: who.ip ?: "its host";
	struct phrase stacks = stacks_phrase(cluster->fleet, "", pid.text, host);
	struct phrase all_stacks = stacks_phrase(cluster->fleet, " --all", pid.text, host);
	const struct {
		const char *token, *value;
	} tokens[] = {
		{ "{pid}", pid.text },
		{ "{host}", host },
		{ "{stacks}", stacks.text },
		{ "{all stacks}", all_stacks.text },
		{ "{job}", slurm_job_id(verdict->job) },
		/* The rest are for RCCL alone. */
		{ "an Xid", "errors of amdgpu" },
		{ "nvidia-smi nvlink --status", "amd-smi xgmi" },
		{ "nvidia-smi", "amd-smi" },
		{ " " PROGRESS_COUNTERS_ADVICE, "" },
		{ "CUDA", "HIP" },
	};
	enum { COMMON_TOKENS = 5 };
	size_t count = verdict->is_rccl ? ARRAY_LEN(tokens) : COMMON_TOKENS;
	char *template = verdict->finding.advice;
	size_t size;
	FILE *text = template ? open_memstream(&verdict->finding.advice, &size) : NULL;

	if (!text)
		return;
	for (const char *at = template; *at;) {
		size_t i = 0;

		while (i < count && strncmp(at, tokens[i].token, strlen(tokens[i].token)) != 0)
			i++;
		if (i == count) {
			fputc(*at++, text);
			continue;
		}
		fputs(tokens[i].value, text);
		at += strlen(tokens[i].token);
	}
	fclose(text);
	free(template);
}
