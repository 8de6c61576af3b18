/* What a command tells the backend of rocprofiler-sdk, before the tracer starts. */
#pragma once

struct definitions;

struct rocm_settings {
	const struct definitions *definitions; /* whose derived counters are shown, or NULL */
	const struct definitions *base; /* what a process's own are checked against, or NULL */
};

extern struct rocm_settings rocm_settings;
