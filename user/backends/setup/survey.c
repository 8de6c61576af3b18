#include "backends/setup/survey.h"
#include "backends/setup/environment.h"
#include "base/task.h"
#include "proc/machine.h"
#include "proc/ports.h"
#include "proc/status.h"
#include <errno.h>
#include <netinet/tcp.h>
#include <stdatomic.h>

enum { MAX_PORT_READERS = 256 };

#define PORT_NS (500 * NS_PER_MS)

/* The first is the one that is kept. A process that has ended has no problem. */
static void set_problem(struct setup_survey *survey, pid_t pid, int error, const char *code,
			const char *what)
{
	if (error && error != -ESRCH && !survey->problem.text)
		survey->problem =
			note_new(pid, code, "%s could not be read: %s", what, strerror(-error));
}

/* ---- The network ---- */

/* Those that a wedged adapter has blocked stay for good, and `serve` would pile them up. */
static atomic_int port_readers;

static void find_active_port(void *data)
{
	struct phrase *name = data;
	port_list ports = { 0 };

	ports_list(&ports);
	vec_for_each (port, &ports) {
		if (!*name->text && !port_read_state(port) && port->logical == LOGICAL_ACTIVE)
			*name = port_phrase(port);
	}
	vec_free(&ports);
	port_readers--;
}

static char *active_port(void)
{
	struct phrase *name = xcalloc(1, sizeof(*name));
	struct task *task =
		port_readers++ < MAX_PORT_READERS ? task_start(find_active_port, free, name) : NULL;

	if (!task) {
		port_readers--;
		free(name);
		return NULL;
	}

	char *found =
		task_wait(task, now_ns() + PORT_NS) && *name->text ? xstrdup(name->text) : NULL;
	task_release(task);
	return found;
}

void survey_network(pid_t pid, struct setup_survey *survey)
{
	struct process_stat stat;

	set_problem(survey, pid, interfaces_read(pid, &survey->interfaces), "interfaces-unread",
		    "the interfaces of its network namespace");
	survey->rdma_port = active_port();
	survey->parent = process_stat(pid, &stat) ? 0 : stat.parent;
	survey->cpus = allowed_cpus(pid);
	survey->parent_cpus = allowed_cpus(survey->parent);
}

void survey_descriptors(pid_t pid, struct setup_survey *survey)
{
	int error = descriptors_survey(pid, &survey->descriptors);

	set_problem(survey, pid,
		    error
			    ?: survey->descriptors.is_partial ? -E2BIG
							      : 0,
		    "sockets-unread", "all its sockets");
}

/* ---- Settings ---- */

/* SETTING_COUNT for a file that is none of these. */
static enum setting library_setting(const char *name)
{
	static const struct {
		const char *prefix;
		enum setting setting;
	} libraries[] = {
		{ "libnccl-net", SETTING_NET_PLUGIN },
		{ "librccl-net", SETTING_NET_PLUGIN },
		{ "libnccl-tuner", SETTING_TUNER_PLUGIN },
		{ "libnccl-ofi-tuner", SETTING_TUNER_PLUGIN },
		{ "librccl-tuner", SETTING_TUNER_PLUGIN },
		{ "libamdhip64.so", SETTING_CUDA_RUNTIME },
		{ "libhsa-runtime64.so", SETTING_CUDA_DRIVER },
		{ "libcudart.so", SETTING_CUDA_RUNTIME },
		{ "libcudart-", SETTING_CUDA_RUNTIME },
		{ "libcuda.so", SETTING_CUDA_DRIVER },
		{ "libibverbs.so", SETTING_VERBS },
		{ "libfabric.so", SETTING_FABRIC },
	};

	for (size_t i = 0; i < ARRAY_LEN(libraries); i++) {
		if (!strncmp(name, libraries[i].prefix, strlen(libraries[i].prefix)))
			return libraries[i].setting;
	}
	return SETTING_COUNT;
}

/*
 * A library is known by its file's name, such as libcuda.so.580.65.06. A wheel's or a plugin's has
 * at most a major version there, so its size stands in for the rest.
 */
static void put_library(pid_t pid, const struct mapping *mapping, struct settings *settings)
{
	const char *path_end = basename(mapping->path);
	struct phrase name = phrase("%.*s", (int)strcspn(path_end, " "), path_end);
	enum setting setting = library_setting(name.text);
	const char *version = strstr(name.text, ".so.");
	struct stat file;

	if (setting == SETTING_COUNT)
		return;
	if (!version || !strchr(version + strlen(".so."), '.')) {
		if (mapped_file_stat(pid, mapping->start, mapping->end, &file))
			return;
		name = phrase("%s of %s bytes", name.text, text_grouped(file.st_size, 0).text);
	}
	/* Of several copies, the choice must not depend on where each was mapped. */
	if (!settings->values[setting] || strcmp(name.text, settings->values[setting]) < 0)
		settings_put(settings, setting, name.text);
}

void survey_settings(pid_t pid, struct setup_survey *survey)
{
	struct settings *settings = survey->settings = settings_new();
	struct environment_files files = { 0 };
	struct mapping mapping;
	struct maps maps;
	int error = maps_open(&maps, pid);

	while (maps_next(&maps, &mapping)) {
		if (!mapping_is_code(&mapping))
			continue;
		environment_files_add(&files, &mapping);
		put_library(pid, &mapping, settings);
	}
	maps_close(&maps);
	set_problem(survey, pid, error ?: environment_read_live(pid, &files, settings),
		    "environment-unread", "its environment");
	machine_read_settings(settings);
}

/* ---- The result ---- */

/*
 * Until its bootstrap is over, NCCL has no proxy to keep its address. But it has two listeners or
 * more there, where other libraries seldom have two on one address.
 */
static const char *likeliest_listener(const tcp_socket_list *sockets)
{
	struct hashmap counts = { 0 };
	const char *best = "";
	uintptr_t most = 1;

	vec_for_each (socket, sockets) {
		if (socket->state != TCP_LISTEN || !strcmp(socket->ip, "0.0.0.0") ||
		    !strcmp(socket->ip, "::"))
			continue;

		uintptr_t count = ++*(uintptr_t *)hashmap_slot(&counts, TEXT_KEY(socket->ip));
		if (count > most) {
			most = count;
			best = socket->ip;
		}
	}
	hashmap_free(&counts, NULL);
	return best;
}

static void describe_sockets(const struct setup_survey *survey, struct process_setup *setup)
{
	/* One lost packet is no stall. A first request to connect is repeated after a second. */
	enum { DATA_RETRANSMITS = 3 };

	vec_for_each (socket, &survey->descriptors.sockets) {
		bool is_open = socket->state == TCP_ESTABLISHED;

		if (socket->state == TCP_LISTEN && !strcmp(socket->ip, setup->interface.ip))
			*vec_push(&setup->listening) = socket->port;
		if (setup->stalled.len == MAX_STALLED_SOCKETS ||
		    (is_open ? socket->retransmits < DATA_RETRANSMITS
			     : socket->state != TCP_SYN_SENT))
			continue;

		struct stalled_socket *stalled = vec_push(&setup->stalled);
		stalled->from = interface_with_ip(&survey->interfaces, socket->ip);
		memcpy(stalled->to_ip, socket->to_ip, sizeof(stalled->to_ip));
		stalled->to_port = socket->to_port;
		stalled->is_open = is_open;
	}
	if (setup->listening.len > MAX_LISTENERS)
		vec_free(&setup->listening);
}

void survey_describe(struct setup_survey *survey, bool is_connecting, struct process_setup *setup)
{
	const char *ip = *setup->interface.ip || !is_connecting
				 ? setup->interface.ip
				 : likeliest_listener(&survey->descriptors.sockets);

	setup->interface = interface_with_ip(&survey->interfaces, ip);
	if (survey->rdma_port && !strcmp(setup->network ?: "", SOCKET_NETWORK))
		setup->rdma_port = xstrdup(survey->rdma_port);
	setup->parent = survey->parent;
	setup->cpus = survey->cpus;
	setup->parent_cpus = survey->parent_cpus;
	setup->descriptors = survey->descriptors.count;
	setup->descriptor_limit = survey->descriptors.limit;
	setup->problem = note_copy(&survey->problem);
	if (is_connecting)
		describe_sockets(survey, setup);

	struct settings *settings = setup->settings = survey->settings ?: settings_new();
	survey->settings = NULL;
	if (setup->network)
		settings_put(settings, SETTING_NETWORK, setup->network);
	if (setup->interface.mtu)
		settings_put(settings, SETTING_MTU, text_label("%d", setup->interface.mtu).text);
	settings_seal(settings);
}

void survey_free(struct setup_survey *survey)
{
	settings_release(survey->settings);
	vec_free(&survey->interfaces);
	vec_free(&survey->descriptors.sockets);
	free(survey->rdma_port);
	note_free(&survey->problem);
}
