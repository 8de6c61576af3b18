#include "model/setup.h"

struct phrase network_phrase(const char *transport, const char *interface)
{
	if (!interface)
		return phrase("%s, on an interface that is not known", transport ?: "not known");
	/* Only sockets carry data over the interface. The others use it to find their peers. */
	if (transport && !strcmp(transport, SOCKET_NETWORK))
		return phrase("%s (TCP) on %s", transport, interface);
	return phrase("%s, with bootstrap on %s", transport ?: "not known yet", interface);
}

void process_setup_free(struct process_setup *setup)
{
	settings_release(setup->settings);
	note_free(&setup->problem);
	free(setup->network);
	free(setup->rdma_port);
	vec_free(&setup->stalled);
	vec_free(&setup->listening);
}
