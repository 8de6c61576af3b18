#include "diagnose/format.h"

const char *const motion_names[MOTION_COUNT] = { "idle", "stuck", "new", "moved" };
const char *const run_state_names[RUN_STATE_COUNT] = {
	"running", "stopped", "traced", "frozen", "disk-wait", "exited",
};
const char *const phase_names[PHASE_COUNT] = { "ready", "initializing", "closing", "aborted" };
