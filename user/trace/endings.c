#include "trace/endings.h"
#include "base/log.h"
#include "proc/status.h"
#include "trace/kernel.h"

#include "bpf/endings.h"
#include "endings.skel.h"
#include <bpf/bpf.h>
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>

/* Schedulers give a job from seconds to a few minutes to end. An older request was survived. */
static const uint64_t GRACE_NS = 600 * NS_PER_SEC;

struct endings {
	struct endings_bpf *bpf;
	int map;
};

struct endings *endings_open(void)
{
	int64_t namespace = own_namespace("pid");

	kernel_route_messages();

	struct endings_bpf *bpf = namespace < 0 ? NULL : endings_bpf__open();
	int error = namespace < 0 ? (int)namespace : -errno;

	if (bpf) {
		bpf->rodata->pid_namespace = namespace;
		error = endings_bpf__load(bpf) ?: endings_bpf__attach(bpf);
	}
	if (!bpf || error) {
		log_warning(
			"how ranks end will not be recorded, as those BPF programs cannot be loaded: %s; `ncclbpf doctor` says what this host lacks",
			strerror(-error));
		endings_bpf__destroy(bpf);
		return NULL;
	}

	struct endings *endings = xcalloc(1, sizeof(*endings));
	*endings = (struct endings){ bpf, bpf_map__fd(bpf->maps.endings) };
	return endings;
}

void endings_close(struct endings *endings)
{
	if (endings)
		endings_bpf__destroy(endings->bpf);
	free(endings);
}

void endings_watch(struct endings *endings, pid_t pid, uint64_t warning_address)
{
	if (endings)
		bpf_map_update_elem(endings->map, &pid,
				    &(struct ending_slot){ .warning_address = warning_address },
				    BPF_ANY);
}

void endings_forget(struct endings *endings, pid_t pid)
{
	if (endings)
		bpf_map_delete_elem(endings->map, &pid);
}

static struct sent_signal signal_of(const struct ending_slot *slot, int number)
{
	struct sent_signal signal = { .number = number };

	if (number >= STANDARD_SIGNALS || !slot->signals[number].time_ns)
		return signal;

	const struct signal_slot *sent = &slot->signals[number];
	signal.time_ns = sent->time_ns;
	if (!sent->by_task)
		return signal;
	signal.origin = !sent->by_itself       ? SIGNAL_FROM_PROCESS
			: sent->by_main_thread ? SIGNAL_FROM_MAIN_THREAD
					       : SIGNAL_FROM_OWN_THREAD;
	signal.sender = sent->sender;
	text_clean_into(signal.sender_name, sizeof(signal.sender_name),
			text_label("%.*s", TASK_NAME_SIZE, sent->name).text);
	return signal;
}

static struct sent_signal first_request(const struct ending_slot *slot)
{
	static const int requests[] = { SIGTERM, SIGINT, SIGHUP, SIGQUIT };
	struct sent_signal first = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(requests); i++) {
		struct sent_signal signal = signal_of(slot, requests[i]);

		if (signal.time_ns && signal.time_ns + GRACE_NS > slot->exit_ns &&
		    signal.origin <= SIGNAL_FROM_PROCESS &&
		    (!first.number || signal.time_ns < first.time_ns))
			first = signal;
	}
	return first;
}

bool endings_read(struct endings *endings, struct rank_history *history, uint64_t *fault_ip)
{
	struct rank_progress *progress = &history->progress;
	struct ending_slot slot;
	char warning[WARNING_SIZE];

	if (!endings || bpf_map_lookup_elem(endings->map, &progress->pid, &slot) || !slot.exit_ns)
		return false;
	history->end = (struct ending){
		.time_ns = slot.exit_ns,
		.is_known = true,
		.status = WEXITSTATUS(slot.status),
		.fatal = signal_of(&slot, WTERMSIG(slot.status)),
		.request = first_request(&slot),
		.oom_killed = slot.oom_killed,
		.oom_child = slot.oom_child_ns + GRACE_NS > slot.exit_ns ? slot.oom_child : 0,
	};
	*fault_ip = history->end.fatal.origin == SIGNAL_FROM_KERNEL && history->end.fatal.time_ns &&
				    slot.signals[history->end.fatal.number].by_itself &&
				    !slot.oom_killed
			    ? slot.fault_ip
			    : 0;
	slot.warning[sizeof(slot.warning) - 1] = '\0';
	warning_clean(warning, slot.warning);
	if (*warning)
		progress_set_warning(progress, warning, slot.exit_ns);
	return true;
}
