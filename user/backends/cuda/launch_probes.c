#include "backends/cuda/launch_probes.h"
#include "base/hashmap.h"
#include "base/task.h"
#include "bpf/launches.h"
#include "trace/kernel.h"

#include "launches.skel.h"
#include <bpf/bpf.h>
#include <errno.h>

/* The lock guards all of these, and walks of `callers`, which start over if a key is deleted. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct launches_bpf *program;
static bool is_multi;
static int load_error;
/* The pids that are probed. The maps go by pid, so a second watch would share the first's hits. */
static struct hashmap claimed;

static int load(void)
{
	int64_t namespace = own_namespace("pid");

	if (namespace < 0)
		return namespace;
	kernel_route_messages();

	struct launches_bpf *bpf = launches_bpf__open();
	if (!bpf)
		return -errno;
	bpf->rodata->pid_namespace = namespace;
	is_multi = uprobes_have_multi();
	if (is_multi)
		bpf_program__set_expected_attach_type(bpf->progs.on_call, ATTACH_UPROBE_MULTI);

	int error = launches_bpf__load(bpf);
	if (error)
		launches_bpf__destroy(bpf);
	else
		program = bpf;
	return error;
}

int launch_probes_load(void)
{
	pthread_mutex_lock(&lock);
	if (!program && (!load_error || is_shortage(load_error)))
		load_error = load();

	int error = load_error;
	pthread_mutex_unlock(&lock);
	return error;
}

bool launch_probes_are_multi(void)
{
	return is_multi;
}

static uint64_t hits_lost(void)
{
	return __atomic_load_n(&program->bss->lost, __ATOMIC_RELAXED);
}

static uint64_t polls_lost(void)
{
	return __atomic_load_n(&program->bss->lost_polls, __ATOMIC_RELAXED);
}

/* 0 for a function that launches. */
static enum poll_role poll_role_of(enum call_kind kind)
{
	return kind == CALL_EVENT_POLL	   ? POLL_OF_EVENT
	       : kind == CALL_STREAM_POLL  ? POLL_OF_STREAM
	       : kind == CALL_EVENT_RECORD ? RECORD_OF_EVENT
	       : kind == CALL_WAIT	   ? WAIT_FOR_GPU
					   : 0;
}

static int mark_polls(const struct launch_probes *probes, bool present)
{
	int map = bpf_map__fd(program->maps.poll_sites), error = 0;

	vec_for_each (file, &probes->sites->files) {
		vec_for_each (site, &file->sites) {
			struct poll_site key = { file->bias + site->offset, probes->pid };
			uint8_t role = poll_role_of(site->kind);

			if (role && present)
				error = error ?: bpf_map_update_elem(map, &key, &role, BPF_ANY);
			else if (role)
				bpf_map_delete_elem(map, &key);
		}
	}
	return error;
}

static int arm_file(struct launch_probes *probes, const struct launch_file *file)
{
	struct uprobes *uprobes = vec_push(&probes->files);

	*uprobes = (struct uprobes){ .program = program->progs.on_call,
				     .multi = is_multi,
				     .pid = probes->pid,
				     .file = file->fd,
				     .bias = file->bias };
	vec_for_each (site, &file->sites)
		*vec_push(&uprobes->sites) =
			(struct probe_site){ .offset = site->offset, .address = site->offset };
	return uprobes_arm(uprobes);
}

int launch_probes_arm(struct launch_probes *probes)
{
	pthread_mutex_lock(&lock);
	probes->is_claimed = hashmap_add(&claimed, KEY(probes->pid));
	pthread_mutex_unlock(&lock);
	if (!probes->is_claimed)
		return -EBUSY;
	probes->lost_before = hits_lost();
	probes->lost_polls_before = polls_lost();

	int error = mark_polls(probes, true);
	vec_for_each (file, &probes->sites->files)
		error = error ?: arm_file(probes, file);
	if (error)
		launch_probes_disarm(probes);
	probes->armed_ns = now_ns();
	return error;
}

typedef VEC(struct caller) caller_list;

/* Under the lock. False if the walk failed. */
static bool list_callers(pid_t pid, caller_list *callers)
{
	int map = bpf_map__fd(program->maps.callers), error;
	struct caller key;

	for (const void *last = NULL; !(error = bpf_map_get_next_key(map, last, &key));
	     last = &key) {
		if (key.pid == (uint32_t)pid)
			*vec_push(callers) = key;
	}
	return error == -ENOENT;
}

void launch_probes_read(const struct launch_probes *probes, struct launch_hits *hits)
{
	caller_list callers = { 0 };

	pthread_mutex_lock(&lock);
	hits->lost = !list_callers(probes->pid, &callers) || hits_lost() != probes->lost_before;
	pthread_mutex_unlock(&lock);
	hits->callers.len = 0;
	vec_for_each (caller, &callers) {
		hits->has_launched |= caller->deed == CALLER_LAUNCHED;
		if (caller->deed == CALLER_POLLED)
			hits->main_thread_polled |= caller->tid == caller->pid;
		else
			*vec_push(&hits->callers) = caller->tid;
	}
	vec_free(&callers);
}

/*
 * A walk by keys would start over whenever a process records an event, so this goes by buckets.
 * False if it failed.
 */
static bool list_polls(pid_t pid, struct poll_log *log)
{
	enum { BATCH = 512 };
	struct polled keys[BATCH];
	struct poll_times values[BATCH];
	int map = bpf_map__fd(program->maps.polls), error = 0;
	uint32_t bucket = 0;

	for (void *from = NULL; !error; from = &bucket) {
		uint32_t count = BATCH;

		error = bpf_map_lookup_batch(map, from, &bucket, keys, values, &count, NULL);
		for (size_t i = 0; (!error || error == -ENOENT) && i < count; i++) {
			if (keys[i].pid == (uint32_t)pid)
				*vec_push(&log->series) =
					(struct poll_series){ keys[i], values[i] };
		}
	}
	return error == -ENOENT;
}

void launch_probes_read_polls(const struct launch_probes *probes, struct poll_log *log)
{
	log->start_ns = probes->armed_ns;
	log->end_ns = now_ns();
	log->lost = !list_polls(probes->pid, log) || polls_lost() != probes->lost_polls_before;
}

static void disarm_file(void *uprobes)
{
	uprobes_disarm(uprobes);
}

static void forget(const struct launch_probes *probes)
{
	caller_list callers = { 0 };
	struct poll_log polls = { 0 };

	mark_polls(probes, false);
	list_polls(probes->pid, &polls);
	vec_for_each (each, &polls.series)
		bpf_map_delete_elem(bpf_map__fd(program->maps.polls), &each->what);
	vec_free(&polls.series);
	pthread_mutex_lock(&lock);
	list_callers(probes->pid, &callers);
	vec_for_each (caller, &callers)
		bpf_map_delete_elem(bpf_map__fd(program->maps.callers), caller);
	hashmap_remove(&claimed, KEY(probes->pid));
	pthread_mutex_unlock(&lock);
	vec_free(&callers);
}

void launch_probes_disarm(struct launch_probes *probes)
{
	VEC(struct task *) tasks = { 0 };

	/* Each waits for RCU grace periods, which they can share. */
	vec_for_each (file, &probes->files) {
		struct task *task = task_start(disarm_file, NULL, file);

		if (task)
			*vec_push(&tasks) = task;
		else
			disarm_file(file);
	}
	vec_for_each (task, &tasks) {
		task_wait(*task, UINT64_MAX);
		task_release(*task);
	}
	vec_free(&tasks);
	vec_for_each (file, &probes->files)
		vec_free(&file->sites);
	vec_free(&probes->files);
	if (probes->is_claimed)
		forget(probes);
	probes->is_claimed = false;
}
