#include "model/cpu_state.h"

const char *const cpu_place_names[CPU_PLACE_COUNT] = { "unknown", "cuda", "nccl", "elsewhere" };
