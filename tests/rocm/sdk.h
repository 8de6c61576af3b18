/*
 * The part of rocprofiler-sdk's binary interface that the stand-in has. ABI is 62, 63, 64 or 70,
 * for ROCm 6.2 to 7.x, and EARLY marks the builds of 6.3 whose sample call had no array yet.
 * Exported names, argument order, offsets and numbers are the real ones.
 * Ids are structs of one uint64_t there, which are passed just as these integers are.
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifndef ABI
#define ABI 70
#endif

#ifndef EARLY
#define EARLY 0
#endif
#define SAMPLE_HAS_ARRAY (ABI > 62 && !EARLY)
#define HAS_LOAD (ABI >= 64 || EARLY)

/* The sources use the names of 7.x. */
#if ABI < 70
#define rocprofiler_create_counter_config rocprofiler_create_profile_config
#define rocprofiler_destroy_counter_config rocprofiler_destroy_profile_config
#endif
#if ABI == 63 || ABI == 64
#define rocprofiler_configure_buffer_dispatch_counting_service \
	rocprofiler_configure_buffered_dispatch_counting_service
#elif ABI == 62
#define rocprofiler_configure_buffer_dispatch_counting_service \
	rocprofiler_configure_buffered_dispatch_profile_counting_service
#define rocprofiler_configure_callback_dispatch_counting_service \
	rocprofiler_configure_callback_dispatch_profile_counting_service
#define rocprofiler_configure_device_counting_service \
	rocprofiler_configure_agent_profile_counting_service
#define rocprofiler_sample_device_counting_service rocprofiler_sample_agent_profile_counting_service
#endif

/* 6.3 put a status in at 13, which moved all later ones. */
#define SHIFTED(number) ((number) - (ABI == 62))
#define STATUSES(X)                                \
	X(SUCCESS, 0)                              \
	X(ERROR, 1)                                \
	X(CONTEXT_NOT_FOUND, 2)                    \
	X(BUFFER_NOT_FOUND, 3)                     \
	X(AGENT_NOT_FOUND, 7)                      \
	X(COUNTER_NOT_FOUND, 8)                    \
	X(CONTEXT_INVALID, 10)                     \
	X(CONTEXT_NOT_STARTED, 11)                 \
	X(INCOMPATIBLE_ABI, SHIFTED(18))           \
	X(INVALID_ARGUMENT, SHIFTED(19))           \
	X(METRIC_NOT_VALID_FOR_AGENT, SHIFTED(20)) \
	X(HSA_NOT_LOADED, SHIFTED(22))             \
	X(OUT_OF_RESOURCES, SHIFTED(29))           \
	X(PROFILE_NOT_FOUND, SHIFTED(30))          \
	X(AGENT_DISPATCH_CONFLICT, SHIFTED(31))

#define DECLARE_STATUS(name, number) STATUS_##name = (number),
enum status { STATUSES(DECLARE_STATUS) };

enum { FLAG_ASYNC = 1, FLAG_APPEND_DEFINITION = 2 };
enum { CATEGORY_COUNTERS = 3, KIND_DISPATCH_HEADER = 1, KIND_VALUE = 2 };
enum { INFO_VERSION_0 = 1, INFO_VERSION_1 = 2, AGENT_VERSION_0 = 1, AGENT_TYPE_GPU = 2 };
enum { POLICY_LOSSLESS = 2 };

struct record {
	uint64_t id;
	double counter_value;
	uint64_t dispatch_id, user_data;
#if ABI > 62
	uint64_t agent_id;
#endif
};

struct record_header {
	uint32_t category, kind;
	void *payload;
};

struct dispatch_info {
	uint64_t size, agent_id, queue_id, kernel_id, dispatch_id;
	uint32_t private_segment_size, group_segment_size, workgroup_size[3], grid_size[3];
	uint8_t reserved_padding[56];
};

struct dispatch_data {
	uint64_t size, correlation_id[2];
#if ABI > 62
	uint64_t start_timestamp, end_timestamp;
#endif
	struct dispatch_info dispatch_info;
};

struct dispatch_header {
	uint64_t size, num_records, correlation_id[2];
#if ABI > 62
	uint64_t start_timestamp, end_timestamp;
#endif
	struct dispatch_info dispatch_info;
};

struct counter_info {
	uint64_t id;
	const char *name, *description, *block, *expression;
	uint8_t is_constant : 1, is_derived : 1;
};

/* As in 7.0. Later releases put a size in front. */
struct counter_info_v1 {
	struct counter_info v0;
	uint64_t dimensions_count;
	const void *dimensions;
	uint64_t instance_ids_count;
	const uint64_t *instance_ids;
};

/* As far as node_id; each release has more after it. */
struct agent {
	uint64_t size, id;
	uint32_t type, cpu_cores_count, simd_count, unused_1[9];
	uint32_t wave_front_size, num_xcc, cu_count, unused_2[4];
	uint32_t simd_per_cu, max_slots_scratch_cu, gfx_target_version, unused_3[36];
	const char *name, *vendor_name, *product_name, *model_name;
	uint32_t node_id;
};

typedef enum status agents_callback(int version, const void **agents, size_t count, void *data);
typedef enum status counters_callback(uint64_t agent, uint64_t *counters, size_t count, void *data);
typedef void dispatch_callback(struct dispatch_data dispatch, uint64_t *config, uint64_t *user_data,
			       void *data);
typedef void record_callback(struct dispatch_data dispatch, struct record *records, size_t count,
			     uint64_t user_data, void *data);
typedef enum status set_config_callback(uint64_t context, uint64_t config);
typedef void device_callback(uint64_t context, uint64_t agent, set_config_callback *set_config,
			     void *data);
typedef void buffer_callback(uint64_t context, uint64_t buffer, struct record_header **headers,
			     size_t count, void *data, uint64_t dropped);

#pragma GCC visibility push(default)
enum status rocprofiler_query_available_agents(int version, agents_callback *callback,
					       size_t agent_size, void *data);
enum status rocprofiler_iterate_agent_supported_counters(uint64_t agent,
							 counters_callback *callback, void *data);
enum status rocprofiler_query_counter_info(uint64_t counter, int version, void *info);
enum status rocprofiler_query_record_counter_id(uint64_t instance, uint64_t *counter);
enum status rocprofiler_query_record_dimension_position(uint64_t instance, uint64_t dimension,
							size_t *position);
enum status rocprofiler_create_counter_config(uint64_t agent, uint64_t *counters, size_t count,
					      uint64_t *config);
enum status rocprofiler_destroy_counter_config(uint64_t config);
enum status rocprofiler_create_context(uint64_t *context);
enum status rocprofiler_start_context(uint64_t context);
enum status rocprofiler_stop_context(uint64_t context);
enum status rocprofiler_create_buffer(uint64_t context, size_t size, size_t watermark, int policy,
				      buffer_callback *callback, void *data, uint64_t *buffer);
enum status rocprofiler_flush_buffer(uint64_t buffer);
enum status rocprofiler_destroy_buffer(uint64_t buffer);
enum status rocprofiler_configure_callback_dispatch_counting_service(uint64_t context,
								     dispatch_callback *on_dispatch,
								     void *dispatch_data,
								     record_callback *on_records,
								     void *records_data);
enum status rocprofiler_configure_buffer_dispatch_counting_service(uint64_t context,
								   uint64_t buffer,
								   dispatch_callback *on_dispatch,
								   void *data);
enum status rocprofiler_configure_device_counting_service(uint64_t context, uint64_t buffer,
							  uint64_t agent, device_callback *callback,
							  void *data);
#if !SAMPLE_HAS_ARRAY
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags);
#else
enum status rocprofiler_sample_device_counting_service(uint64_t context, uint64_t user_data,
						       int flags, struct record *records,
						       size_t *count);
#endif
#if HAS_LOAD
enum status rocprofiler_load_counter_definition(const char *yaml, size_t size, int flags);
#endif
#if ABI >= 70
enum status rocprofiler_create_counter(const char *name, size_t name_length, const char *expression,
				       size_t expression_length, const char *description,
				       size_t description_length, uint64_t agent,
				       uint64_t *counter);
#endif

/* What follows is no part of the real library: it plays the GPU and its runtime. */
struct plant {
	uint64_t spin_ns;
	enum status status;
	bool no_records;
	bool drops;	 /* its buffer reports a dropped record from then on */
	bool sized_info; /* version 1 of a counter's info has the later layout */
};

/* Sets how this thread's calls go from now on. */
void stand_in_plant(struct plant plant);
/* Runs a kernel. Callback records have been delivered when it returns. */
void stand_in_dispatch(uint64_t agent);
/* Flushes every buffer, and fails to flush one that does not exist, without a public call. */
void stand_in_flush_all(void);
#pragma GCC visibility pop

/*
 * Agent 0 is a gfx942 and agent 1 a gfx90a. As in ROCm, a name has another id on each. The counters
 * are those of tests/fixtures/definitions/shipped.
 */
enum { AGENTS = 2, COUNTERS = 4, MAX_RECORDS = 11 };
#define AGENT_ID(index) (UINT64_C(0x5a01) + (index))
#define COUNTER_ID(agent_index, index) (UINT64_C(40) + 660 * (agent_index) + (index))
#define COUNTER_NAMES                                         \
	{                                                     \
		"SQ_WAVES", "GRBM_COUNT", "TCC_HIT", "CU_NUM" \
	}
