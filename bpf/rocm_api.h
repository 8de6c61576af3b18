/* rocprofiler-sdk's counter API: the functions that are probed, and what their probes send out. */
#pragma once
#ifndef __bpf__
#include <linux/types.h>
#endif

/*
 * Each group goes in and out by itself. The governor has the first. The others are called once or
 * rarely, and what they say is needed for the whole run, so they stay in unless they prove hot.
 */
enum rocm_group { GROUP_SAMPLES, GROUP_SETUP, GROUP_CONTEXTS, GROUP_NAMES, GROUP_COUNT };

/* X(id, its name in 7.x after "rocprofiler_", group, whether a failure means lost counters). */
#define ROCM_FUNCTIONS(X)                                                             \
	X(SAMPLE, "sample_device_counting_service", SAMPLES, 1)                       \
	X(FLUSH_BUFFER, "flush_buffer", SAMPLES, 0)                                   \
	X(LOAD_DEFINITION, "load_counter_definition", SETUP, 1)                       \
	X(CREATE_COUNTER, "create_counter", SETUP, 1)                                 \
	X(CREATE_CONFIG, "create_counter_config", SETUP, 1)                           \
	X(DESTROY_CONFIG, "destroy_counter_config", SETUP, 0)                         \
	X(CREATE_CONTEXT, "create_context", SETUP, 1)                                 \
	X(CREATE_BUFFER, "create_buffer", SETUP, 1)                                   \
	X(DESTROY_BUFFER, "destroy_buffer", SETUP, 0)                                 \
	X(CALLBACK_SERVICE, "configure_callback_dispatch_counting_service", SETUP, 1) \
	X(BUFFER_SERVICE, "configure_buffer_dispatch_counting_service", SETUP, 1)     \
	X(DEVICE_SERVICE, "configure_device_counting_service", SETUP, 1)              \
	X(START_CONTEXT, "start_context", CONTEXTS, 1)                                \
	X(STOP_CONTEXT, "stop_context", CONTEXTS, 0)                                  \
	X(QUERY_AGENTS, "query_available_agents", NAMES, 0)                           \
	X(ITERATE_COUNTERS, "iterate_agent_supported_counters", NAMES, 0)             \
	X(QUERY_COUNTER, "query_counter_info", NAMES, 0)

enum rocm_function {
#define X(id, ...) ROCM_##id,
	ROCM_FUNCTIONS(X)
#undef X
		ROCM_FUNCTION_COUNT
};

/* The detail of a SITE_API is a function and these. One instruction may be an entry and an exit. */
enum {
	API_FUNCTION = 0xff,
	API_ENTRY = 1 << 8,
	API_RETURN = 1 << 9,
	API_TAIL_CALL = 1 << 10,  /* one that cannot be followed, so that the result is not known */
	API_CALLS_BACK = 1 << 11, /* an indirect call, which may be that of the caller's callback */
	/* The exit is in a function that a tail call leads to, and which has other callers too. */
	API_SHARED = 1 << 12,
};

/* An image's version_code. Releases in between have the ABI of one of these. */
enum rocm_abi {
	ABI_6_2 = 60200, /* records name no agent, and statuses from 13 on are one lower */
	ABI_6_3 = 60300, /* early builds: a sample goes only to a buffer */
	ABI_6_4 = 60400,
	ABI_7 = 70000,
};

/* Statuses are kept in the numbering of 6.4 and later. */
enum { ROCM_SUCCESS, ROCM_FIRST_SHIFTED = 13, ROCM_OTHER_STATUS = 254, ROCM_NO_STATUS };

/* Of 6.4 and later; in 6.2 it ends before the agent. */
struct rocm_record {
	__u64 instance; /* the counter's id is its top 16 bits */
	__u64 value;	/* the bits of a double */
	__u64 dispatch; /* 0 in a device sample */
	__u64 user_data, agent;
};

/* The start of rocprofiler_kernel_dispatch_info_t. */
struct rocm_dispatch {
	__u64 size, agent, queue, kernel, id;
};

/* The start of rocprofiler_agent_v0_t. */
struct rocm_agent {
	__u64 size, id;
	__u32 type, properties[20], gfx_target_version;
};

enum rocm_event_type {
	ROCM_EVENT_RETURN,
	/* Chunks. The first three hold records, and are also the details of a SITE_RECORDS. */
	ROCM_EVENT_SAMPLE,   /* the subject is a context, the extra the call's user data */
	ROCM_EVENT_DISPATCH, /* the subject is an agent, or 0 */
	ROCM_EVENT_BUFFER,   /* the subject is a buffer, the extra what it has dropped */
	ROCM_EVENT_TEXT,     /* counter definitions; the extra is the call's flags */
	ROCM_EVENT_AGENT,
};

struct rocm_event {
	__u32 type, tracee;
};

enum { ROCM_ARGUMENTS = 8, ROCM_NAME_SIZE = 64 };

/* A call has ended. */
struct rocm_return {
	struct rocm_event event;
	__u16 function, status;
	__u16 has_arguments; /* as its entry was seen */
	__u16 has_array;     /* it is a sample that gave its caller the records */
	__u64 arguments[ROCM_ARGUMENTS];
	__u64 output; /* the id that it made or described; a sample's number of records */
	char name[ROCM_NAME_SIZE]; /* of that counter */
};

enum { CHUNK_RECORDS = 16, CHUNK_BYTES = CHUNK_RECORDS * sizeof(struct rocm_record) };
/* One call or callback is copied up to this many chunks. */
enum { CHUNK_FAN = 32, MAX_CHUNKS = CHUNK_FAN * CHUNK_FAN };
/* The kinds of a buffer's records in the category of counters. */
enum { BUFFERED_COUNTERS = 3, BUFFERED_DISPATCH = 1, BUFFERED_VALUE = 2 };

/* A piece of an array in the process: items `first` to `first + count` of `total`. */
struct rocm_chunk {
	struct rocm_event event;
	__u64 subject, extra;
	__u64 total;
	__u32 first, count;
	__u8 kinds[CHUNK_RECORDS]; /* of a buffer's items: those of above, or 0 for any other */
	union {
		char bytes[CHUNK_BYTES]; /* text, or records of the ABI's own size */
		union {
			struct rocm_record record;
			struct rocm_dispatch dispatch;
		} items[CHUNK_RECORDS];
		struct rocm_agent agent;
	};
};

/* Part of a tracee's control. */
struct rocm_control {
	__u32 lead; /* the tracee whose window and clock the threads' states belong to */
	__u32 abi;
	/* Written by the programs. */

	__u64 lost_calls, lost_records;
};

#ifndef __bpf__
static inline enum rocm_group rocm_group_of(enum rocm_function function)
{
	static const enum rocm_group groups[ROCM_FUNCTION_COUNT] = {
#define X(id, name, group, ...) GROUP_##group,
		ROCM_FUNCTIONS(X)
#undef X
	};

	return groups[function];
}
#endif

static inline int rocm_is_service(__u32 function)
{
	return function >= ROCM_CALLBACK_SERVICE && function <= ROCM_DEVICE_SERVICE;
}

static inline __u32 rocm_record_size(__u32 abi)
{
	return abi == ABI_6_2 ? __builtin_offsetof(struct rocm_record, agent)
			      : sizeof(struct rocm_record);
}
