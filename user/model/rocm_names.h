/* The names of rocprofiler-sdk's functions and statuses, as ROCm 7 spells them. */
#pragma once
#include "base/text.h"

/* After "rocprofiler_". */
const char *rocm_function_name(unsigned function);
/* After "ROCPROFILER_STATUS_" and "ERROR_"; one that is newer than these is "STATUS_42". */
struct label rocm_status_name(unsigned status);
