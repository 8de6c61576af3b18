#include "commands/stalls.h"
#include "analysis/hang/hang.h"
#include "backends/nccl/watch.h"
#include "base/log.h"
#include "base/task.h"
#include "model/nccl_rows.h"
#include "records/records.h"

struct diagnosis {
	const struct target *target;
	uint64_t wait_ns;
	struct hashmap comms; /* the hashes of those that are stuck */
};

/* Another job may only be pausing, and has not been watched for long enough to say. */
static bool concerns_stall(const struct diagnosis *diagnosis, const struct finding *verdict)
{
	bool concerns = !verdict->hang.ranks_seen ||
			hashmap_get(&diagnosis->comms, KEY(verdict->comm)) ||
			hashmap_get(&diagnosis->comms, KEY(verdict->hang.job_comm));

	vec_for_each (victims, &verdict->hang.victims)
		concerns |= hashmap_get(&diagnosis->comms, KEY(victims->comm)) != NULL;
	return concerns && verdict->kind != FINDING_HEALTHY;
}

static void diagnose(void *data)
{
	const struct diagnosis *diagnosis = data;
	struct run *snapshot = watch_node(diagnosis->target, diagnosis->wait_ns);
	struct fleet fleet = { .kind = RUN_OF_SNAPSHOT };
	finding_list verdicts = { 0 };

	if (!snapshot)
		return;
	fleet_add_local(&fleet, snapshot);
	run_free(snapshot);
	fleet_finish(&fleet, NULL);
	find_hangs(&fleet, &verdicts);
	vec_for_each (verdict, &verdicts) {
		if (concerns_stall(diagnosis, verdict))
			log_status("a job is stuck: %s: %s; `ncclbpf diagnose` gives the evidence",
				   finding_name(verdict->kind), verdict->summary);
	}
	findings_free(&verdicts);
	fleet_free(&fleet);
}

static void diagnosis_free(void *data)
{
	struct diagnosis *diagnosis = data;

	hashmap_free(&diagnosis->comms, NULL);
	free(diagnosis);
}

static bool is_new_stall(const struct stall_watch *watch, const struct reading *reading,
			 const struct row *row, uint64_t least_ns)
{
	return row->type == &proxy_rows && !row->blocked_ns && row->stuck_ns >= least_ns &&
	       reading->elapsed_ns - MIN(reading->elapsed_ns, row->stuck_ns) >= watch->covered_ns;
}

void stalls_check(struct stall_watch *watch, const struct reading *reading)
{
	bool due = false;

	if (!watch->after_ns || (watch->task && !task_wait(watch->task, 0)))
		return;
	vec_for_each (row, &reading->rows)
		due |= is_new_stall(watch, reading, row, watch->after_ns);
	if (!due)
		return;

	struct diagnosis *diagnosis = xcalloc(1, sizeof(*diagnosis));
	*diagnosis = (struct diagnosis){
		watch->target, .wait_ns = MIN(watch->after_ns, DEFAULT_WAIT_SECONDS * NS_PER_SEC)
	};
	/* A job's ranks do not all stop at one instant. */
	vec_for_each (row, &reading->rows) {
		if (is_new_stall(watch, reading, row, watch->after_ns / 4))
			hashmap_add(&diagnosis->comms, KEY(row->who.comm));
	}
	task_release(watch->task);
	watch->task = task_start(diagnose, diagnosis_free, diagnosis);
	if (watch->task)
		watch->covered_ns =
			reading->elapsed_ns - MIN(reading->elapsed_ns, watch->after_ns / 4);
	else
		diagnosis_free(diagnosis);
}
