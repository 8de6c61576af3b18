/* Calls of rocprofiler-sdk's counter API, and of the callbacks that are given counter values. */
#pragma once
#include "bpf/keyed_stats.h"
#include "bpf/rocm_copy.h"
#include "bpf/threads.h"

enum { MAX_AGENTS = 256 };

/* A call under way. A return belongs to it if it has its stack pointer, function and window. */
struct frame {
	__u64 stack; /* 0 once it has returned */
	__u64 entered_ns;
	__u64 arguments[ROCM_ARGUMENTS];
	__u64 capacity; /* of a sample's array */
	__u32 tid, window;
	__u16 tracee, function;
};

/* Callbacks call the API again. The outermost call is kept, and the latest within it. */
struct frames {
	struct frame outer, inner;
};

ARRAY(rocm_frames, struct frames, MAX_THREADS); /* by slot */

static __always_inline int is_nested(const struct hit *hit, const struct frame *outer)
{
	__u32 tracee = outer->tracee;
	const struct control *control = bpf_map_lookup_elem(&controls, &tracee);

	/* If its probes have been out since, its return may have been missed. */
	return outer->stack > STACK_ARGUMENTS(hit->registers) && outer->tid == hit->thread->tid &&
	       control && control->window == outer->window;
}

/* A thread has one clock, whichever group the function is in. */
static __noinline void on_api_edge(const struct hit *hit, __u32 edge)
{
	__u32 lead = hit->control->rocm.lead;
	struct site site = { .tracee = lead };
	struct hit led = { .site = &site,
			   .control = bpf_map_lookup_elem(&controls, &lead),
			   .thread = hit->thread };

	if (led.control)
		on_edge(&led, edge);
}

static __always_inline void enter(const struct hit *hit, struct frame *frame, __u32 function)
{
	const __u64 in_registers[] = { REGISTER_ARGUMENTS(hit->registers) };

	frame->stack = STACK_ARGUMENTS(hit->registers);
#pragma unroll /* the verifier of 6.1 cannot bound a remainder */
	for (int i = 0; i < ROCM_ARGUMENTS; i++) {
		frame->arguments[i] =
			i < REGISTER_ARGUMENT_COUNT
				? in_registers[i % REGISTER_ARGUMENT_COUNT]
				: read_word(frame->stack + 8 * (i - REGISTER_ARGUMENT_COUNT));
	}
	frame->capacity = 0;
	if (function == ROCM_SAMPLE && hit->control->rocm.abi >= ABI_6_4 && frame->arguments[3])
		frame->capacity = read_word(frame->arguments[4]);
	frame->tid = hit->thread->tid;
	frame->window = hit->window;
	frame->tracee = hit->site->tracee;
	frame->function = function;
	frame->entered_ns = bpf_ktime_get_ns();
}

static __always_inline __u32 status_of(const struct hit *hit)
{
	__u64 status = (__u32)RETURN_VALUE(hit->registers);

	if (hit->site->detail & API_TAIL_CALL)
		return ROCM_NO_STATUS;
	status += hit->control->rocm.abi == ABI_6_2 && status >= ROCM_FIRST_SHIFTED;
	return status < ROCM_OTHER_STATUS ? status : ROCM_OTHER_STATUS;
}

/* Fetches what a call that succeeded has left for its caller, and says what to copy of it. */
static __always_inline void read_outputs(struct rocm_return *call, struct copy *copy,
					 __u64 capacity)
{
	const __u64 *arguments = call->arguments;
	__u64 name = 0, length = ROCM_NAME_SIZE;

	switch (call->function) {
	case ROCM_SAMPLE:
		call->output = read_word(arguments[4]);
		call->has_array = capacity && call->output <= capacity;
		copy->event.type = ROCM_EVENT_SAMPLE;
		copy->subject = arguments[0];
		copy->extra = arguments[1];
		copy->address = arguments[3];
		copy->total = call->has_array ? call->output : 0;
		return;
	case ROCM_LOAD_DEFINITION:
		*copy = (struct copy){ .event.type = ROCM_EVENT_TEXT,
				       .extra = (__u32)arguments[2],
				       .address = arguments[0],
				       .total = arguments[1],
				       .item_size = 1 };
		return;
	case ROCM_CREATE_BUFFER:
		call->output = read_word(arguments[6]);
		return;
	case ROCM_CREATE_COUNTER:
		call->output = read_word(arguments[7]);
		name = arguments[0];
		length = arguments[1] < length ? arguments[1] + 1 : length;
		break;
	case ROCM_QUERY_COUNTER:
		/* The name follows the id, which later releases put after a size. */
		call->output = arguments[0];
		name = read_word(arguments[2] +
				 (read_word(arguments[2] + 8) == arguments[0] ? 16 : 8));
		break;
	default:
		return;
	}
	barrier_var(length);
	if (length <= ROCM_NAME_SIZE)
		bpf_probe_read_user_str(call->name, length, (void *)name);
}

/* Tells the tracer how a call ended. Gives how many records a sample had, plus 1; else 0. */
static __noinline __u64 report_return(const struct hit *hit, const struct frame *frame,
				      __u32 status)
{
	struct rocm_return *call = bpf_ringbuf_reserve(&rocm_events, sizeof(*call), 0);
	struct copy copy = { .item_size = rocm_record_size(hit->control->rocm.abi) };

	if (!call) {
		__sync_fetch_and_add(&hit->control->rocm.lost_calls, 1);
		__sync_fetch_and_add(&hit->control->rocm.lost_records, (__u32)frame->capacity);
		return 0;
	}
	call->event = (struct rocm_event){ ROCM_EVENT_RETURN, hit->site->tracee };
	call->function = hit->site->detail & API_FUNCTION;
	call->status = status;
	call->has_arguments = frame->stack != 0;
	call->has_array = 0;
	call->name[0] = '\0';
	__builtin_memcpy(call->arguments, frame->arguments, sizeof(call->arguments));
	if (frame->stack && status == ROCM_SUCCESS)
		read_outputs(call, &copy, frame->capacity);

	__u64 records = call->has_array ? copy.total + 1 : 0;
	/* Values may soon come to a callback that only the tracer can put a probe on. */
	submit_rocm(call, sizeof(*call), rocm_is_service(call->function));
	copy_out(hit, &copy);
	return records;
}

static __noinline struct keyed_stats *api_stats(const struct hit *hit, __u32 kind, __u32 status)
{
	struct stats_key key = { .rank = -1,
				 .peer = -1,
				 .kind = kind,
				 .function = hit->site->detail & API_FUNCTION,
				 .status = status };

	return stats_for(hit, &key, NO_DETAIL);
}

static __always_inline void leave(const struct hit *hit, struct frame *frame, __u32 function)
{
	__u64 now = bpf_ktime_get_ns();
	__u32 status = status_of(hit);

	if (frame->stack != STACK_ARGUMENTS(hit->registers) || frame->function != function ||
	    frame->window != hit->window || frame->tid != hit->thread->tid)
		frame->stack = frame->capacity = 0; /* its entry was not seen */

	__u64 records = report_return(hit, frame, status);
	struct keyed_stats *stats = api_stats(hit, KEY_API, 0);
	if (stats) {
		stats->sized += records > 0;
		stats->empty += records == 1;
		if (status == ROCM_NO_STATUS) {
			stats->tail_calls++;
		} else if (frame->stack) {
			stats->duration_ns += now - frame->entered_ns;
			stats->timed++;
		}
		count_in(stats);
	}
	frame->stack = 0;
	if (status != ROCM_SUCCESS && status != ROCM_NO_STATUS &&
	    (stats = api_stats(hit, KEY_FAILURES, status)))
		count_in(stats);
}

/* In query_available_agents, a callback(version 1, agents, count, data) may be about to run. */
static __always_inline void on_agents(const struct hit *hit)
{
	const __u64 arguments[] = { REGISTER_ARGUMENTS(hit->registers) };
	struct copy copy = { .event.type = ROCM_EVENT_AGENT,
			     .address = arguments[1],
			     .total = arguments[2] };

	if ((__u32)arguments[0] == 1 && copy.total <= MAX_AGENTS)
		copy_out(hit, &copy);
}

/* After such a tail call the state is unknown. The others are brief or rare, and count as idle. */
static __always_inline int hides_long_call(__u32 detail)
{
	__u32 function = detail & API_FUNCTION;

	return detail & API_TAIL_CALL && (function == ROCM_SAMPLE || function == ROCM_FLUSH_BUFFER);
}

/*
 * A tail call leaves the stack as it was at the entry, so a shared exit ends the call that has its
 * stack pointer. This makes the hit one of that call's own. False if the code has another caller.
 */
static __always_inline int give_to_caller(struct hit *hit, struct site *site, struct frames *frames)
{
	__u64 stack = STACK_ARGUMENTS(hit->registers);
	struct frame *frame = frames->outer.stack == stack ? &frames->outer : &frames->inner;
	__u32 tracee = frame->tracee;

	if (frame->stack != stack || frame->tid != hit->thread->tid)
		return 0;
	struct control *control = bpf_map_lookup_elem(&controls, &tracee);
	if (!control || control->window != frame->window)
		return 0;
	site->tracee = tracee;
	site->detail = (hit->site->detail & ~API_FUNCTION) | frame->function;
	hit->site = site;
	hit->control = control;
	hit->window = frame->window;
	return 1;
}

static __noinline void on_api(const struct hit *given, __u32 slot)
{
	struct hit copy = *given, *hit = &copy;
	struct frames *frames = bpf_map_lookup_elem(&rocm_frames, &slot);
	__u32 detail = hit->site->detail;
	struct site callers = { 0 };

	__sync_fetch_and_add(&hit->control->own_spent_ns, hit->site->cost_ns);
	if (detail & API_CALLS_BACK)
		on_agents(hit);
	if (!frames || detail & API_CALLS_BACK ||
	    (detail & API_SHARED && !give_to_caller(hit, &callers, frames)))
		return;
	detail = hit->site->detail;

	__u32 function = detail & API_FUNCTION;
	int nested = is_nested(hit, &frames->outer);
	struct frame *frame = nested ? &frames->inner : &frames->outer;
	if (detail & API_ENTRY) {
		if (!nested)
			on_api_edge(hit, EDGE_ACTIVE);
		enter(hit, frame, function);
	}
	if (detail & (API_RETURN | API_TAIL_CALL)) {
		if (!nested)
			on_api_edge(hit, hides_long_call(detail) ? EDGE_START : EDGE_IDLE);
		leave(hit, frame, function);
	}
}

/*
 * A buffer's callback(context, buffer, headers, count, data, dropped), or a dispatch service's
 * callback(dispatch, records, count, ...). That takes its first argument by value, which x86-64
 * puts on the stack, and aarch64 behind a pointer.
 */
static __noinline void on_records(const struct hit *hit)
{
	enum { BY_POINTER = REGISTER_ARGUMENT_COUNT == 8 };
	const __u64 arguments[] = { REGISTER_ARGUMENTS(hit->registers) };
	struct copy copy = { .event.type = ROCM_EVENT_BUFFER,
			     .subject = arguments[1],
			     .extra = arguments[5],
			     .address = arguments[2],
			     .total = arguments[3],
			     .item_size = rocm_record_size(hit->control->rocm.abi) };

	if (hit->site->detail == ROCM_EVENT_DISPATCH) {
		__u64 dispatch = BY_POINTER ? arguments[0] : STACK_ARGUMENTS(hit->registers);

		copy.event.type = ROCM_EVENT_DISPATCH;
		copy.subject = read_word(dispatch_info(dispatch) +
					 __builtin_offsetof(struct rocm_dispatch, agent));
		copy.address = arguments[BY_POINTER];
		copy.total = arguments[BY_POINTER + 1];
	}
	copy_out(hit, &copy);
}
