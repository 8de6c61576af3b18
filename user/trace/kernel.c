#include "trace/kernel.h"
#include "base/log.h"
#include "proc/status.h"
#include <bpf/bpf.h>
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include <unistd.h>

enum { SLOT_READ_TRIES = 2000 };

/* What a hit costs, in percent of an edge; `make bench` shows the measured figures. */
static const uint16_t cost_percent[SITE_ROLE_COUNT] = {
	[SITE_EDGE] = 100,    [SITE_THREAD_START] = 100, [SITE_OP_POSTED] = 130,
	[SITE_OP_DONE] = 160, [SITE_COLLECTIVE] = 160,	 [SITE_API] = 200,
	[SITE_RECORDS] = 120,
};

static int print_libbpf(enum libbpf_print_level level, const char *format, va_list args)
{
	if (log_verbose && level == LIBBPF_WARN)
		log_passed_on(format, args);
	return 0;
}

void kernel_route_messages(void)
{
	libbpf_set_print(print_libbpf);
}

static void *map_array(const struct bpf_map *map)
{
	size_t size = (size_t)roundup(bpf_map__value_size(map), 8) * bpf_map__max_entries(map);
	void *array = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bpf_map__fd(map), 0);

	return array == MAP_FAILED ? NULL : array;
}

static int load(struct kernel *kernel, bool governed, uint32_t timeline_bytes)
{
	int64_t namespace = own_namespace("pid");

	if (namespace < 0)
		return namespace;
	struct tracer_bpf *bpf = kernel->bpf = tracer_bpf__open();
	if (!bpf)
		return -errno;
	bpf->rodata->pid_namespace = namespace;
	bpf->rodata->governed = governed;
	bpf->rodata->timeline_bytes = timeline_bytes;
	if (timeline_bytes)
		bpf_map__set_max_entries(bpf->maps.timeline, timeline_bytes);
	kernel->multi = uprobes_have_multi();
	if (kernel->multi)
		bpf_program__set_expected_attach_type(bpf->progs.on_probe, ATTACH_UPROBE_MULTI);

	int error = tracer_bpf__load(bpf);
	if (error)
		return error;
	if (!(kernel->controls = map_array(bpf->maps.controls)) ||
	    !(kernel->quick_sites = map_array(bpf->maps.quick_sites)) ||
	    !(kernel->slots = map_array(bpf->maps.slots)) ||
	    !(kernel->keyed_stats = map_array(bpf->maps.keyed_stats)) ||
	    !(bpf->links.on_thread_exit = bpf_program__attach(bpf->progs.on_thread_exit)))
		return -errno;
	return 0;
}

int kernel_load(struct kernel *kernel, bool governed, uint32_t timeline_bytes)
{
	kernel_route_messages();
	int error = load(kernel, governed, timeline_bytes);

	if (error)
		log_error(
			"cannot load the BPF programs: %s; `ncclbpf doctor` says what this host lacks",
			strerror(-error));
	return error;
}

static bool is_quick_site(const struct quick_site *quick, const struct site_key *key)
{
	return quick->key.pid == key->pid && quick->key.address == key->address;
}

static void add_quick_site(const struct kernel *kernel, const struct site_key *key,
			   const struct site *site)
{
	struct quick_site *quick = &kernel->quick_sites[quick_place(key)];

	if (quick->key.pid && !is_quick_site(quick, key))
		return;
	quick->site = *site;
	quick->key.address = key->address;
	__atomic_store_n(&quick->key.pid, key->pid, __ATOMIC_RELEASE);
}

int kernel_add_sites(const struct kernel *kernel, const struct uprobes *uprobes, uint32_t tracee)
{
	vec_for_each (site, &uprobes->sites) {
		struct site_key key = { uprobes->bias + site->address, uprobes->pid };
		struct site meaning = { tracee, site->role, site->detail,
					kernel->emulated_ns * cost_percent[site->role] / 100 };

		if (!site->emulated)
			meaning.cost_ns += kernel->stepped_ns;
		if (bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.sites), &key, &meaning,
					BPF_ANY))
			return -errno;
		add_quick_site(kernel, &key, &meaning);
	}
	return 0;
}

void kernel_remove_sites(const struct kernel *kernel, const struct uprobes *uprobes)
{
	vec_for_each (site, &uprobes->sites) {
		struct site_key key = { uprobes->bias + site->address, uprobes->pid };
		struct quick_site *quick = &kernel->quick_sites[quick_place(&key)];

		if (is_quick_site(quick, &key))
			__atomic_store_n(&quick->key.pid, 0, __ATOMIC_SEQ_CST);
		bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.sites), &key);
	}
}

bool kernel_read_slot(const struct kernel *kernel, uint32_t index, struct thread_slot *copy,
		      uint64_t *now)
{
	const struct thread_slot *slot = &kernel->slots[index];

	for (int tries = 0; tries < SLOT_READ_TRIES; tries++) {
		uint64_t sequence = __atomic_load_n(&slot->sequence, __ATOMIC_SEQ_CST);

		if (sequence % 2) {
			if (tries % 100 == 99) /* the writer may be waiting for this very CPU */
				sched_yield();
			continue;
		}
		*now = now_ns();
		*copy = *slot;
		__atomic_thread_fence(__ATOMIC_SEQ_CST);
		if (__atomic_load_n(&slot->sequence, __ATOMIC_SEQ_CST) == sequence)
			return true;
	}
	return false;
}

void kernel_release_slot(const struct kernel *kernel, uint32_t index)
{
	memset(&kernel->slots[index], 0, sizeof(struct thread_slot));
	bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.free_slots), NULL, &index, BPF_ANY);
}

void kernel_unlink_stats(const struct kernel *kernel, uint32_t index)
{
	bpf_map_delete_elem(bpf_map__fd(kernel->bpf->maps.stats_of_key),
			    &kernel->keyed_stats[index].key);
}

void kernel_release_stats(const struct kernel *kernel, uint32_t index)
{
	struct keyed_stats *stats = &kernel->keyed_stats[index];

	__atomic_fetch_sub(&kernel->controls[stats->key.tracee].keys_held, 1, __ATOMIC_RELAXED);
	memset(stats, 0, sizeof(*stats));
	bpf_map_update_elem(bpf_map__fd(kernel->bpf->maps.free_stats), NULL, &index, BPF_ANY);
	kernel->bpf->bss->stats_released++;
}

void kernel_release_pending_ops(const struct kernel *kernel, uint32_t tracee)
{
	const struct bpf_map *map = kernel->bpf->maps.pending_ops;
	size_t value_size = bpf_map__value_size(map);
	struct pending_key keys[256];
	void *values = xcalloc(ARRAY_LEN(keys), value_size);
	uint32_t place = 0;

	/* In batches, which keep their place while other entries come and go. */
	for (int error = 0; !error;) {
		uint32_t count = ARRAY_LEN(keys);

		error = bpf_map_lookup_batch(bpf_map__fd(map), &place, &place, keys, values, &count,
					     NULL);
		for (uint32_t i = 0; (!error || error == -ENOENT) && i < count; i++) {
			if (keys[i].tracee == tracee)
				bpf_map_delete_elem(bpf_map__fd(map), &keys[i]);
		}
	}
	free(values);
}
