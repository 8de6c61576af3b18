#include "model/setup.h"

void process_setup_free(struct process_setup *setup)
{
	settings_release(setup->settings);
	note_free(&setup->problem);
	free(setup->network);
	free(setup->rdma_port);
	vec_free(&setup->stalled);
	vec_free(&setup->listening);
}
