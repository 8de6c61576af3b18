/*
 * Plays a profiler on the stand-in rocprofiler-sdk: build/tests/rocm/ABI/profiler.
 *
 * It prints one JSON line before its first call into the library. Then it runs a command for each
 * line of standard input, prints one JSON line after each, and exits at the end of the input. So a
 * test decides at which point a tracer attaches, and needs no sleeps.
 *
 *   load [FILE]        load_counter_definition of FILE, or else of $ROCPROF_EXTRA_COUNTERS_CONTENTS
 *                      (from 6.4; it fails after `info` or `config`, as the real one does)
 *   info [1|sized]     query the agents, and every counter's name (in 7.x, with version 1 as it
 *                      was in 7.0, or as it became)
 *   create-counter     create_counter of MY_RATE (7.x)
 *   config             a configuration of all four counters for each agent
 *   bad-config         one that fails with METRIC_NOT_VALID_FOR_AGENT
 *   bad-services       a failure of each service, of a start, a stop and a flush, all past the
 *                      checks of the public function
 *   device [buffered]  start a device service for each agent. It has a buffer if asked, or if the
 *                      ABI needs one. Without `config` before it, samples are empty
 *   callback           start the dispatch service, with counter_record_callback()
 *   buffered           start the dispatch service, with counter_buffer_callback()
 *   sample N [HOW]     N samples on each agent. HOW is async (to the buffer only), failing
 *                      (HSA_NOT_LOADED), empty, dropping, or short (OUT_OF_RESOURCES)
 *   duty N IN OUT      N samples that take IN microseconds, each with OUT microseconds after it
 *   dispatch N         N kernels on each agent
 *   flush              flush every buffer; a buffer also empties itself at 4 KiB
 *   inner-flush        have the library flush them by itself
 *   stop               flush, stop the contexts, destroy buffers and configurations
 *   threads T COMMAND  sample, duty, dispatch or flush on T threads at once; the threads stay
 *   reset              forget the truth so far, such as all before a late attach
 *
 * Each line is the whole truth since the start or `reset`:
 *
 *   {"pid":9,"empty_samples":0,
 *    "threads":{"9":{"inside_ns":5,"outside_ns":7,"calls":{"rocprofiler_flush_buffer":{"SUCCESS":2}}}},
 *    "values":{"sample":{"23041":{"SQ_WAVES":{"id":40,"count":4,"sum":4060.0,"min":1000.0,"max":1030.0}}}}}
 *
 * "threads" is by thread id, with calls by exported name and status. inside_ns is the time in those
 * calls and outside_ns the planted time of `duty`. "values" is by path (sample, callback, buffer),
 * agent id and counter; one sample's records arrive by both sample and buffer if there is a buffer.
 * Each record is also passed to query_record_counter_id, which is left out of "calls".
 */
#include "sdk.h"
#include "spin.h"
#include <err.h>
#include <jansson.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { MAX_THREADS = 16, MAX_SERVICES = 32, MAX_TEXT = 8 << 20, WATERMARK = 4096 };

static pthread_mutex_t truth_lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *truth;

static uint64_t configs[AGENTS], device_contexts[AGENTS];
static struct {
	uint64_t context, buffer;
} services[MAX_SERVICES];
static size_t service_count;

static json_t *member(json_t *object, const char *key)
{
	if (!json_object_get(object, key))
		json_object_set_new(object, key, json_object());
	return json_object_get(object, key);
}

static json_t *numbered_member(json_t *object, uint64_t number)
{
	char key[24];

	snprintf(key, sizeof(key), "%llu", (unsigned long long)number);
	return member(object, key);
}

static void add(json_t *object, const char *key, json_int_t amount)
{
	json_object_set_new(
		object, key,
		json_integer(json_integer_value(json_object_get(object, key)) + amount));
}

static json_t *own_truth(void)
{
	return numbered_member(member(truth, "threads"), gettid());
}

#define NAME_STATUS(name, number) [STATUS_##name] = #name,
static void note_call(const char *function, enum status status, uint64_t start)
{
	static const char *const names[] = { STATUSES(NAME_STATUS) };
	uint64_t duration = clock_ns() - start;

	pthread_mutex_lock(&truth_lock);
	add(own_truth(), "inside_ns", duration);
	add(member(member(own_truth(), "calls"), function), names[status], 1);
	pthread_mutex_unlock(&truth_lock);
}

/* Two steps, so that the name is that of this ABI. */
#define QUOTE(name) #name
#define CALL(function, ...)                                   \
	({                                                    \
		uint64_t start = clock_ns();                  \
		enum status returned = function(__VA_ARGS__); \
		note_call(QUOTE(function), returned, start);  \
		returned;                                     \
	})

static void note_record(const char *path, const struct record *record)
{
	static const char *const names[] = COUNTER_NAMES;
	double value = record->counter_value, sum = 0, min = value, max = value;
	uint64_t id;

	rocprofiler_query_record_counter_id(record->id, &id);
	pthread_mutex_lock(&truth_lock);

	unsigned agent = id >= COUNTER_ID(1, 0);
	json_t *counter =
		member(numbered_member(member(member(truth, "values"), path), AGENT_ID(agent)),
		       names[id - COUNTER_ID(agent, 0)]);
	json_unpack(counter, "{s?f,s?f,s?f}", "sum", &sum, "min", &min, "max", &max);
	json_object_update_new(counter,
			       json_pack("{sI,sf,sf,sf}", "id", (json_int_t)id, "sum", sum + value,
					 "min", MIN(min, value), "max", MAX(max, value)));
	add(counter, "count", 1);
	pthread_mutex_unlock(&truth_lock);
}

static void counter_record_callback(struct dispatch_data dispatch, struct record *records,
				    size_t count, uint64_t user_data, void *data)
{
	if (user_data != dispatch.dispatch_info.dispatch_id / AGENTS || data != services)
		errx(1, "the record callback got the wrong arguments");
	for (size_t i = 0; i < count; i++)
		note_record("callback", &records[i]);
}

static void counter_buffer_callback(uint64_t context, uint64_t buffer,
				    struct record_header **headers, size_t count, void *data,
				    uint64_t dropped)
{
	if (!context || !buffer || data != services || dropped > 1)
		errx(1, "the buffer callback got the wrong arguments");
	for (size_t i = 0; i < count; i++)
		if (headers[i]->category == CATEGORY_COUNTERS && headers[i]->kind == KIND_VALUE)
			note_record("buffer", headers[i]->payload);
}

static void choose_dispatch_config(struct dispatch_data dispatch, uint64_t *config,
				   uint64_t *user_data, void *data)
{
	*config = ((uint64_t *)data)[dispatch.dispatch_info.agent_id - AGENT_ID(0)];
	*user_data = dispatch.dispatch_info.dispatch_id / AGENTS; /* counts this agent's kernels */
}

static void choose_device_config(uint64_t context, uint64_t agent, set_config_callback *set_config,
				 void *data)
{
	set_config(context, ((uint64_t *)data)[agent - AGENT_ID(0)]);
}

static enum status copy_agents(int version, const void **agents, size_t count, void *ids)
{
	for (size_t i = 0; version == AGENT_VERSION_0 && i < count; i++)
		((uint64_t *)ids)[i] = ((const struct agent *)agents[i])->id;
	return STATUS_SUCCESS;
}

static enum status copy_counters(uint64_t agent, uint64_t *counters, size_t count, void *ids)
{
	(void)agent;
	memcpy(ids, counters, count * sizeof(*counters));
	return STATUS_SUCCESS;
}

#if HAS_LOAD
static void load(const char *path)
{
	static char contents[MAX_TEXT];
	const char *text = *path ? contents : getenv("ROCPROF_EXTRA_COUNTERS_CONTENTS");
	FILE *file = *path ? fopen(path, "r") : NULL;

	if (!text || (*path && !file))
		errx(1, "load: there is nothing to read in '%s'", path);

	size_t size = file ? fread(contents, 1, sizeof(contents), file) : strlen(text);
	if (file)
		fclose(file);
	CALL(rocprofiler_load_counter_definition, text, size, FLAG_APPEND_DEFINITION);
}
#endif

static void query_info(const char *arguments)
{
	uint64_t agents[AGENTS], ids[COUNTERS];
	struct counter_info_v1 info;

	stand_in_plant((struct plant){ .sized_info = !strcmp(arguments, "sized") });
	CALL(rocprofiler_query_available_agents, AGENT_VERSION_0, copy_agents, sizeof(struct agent),
	     agents);
	for (unsigned agent = 0; agent < AGENTS; agent++) {
		CALL(rocprofiler_iterate_agent_supported_counters, agents[agent], copy_counters,
		     ids);
		for (unsigned i = 0; i < COUNTERS; i++)
			CALL(rocprofiler_query_counter_info, ids[i],
			     *arguments ? INFO_VERSION_1 : INFO_VERSION_0, &info);
	}
}

#if ABI >= 70
static void create_counter(const char *arguments)
{
	static const char name[] = "MY_RATE",
			  text[] = "reduce(SQ_WAVES,sum)/reduce(GRBM_COUNT,max)";
	uint64_t id;

	CALL(rocprofiler_create_counter, name, strlen(name), text, strlen(text), arguments,
	     strlen(arguments), AGENT_ID(0), &id);
}
#endif

static void configure(const char *arguments)
{
	uint64_t ids[COUNTERS];

	(void)arguments;
	for (unsigned agent = 0; agent < AGENTS; agent++) {
		CALL(rocprofiler_iterate_agent_supported_counters, AGENT_ID(agent), copy_counters,
		     ids);
		configs[agent] = 0;
		CALL(rocprofiler_create_counter_config, AGENT_ID(agent), ids, COUNTERS,
		     &configs[agent]);
	}
}

static void configure_badly(const char *arguments)
{
	uint64_t foreign = COUNTER_ID(1, 0), config = 0;

	(void)arguments;
	CALL(rocprofiler_create_counter_config, AGENT_ID(0), &foreign, 1, &config);
}

static uint64_t create_service(bool buffered, uint64_t *buffer)
{
	uint64_t context = 0;

	if (service_count == MAX_SERVICES)
		errx(1, "too many services");
	CALL(rocprofiler_create_context, &context);
	*buffer = 0;
	if (buffered)
		CALL(rocprofiler_create_buffer, context, 4 * WATERMARK, WATERMARK, POLICY_LOSSLESS,
		     counter_buffer_callback, services, buffer);
	services[service_count].buffer = *buffer;
	return services[service_count++].context = context;
}

static void start_device(const char *arguments)
{
	for (unsigned agent = 0; agent < AGENTS; agent++) {
		uint64_t buffer, context = create_service(*arguments || !SAMPLE_HAS_ARRAY, &buffer);

		CALL(rocprofiler_configure_device_counting_service, context, buffer,
		     AGENT_ID(agent), choose_device_config, configs);
		CALL(rocprofiler_start_context, context);
		device_contexts[agent] = context;
	}
}

static void start_callback(const char *arguments)
{
	uint64_t buffer, context = create_service(false, &buffer);

	(void)arguments;
	CALL(rocprofiler_configure_callback_dispatch_counting_service, context,
	     choose_dispatch_config, configs, counter_record_callback, services);
	CALL(rocprofiler_start_context, context);
}

static void start_buffered(const char *arguments)
{
	uint64_t buffer, context = create_service(true, &buffer);

	(void)arguments;
	CALL(rocprofiler_configure_buffer_dispatch_counting_service, context, buffer,
	     choose_dispatch_config, configs);
	CALL(rocprofiler_start_context, context);
}

static void misuse_services(const char *arguments)
{
	uint64_t buffer, context = create_service(true, &buffer), none = 0;

	(void)arguments;
	CALL(rocprofiler_configure_device_counting_service, none, buffer, AGENT_ID(0),
	     choose_device_config, configs);
	CALL(rocprofiler_configure_device_counting_service, context, buffer, AGENT_ID(0),
	     choose_device_config, configs);
	CALL(rocprofiler_configure_callback_dispatch_counting_service, context,
	     choose_dispatch_config, configs, counter_record_callback, services);
	CALL(rocprofiler_configure_buffer_dispatch_counting_service, none, buffer,
	     choose_dispatch_config, configs);
	stand_in_plant((struct plant){ .status = STATUS_HSA_NOT_LOADED });
	CALL(rocprofiler_start_context, context);
	stand_in_plant((struct plant){ 0 });
	CALL(rocprofiler_stop_context, context);
	CALL(rocprofiler_flush_buffer, none);
}

static void take_sample(unsigned agent, uint64_t number, const char *how)
{
	int flags = strcmp(how, "async") ? 0 : FLAG_ASYNC;
	bool is_empty = !strcmp(how, "empty") || !configs[agent];

#if !SAMPLE_HAS_ARRAY
	if (CALL(rocprofiler_sample_device_counting_service, device_contexts[agent], number, flags))
		return;
#else
	struct record records[MAX_RECORDS];
	size_t count = strcmp(how, "short") ? MAX_RECORDS : 1;

	if (CALL(rocprofiler_sample_device_counting_service, device_contexts[agent], number, flags,
		 flags ? NULL : records, flags ? NULL : &count))
		return;
	for (size_t i = 0; !flags && i < count; i++)
		note_record("sample", &records[i]);
	is_empty = flags ? is_empty : !count;
#endif
	pthread_mutex_lock(&truth_lock);
	add(truth, "empty_samples", is_empty);
	pthread_mutex_unlock(&truth_lock);
}

static void sample(const char *arguments)
{
	char *how;
	uint64_t count = strtoull(arguments, &how, 10);

	how += strspn(how, " ");
	if (*how && strcmp(how, "async") != 0 && strcmp(how, "failing") != 0 &&
	    strcmp(how, "empty") != 0 && strcmp(how, "dropping") != 0 &&
	    (!SAMPLE_HAS_ARRAY || strcmp(how, "short") != 0))
		errx(1, "sample: '%s' is no way to sample in this ABI", how);
	stand_in_plant((struct plant){
		.status = strcmp(how, "failing") ? STATUS_SUCCESS : STATUS_HSA_NOT_LOADED,
		.no_records = !strcmp(how, "empty"),
		.drops = !strcmp(how, "dropping"),
	});
	for (uint64_t i = 0; i < count * AGENTS; i++)
		take_sample(i % AGENTS, i / AGENTS, how);
}

static void keep_duty_cycle(const char *arguments)
{
	char *next;
	uint64_t count = strtoull(arguments, &next, 10), inside_us = strtoull(next, &next, 10);
	uint64_t outside_us = strtoull(next, NULL, 10);

	stand_in_plant((struct plant){ .spin_ns = 1000 * inside_us });
	for (uint64_t i = 0; i < count; i++) {
		take_sample(0, i, "");

		uint64_t start = clock_ns();
		usleep(outside_us);
		pthread_mutex_lock(&truth_lock);
		add(own_truth(), "outside_ns", clock_ns() - start);
		pthread_mutex_unlock(&truth_lock);
	}
}

static void dispatch(const char *arguments)
{
	for (uint64_t i = 0, count = strtoull(arguments, NULL, 10); i < count * AGENTS; i++)
		stand_in_dispatch(AGENT_ID(i % AGENTS));
}

static void flush(const char *arguments)
{
	(void)arguments;
	for (size_t i = 0; i < service_count; i++)
		if (services[i].buffer)
			CALL(rocprofiler_flush_buffer, services[i].buffer);
}

static void flush_inside(const char *arguments)
{
	(void)arguments;
	stand_in_flush_all();
}

static void stop(const char *arguments)
{
	flush(arguments);
	while (service_count) {
		CALL(rocprofiler_stop_context, services[--service_count].context);
		if (services[service_count].buffer)
			CALL(rocprofiler_destroy_buffer, services[service_count].buffer);
	}
	for (unsigned agent = 0; agent < AGENTS; agent++) {
		if (configs[agent])
			CALL(rocprofiler_destroy_counter_config, configs[agent]);
		configs[agent] = 0;
	}
}

static void reset(const char *arguments)
{
	(void)arguments;
	json_decref(truth);
	truth = json_pack("{si,si,s{},s{}}", "pid", getpid(), "empty_samples", 0, "threads",
			  "values");
}

static void run(const char *line);

static struct {
	sem_t go[MAX_THREADS], done;
	size_t count;
	const char *line;
} pool;

static void *work(void *go)
{
	while (!sem_wait(go)) {
		run(pool.line);
		sem_post(&pool.done);
	}
	return NULL;
}

static void run_on_threads(const char *arguments)
{
	char *line;
	size_t count = strtoul(arguments, &line, 10);

	if (count > MAX_THREADS)
		errx(1, "threads: at most %d", MAX_THREADS);
	for (pthread_t thread; pool.count < count; pool.count++) {
		sem_init(&pool.go[pool.count], 0, 0);
		if (pthread_create(&thread, NULL, work, &pool.go[pool.count]))
			errx(1, "cannot start a thread");
	}
	pool.line = line + strspn(line, " ");
	for (size_t i = 0; i < count; i++)
		sem_post(&pool.go[i]);
	for (size_t i = 0; i < count; i++)
		sem_wait(&pool.done);
}

static const struct command {
	const char *name;
	void (*run)(const char *arguments);
} commands[] = {
#if HAS_LOAD
	{ "load", load },
#endif
#if ABI >= 70
	{ "create-counter", create_counter },
#endif
	{ "info", query_info },
	{ "config", configure },
	{ "bad-config", configure_badly },
	{ "bad-services", misuse_services },
	{ "device", start_device },
	{ "callback", start_callback },
	{ "buffered", start_buffered },
	{ "sample", sample },
	{ "duty", keep_duty_cycle },
	{ "dispatch", dispatch },
	{ "flush", flush },
	{ "inner-flush", flush_inside },
	{ "stop", stop },
	{ "threads", run_on_threads },
	{ "reset", reset },
	{ 0 },
};

static void run(const char *line)
{
	size_t length = strcspn(line, " ");

	for (const struct command *command = commands; command->name; command++) {
		if (strlen(command->name) == length && !strncmp(line, command->name, length)) {
			command->run(line + length + strspn(line + length, " "));
			return;
		}
	}
	errx(1, "'%s' is no command in this ABI", line);
}

int main(void)
{
	sem_init(&pool.done, 0, 0);
	reset("");
	for (char line[4096];; run(line)) {
		json_dumpf(truth, stdout, JSON_COMPACT);
		putchar('\n');
		fflush(stdout);
		if (!fgets(line, sizeof(line), stdin))
			return 0;
		line[strcspn(line, "\n")] = '\0';
	}
}
