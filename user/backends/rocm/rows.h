/* The rows of rocprofiler-sdk. */
#pragma once
#include "model/row_type.h"

/* A thread that calls its counter API. */
extern const struct row_type rocm_thread_rows;
/* One thread's calls of one function of that API, and those that failed with one status. */
extern const struct row_type rocm_call_rows, rocm_failure_rows;
/* A whole process's values of one hardware counter on one agent, by the way that they came. */
extern const struct row_type rocm_value_rows;
/* One derived counter on one agent of a process. */
extern const struct row_type rocm_derived_rows;

enum { ROCM_TAG_FUNCTION, ROCM_TAG_STATUS };
enum { ROCM_TAG_COUNTER, ROCM_TAG_AGENT, ROCM_TAG_ARCHITECTURE, ROCM_TAG_SOURCE };

/* After "rocprofiler_". */
const char *rocm_function_name(unsigned function);
/*
 * After "ROCPROFILER_STATUS_" and "ERROR_", as ROCm 7 spells it. A newer one is "STATUS_42", which
 * lasts until the thread's next call.
 */
const char *rocm_status_name(unsigned status);
/* What to do about a call that has failed so. */
const char *rocm_status_remedy(unsigned status);

/* Adds a row for each derived counter and each agent of a process. */
void rocm_derive(struct reading *reading);
