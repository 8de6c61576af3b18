#include "backends/nccl/sampler.h"
#include "backends/setup/survey.h"
#include "model/nccl_rows.h"
#include "proc/gpus.h"
#include "proc/status.h"

enum { MAX_ADAPTERS = 16 };

static const uint64_t PERIOD_NS = 2 * NS_PER_SEC;

struct queried_adapter {
	char name[ADAPTER_NAME_SIZE];
	bool is_rdma;
	struct adapter_health health;
};

struct surroundings_query {
	pid_t pid;
	bool wants_settings;
	struct setup_survey survey;
	struct gpu_state gpu; /* the process's, unless it has several */
	size_t adapter_count;
	struct queried_adapter adapters[MAX_ADAPTERS];
};

static void run_query(void *data)
{
	struct surroundings_query *query = data;
	/* Our sysfs shows the interfaces of our own namespace. */
	bool has_our_interfaces = process_namespace(query->pid, "net") == own_namespace("net");

	if (query->wants_settings)
		survey_settings(query->pid, &query->survey);
	if (query->adapter_count && *query->gpu.pci)
		gpu_read_width(&query->gpu);
	for (size_t i = 0; i < query->adapter_count; i++) {
		struct queried_adapter *adapter = &query->adapters[i];

		if (adapter->is_rdma || has_our_interfaces)
			adapter->health = adapter_health_read(adapter->name, adapter->is_rdma);
		if (query->gpu.width > MAX_PCIE_LANES)
			continue;
		adapter->health.hardware.gpu_lanes = query->gpu.width;
		adapter->health.hardware.gpu_max_lanes = query->gpu.max_width;
	}
}

static void free_query(void *data)
{
	struct surroundings_query *query = data;

	survey_free(&query->survey);
	free(query);
}

static struct queried_adapter *adapter_of(struct surroundings_query *query, const struct row *link)
{
	for (size_t i = 0; i < query->adapter_count; i++) {
		if (!strcmp(query->adapters[i].name, link->name))
			return &query->adapters[i];
	}
	return NULL;
}

static void add_proxy(struct surroundings_query *query, const struct sampled_proxy *sampled)
{
	vec_for_each (link, &sampled->links) {
		const struct row *row = &(*link)->account->row;

		if (adapter_of(query, row) || query->adapter_count == MAX_ADAPTERS)
			continue;

		struct queried_adapter *adapter = &query->adapters[query->adapter_count++];
		memcpy(adapter->name, row->name, sizeof(adapter->name));
		adapter->is_rdma = row->network != NETWORK_TCP;
	}
}

static void start_query(struct sampler *sampler)
{
	struct surroundings *surroundings = &sampler->surroundings;
	struct surroundings_query *query = surroundings->query = xcalloc(1, sizeof(*query));

	query->pid = tracee_pid(sampler->tracee);
	query->wants_settings = !surroundings->settings;
	if (!sampler->has_several_gpus)
		gpu_set_address(&query->gpu, sampler->bus_id);
	vec_for_each (sampled, &sampler->awake)
		add_proxy(query, *sampled);
	surroundings->has_new_links = false;
	surroundings->due_ns = now_ns() + PERIOD_NS;
	if (query->wants_settings || query->adapter_count)
		surroundings->task = task_start(run_query, free_query, query);
	if (!surroundings->task)
		free(query);
}

static void finish_query(struct sampler *sampler)
{
	struct surroundings *surroundings = &sampler->surroundings;
	struct surroundings_query *query = surroundings->query;

	if (query->survey.settings) {
		surroundings->settings = query->survey.settings;
		query->survey.settings = NULL;
		settings_put(surroundings->settings, SETTING_NETWORK, surroundings->network);
		settings_seal(surroundings->settings);
	}
	vec_for_each (sampled, &sampler->proxies) {
		vec_for_each (link, &(*sampled)->links) {
			const struct queried_adapter *adapter =
				adapter_of(query, &(*link)->account->row);

			if (adapter)
				link_note_health(*link, &adapter->health);
		}
	}
	task_release(surroundings->task);
	surroundings->task = NULL;
}

void surroundings_step(struct sampler *sampler)
{
	struct surroundings *surroundings = &sampler->surroundings;

	if (surroundings->task && task_wait(surroundings->task, 0))
		finish_query(sampler);
	if (!surroundings->task && surroundings->network && sampler->tracee->process &&
	    !sampler->tracee->tracer->options.unhurried &&
	    (surroundings->has_new_links || now_ns() >= surroundings->due_ns))
		start_query(sampler);
}

bool surroundings_are_awaited(const struct surroundings *surroundings)
{
	return surroundings->task && !surroundings->settings && !task_wait(surroundings->task, 0);
}

void surroundings_free(struct surroundings *surroundings)
{
	task_release(surroundings->task);
	settings_release(surroundings->settings);
	free(surroundings->network);
}
