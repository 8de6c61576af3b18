/* What NCCL's memory tells of how its process is set up. */
#include "backends/nccl/known.h"
#include "backends/nccl/plan.h"
#include "backends/setup/survey.h"
#include "model/known_issues.h"
#include <stdio.h>

enum { NETWORK_NAME_SIZE = 32 };

/* An ncclNet_t of any version starts with a pointer to its name. */
char *network_name(struct collector *collector, const struct nccl_proxy *proxy)
{
	struct memory *memory = &collector->memory;
	uint64_t network = memory_field(memory, proxy->address, FIELD_PROXY_NETWORK), address;
	char name[NETWORK_NAME_SIZE] = "";

	if (!network || !memory_read(memory, network, &address, sizeof(address)) ||
	    !memory_read(memory, address, name, sizeof(name) - 1) || !*name)
		return NULL;
	return text_clean(name);
}

/* Both are set with a process's first communicator, and outlast its last. */
static bool has_traces_of_comms(struct collector *collector)
{
	static const enum nccl_global traces[] = { GLOBAL_COMMS, GLOBAL_LAST_PROXY };

	for (size_t i = 0; i < ARRAY_LEN(traces); i++) {
		uint64_t address = collector->image->globals[traces[i]], value = 0;

		if (address)
			memory_read(&collector->memory, collector->bias + address, &value,
				    sizeof(value));
		if (value)
			return true;
	}
	return false;
}

void collector_read_setup(struct collector *collector, struct process_setup *setup)
{
	const struct nccl_proxy *first = NULL;

	vec_for_each (proxy, &collector->state.proxies) {
		if (!first || (*proxy)->order < first->order)
			first = *proxy;
	}
	if (first && !setup->network) {
		setup->network = network_name(collector, first);
		snprintf(setup->interface.ip, sizeof(setup->interface.ip), "%.*s", IP_TEXT_SIZE - 1,
			 collector_peer_ip(collector, first, first->rank).text);
	}
	setup->has_had_comms = setup->has_had_comms || collector->state.comms.len ||
			       has_traces_of_comms(collector);
	setup->is_rccl = is_rccl(collector->image);
	setup->inherited_comm = collector->inherited.hash;
	setup->inherited_rank = collector->inherited_rank;
}

void collector_read_network(struct collector *collector, struct process_setup *setup)
{
	struct setup_survey survey = { 0 };

	collector_read_setup(collector, setup);
	if (!setup->network)
		return;
	survey_network(collector->memory.pid, &survey);
	survey_describe(&survey, false, setup);
	survey_free(&survey);
}

void collector_warn(const struct collector *collector, const struct process_setup *setup,
		    note_list *notes)
{
	struct issue_context context = { collector->image->version, .setup = setup };
	pid_t pid = collector->memory.pid;
	bool uses_network = false;

	vec_for_each (comm, &collector->state.comms) {
		uses_network |= (*comm)->state.nodes > 1;
		context.ranks = MAX(context.ranks, (*comm)->state.key.size);
	}
	notes_append(notes, note_copy(&setup->problem));
	if (uses_network)
		notes_append(notes, fallback_note(pid, setup));
	for (size_t i = 0; i < KNOWN_ISSUE_COUNT; i++)
		notes_append(notes, issue_note(pid, &known_issues[i], &context));
}
