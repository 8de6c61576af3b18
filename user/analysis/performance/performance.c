/* Finds the GPUs, communicators and jobs of some readings, and each job's step. */
#include "analysis/performance/performance.h"
#include "base/union_find.h"
#include "model/nccl_rows.h"

/* GPUs whose medians are this close have found the same period. */
static const double SAME_STEP = 1.05;

/* ---- GPUs ---- */

static uint64_t key_of_gpu(const char *host, pid_t pid, int gpu)
{
	return scramble_text(scramble((uint64_t)pid << 32 | (uint32_t)gpu), host ?: "");
}

struct traced_gpu *performance_gpu(const struct performance *performance, const struct rank_id *who)
{
	uint64_t key = key_of_gpu(who->host, who->pid, who->gpu);

	return hashmap_get(&performance->gpu_of_key, KEY(key));
}

/* Of the proxy row of a process that has waited most for a CPU. */
struct cpu_wait {
	uint64_t runnable_ns, accounted_ns;
};

static void add_processes(struct traced_gpu *gpus, size_t count)
{
	const struct reading *reading = gpus->reading;
	struct hashmap profiles = { 0 }, proxies = { 0 };

	vec_for_each (profile, &reading->profiles)
		*hashmap_slot(&profiles, KEY(profile->pid)) = profile;
	reading_for_each_row (row, reading) {
		struct cpu_wait wait = { row->seen[TOTAL_RUNNABLE], row->seen[TOTAL_ACCOUNTED] };

		if (row->type != &proxy_rows || !wait.accounted_ns)
			continue;

		struct cpu_wait **most = (void *)hashmap_slot(&proxies, KEY(row->who.pid));
		*most = *most ?: xcalloc(1, sizeof(**most));
		if (!(*most)->accounted_ns || wait.runnable_ns > (*most)->runnable_ns)
			**most = wait;
	}
	for (struct traced_gpu *gpu = gpus; gpu < gpus + count; gpu++) {
		const struct cpu_wait *proxy = hashmap_get(&proxies, KEY(gpu->timing->who.pid));

		gpu->profile = hashmap_get(&profiles, KEY(gpu->timing->who.pid));
		if (proxy)
			gpu->runnable = (double)proxy->runnable_ns / proxy->accounted_ns;
	}
	hashmap_free(&profiles, NULL);
	hashmap_free(&proxies, free);
}

static void add_gpus(struct performance *performance, const reading_refs *readings)
{
	vec_for_each (reading, readings) {
		size_t first = performance->gpus.len;
		struct hashmap added = { 0 };

		/* Every timing must have its GPU, also if none of that GPU's numbers it. */
		for (int any = 0; any <= 1; any++) {
			vec_for_each (timing, &(*reading)->timings) {
				uint64_t key = key_of_gpu(timing->who.host, timing->who.pid,
							  timing->who.gpu);

				if (any)
					*vec_push(&performance->timings) = timing;
				if ((any || timing->numbers_rank) && hashmap_add(&added, KEY(key)))
					*vec_push(&performance->gpus) =
						(struct traced_gpu){ timing, .reading = *reading };
			}
		}
		hashmap_free(&added, NULL);
		if (performance->gpus.len > first)
			add_processes(&performance->gpus.items[first],
				      performance->gpus.len - first);
	}
	vec_for_each (gpu, &performance->gpus) {
		const struct rank_id *who = &gpu->timing->who;
		uint64_t key = key_of_gpu(who->host, who->pid, who->gpu);

		*hashmap_slot(&performance->gpu_of_key, KEY(key)) = gpu;
	}
}

/* ---- Communicators and jobs ---- */

static void add_comms(struct performance *performance)
{
	timing_refs *timings = &performance->timings;

	timings_sort(timings);
	for (size_t first = 0, end = 0; first < timings->len; first = end) {
		struct traced_gpu *one = performance_gpu(performance, &timings->items[first]->who);

		for (; end < timings->len &&
		       timings->items[end]->who.comm == timings->items[first]->who.comm;
		     end++)
			unite(one, performance_gpu(performance, &timings->items[end]->who));
		*vec_push(&performance->comms) =
			(struct traced_comm){ &timings->items[first], .count = end - first };
	}
}

static int compare_hash(const void *hash, const void *comm)
{
	return COMPARE(*(const uint64_t *)hash,
		       ((const struct traced_comm *)comm)->ranks[0]->who.comm);
}

const struct traced_comm *performance_comm(const struct performance *performance, uint64_t hash)
{
	return vec_search(&performance->comms, &hash, compare_hash);
}

static const struct job *job_of_gpu(const struct traced_gpu *gpu)
{
	static const struct job none;

	vec_for_each (row, &gpu->reading->rows) {
		if (row->type == &library_rows && row->parent == gpu->timing->parent)
			return &row->job;
	}
	return &none;
}

static int compare_jobs(const void *left, const void *right)
{
	const struct traced_job *a = *(struct traced_job *const *)left,
				*b = *(struct traced_job *const *)right;

	return COMPARE(b->gpus, a->gpus) ?: COMPARE(a->who->comm, b->who->comm);
}

static void add_jobs(struct performance *performance)
{
	vec_for_each (gpu, &performance->gpus) {
		/* A set's leader is its first GPU, so that has its job by now. */
		struct traced_gpu *leader = leader_of(gpu);

		if (leader == gpu) {
			gpu->job = *vec_push(&performance->jobs) = xcalloc(1, sizeof(*gpu->job));
			gpu->job->job = job_of_gpu(gpu);
		}

		struct traced_job *job = gpu->job = leader->job;
		job->gpus++;
		if (!job->who || gpu->timing->comm_size > job->size) {
			job->who = &gpu->timing->who;
			job->size = gpu->timing->comm_size;
		}
	}
	vec_sort(&performance->jobs, compare_jobs);
}

/* ---- Steps ---- */

struct found_period {
	struct traced_job *job;
	const struct step_series *series;
	uint64_t median_ns;
};

static int compare_periods(const void *left, const void *right)
{
	const struct found_period *a = left, *b = right;

	return COMPARE(a->job, b->job) ?: COMPARE(a->median_ns, b->median_ns);
}

/* The period that most GPUs have found, and of two the longer. A pipeline's stages may differ. */
static void choose_step(const struct found_period *periods, size_t count)
{
	size_t best = 0, most = 0;

	for (size_t first = 0, end = 0; first < count; first++) {
		while (end < count &&
		       periods[end].median_ns <= SAME_STEP * periods[first].median_ns)
			end++;
		if (end - first >= most) {
			most = end - first;
			best = first + (most - 1) / 2;
		}
	}
	periods->job->series = periods[best].series;
	periods->job->steps = step_statistics_of(periods[best].series);
}

static void add_steps(struct performance *performance, const reading_refs *readings)
{
	VEC(struct found_period) periods = { 0 };

	vec_for_each (each, readings) {
		const struct reading *reading = *each;

		for (size_t i = 0; reading->timings.len && i < reading->steps.len; i++) {
			const struct step_series *series = &reading->steps.items[i];
			struct rank_id who =
				rank_id_of(reading->timings.items->who.host, series->pid);

			who.gpu = series->gpu;

			const struct traced_gpu *gpu = performance_gpu(performance, &who);
			if (gpu && series->spans.len)
				*vec_push(&periods) = (struct found_period){
					gpu->job, series, step_statistics_of(series).median_ns
				};
		}
	}
	vec_sort(&periods, compare_periods);
	for (size_t first = 0, end = 0; first < periods.len; first = end) {
		while (end < periods.len && periods.items[end].job == periods.items[first].job)
			end++;
		choose_step(&periods.items[first], end - first);
	}
	vec_free(&periods);
}

/* ---- The whole ---- */

void performance_make(struct performance *performance, const reading_refs *readings)
{
	*performance = (struct performance){ 0 };
	add_gpus(performance, readings);
	add_comms(performance);
	add_jobs(performance);
	add_steps(performance, readings);
	transfers_work_out(performance);
	link_rates_judge(performance, readings);
}

void performance_find(const struct performance *performance, finding_list *findings)
{
	for (size_t i = 0; i < findings->len; i++)
		explain_lateness(performance, &findings->items[i]);
	find_slow_links(performance, findings);
}

void performance_free(struct performance *performance)
{
	vec_for_each (job, &performance->jobs)
		free(*job);
	vec_for_each (class, &performance->classes)
		free(*class);
	vec_free(&performance->gpus);
	vec_free(&performance->jobs);
	vec_free(&performance->comms);
	vec_free(&performance->classes);
	vec_free(&performance->links);
	vec_free(&performance->timings);
	hashmap_free(&performance->gpu_of_key, NULL);
}

void find_in_reading(const struct reading *reading, finding_list *findings)
{
	struct performance performance;

	performance_make(&performance, &(reading_refs){ &reading, 1, 1 });
	find_stragglers(&performance.timings, findings);
	performance_find(&performance, findings);
	performance_free(&performance);
	find_in_rows(reading, findings);
	findings_sort(findings);
}
