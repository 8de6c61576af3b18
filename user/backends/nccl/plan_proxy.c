/*
 * The proxy thread's hooks. Each is looked up by name or, in a stripped file, by the strings and
 * constants around it; either way, its callers must then look as they do in NCCL's source.
 */
#include "backends/nccl/plan.h"
#include <string.h>

/* A function that the loop tells about each change of state. */
static const struct hook {
	const char *symbol;
	unsigned argument;
	uint8_t states[EDGE_COUNT];
} hooks[] = {
	{ "_Z37ncclProfilerRecordProxyCtrlEventState", 2, { 13, 14, 15, 16, 17, 18 } },
	/* Before 2.23. The transports call it too, on every step, with states of their own. */
	{ "_Z19ncclProfilingRecord", 3, { 16, 17, 8, 9, 24, 25 } },
};

/* The function whose mangled name starts so, whatever its parameters, but not a clone of it. */
static struct span named_function(const struct binary *binary, const char *prefix)
{
	struct symbol symbol;

	for (size_t cursor = 0; binary_next_symbol(binary, prefix, &cursor, &symbol);)
		if (symbol.is_function && !strchr(symbol.name, '.'))
			return symbol.span;
	return (struct span){};
}

static bool calls(const struct instruction *instruction, uint64_t callee)
{
	return instruction->target == callee && instruction->flow != FLOW_NEXT;
}

/* EDGE_COUNT unless the call passes one of the hook's states. */
static enum edge edge_of(const struct hook *hook, const struct instruction *call)
{
	enum edge edge = 0;

	while (edge < EDGE_COUNT &&
	       !value_is(call->arguments[hook->argument], BASE_CONSTANT, hook->states[edge]))
		edge++;
	return edge;
}

/* Whether the calls of `callee` report every edge, and none of them is in doubt. */
static bool plan_edges_at(struct search *search, const struct hook *hook, uint64_t callee)
{
	function_list callers = {};
	unsigned seen = 0;
	bool sure = functions_using(search->binary, search->range, callee, &callers);

	vec_for_each (caller, &callers) {
		vec_for_each (call, &caller->code) {
			if (!calls(call, callee))
				continue;
			enum edge edge = edge_of(hook, call);
			bool is_constant = call->arguments[hook->argument].base == BASE_CONSTANT;
			if (edge == EDGE_COUNT && is_constant)
				continue;
			/* clang makes one call of the loop's two, for Idle and Active. */
			sure &= is_constant || (hook->states[0] == FIRST_EDGE_STATE &&
						caller->span.address == search->loop.span.address);
			sure &= call->flow != FLOW_BRANCH && call->emulated &&
				plan_site(search->binary, search->image, call, SITE_EDGE,
					  is_constant ? edge : EDGE_IN_ARGUMENT);
			seen |= is_constant ? 1 << edge : 1 << EDGE_IDLE | 1 << EDGE_ACTIVE;
		}
	}
	functions_free(&callers);
	if (sure && seen == (1 << EDGE_COUNT) - 1) {
		search->hook = callee;
		return true;
	}
	plan_drop_role(search->image, SITE_EDGE);
	return false;
}

static bool plan_edges(struct search *search)
{
	for (const struct hook *hook = hooks; hook < hooks + ARRAY_LEN(hooks); hook++) {
		uint64_t named = named_function(search->binary, hook->symbol).address;

		if (named)
			return plan_edges_at(search, hook, named);
		vec_for_each (call, &search->loop.code)
			if (call->flow == FLOW_CALL && call->target &&
			    (edge_of(hook, call) == EDGE_IDLE ||
			     edge_of(hook, call) == EDGE_SLEEP) &&
			    plan_edges_at(search, hook, call->target))
				return true;
	}
	return false;
}

struct span nccl_find_loop(const struct binary *binary)
{
	struct span named = named_function(binary, "_Z17ncclProxyProgressPv");

	return named.size ? named
			  : function_with_text(binary, binary_text(binary),
					       "[Proxy Progress] Failed to set CUDA device");
}

/* Adds a site for each call of the function, provided that there are as many as in the source. */
static void plan_calls(const struct search *search, uint64_t callee, enum site_role role,
		       bool (*is_expected)(const struct function *, const struct instruction *),
		       unsigned at_least)
{
	function_list callers = {};
	unsigned count = 0;
	bool sure = functions_using(search->binary, search->range, callee, &callers);

	vec_for_each (caller, &callers) {
		vec_for_each (call, &caller->code) {
			if (!calls(call, callee))
				continue;
			sure &= call->flow != FLOW_BRANCH && call->emulated &&
				(!is_expected || is_expected(caller, call)) &&
				plan_site(search->binary, search->image, call, role, 0);
			count++;
		}
	}
	if (!sure || count < at_least)
		plan_drop_role(search->image, role);
	functions_free(&callers);
}

/* Whether it copies many members from its first argument and into its second. */
static bool copies_between_arguments(const struct function *function)
{
	enum { MANY = 6 };
	unsigned loads = 0, stores = 0;

	vec_for_each (instruction, &function->code) {
		loads += instruction->is_load && instruction->memory.base == 0;
		stores += instruction->is_store && instruction->memory.base == 1;
	}
	return loads >= MANY && stores >= MANY;
}

static void plan_posted(struct search *search)
{
	const struct binary *binary = search->binary;
	struct span named = named_function(binary, "_ZL17ncclProxyOpToArgs");
	struct span span =
		named.size ? named
			   : function_with_text(binary, search->range, "Proxy append mismatch");

	/* Where it was inlined, the message belongs to a function of other arguments. */
	if (!function_decode(binary, span, &search->posted) ||
	    (!named.size && !copies_between_arguments(&search->posted))) {
		function_free(&search->posted);
		return;
	}
	/* With fewer than the source's three calls, the compiler may have inlined one. */
	plan_calls(search, span.address, SITE_OP_POSTED, NULL, 3);
}

/* As in `for (s = 0; s < args->nsubs; s++) stop(s, args);`. */
static bool is_whole_loop_body(const struct function *function, const struct instruction *call)
{
	enum { REACH = 6 }; /* instructions on either side */
	const struct instruction *end = function->code.items + function->code.len;
	const struct instruction *last = call + 1, *first = call;

	if (call->flow != FLOW_CALL || !call->target)
		return false;
	while (last < end && last - call < REACH && last->flow == FLOW_NEXT)
		last++;
	if (last == end || last->flow != FLOW_BRANCH)
		return false;
	while (first->address != last->target && first > function->code.items &&
	       call - first < REACH && first[-1].flow == FLOW_NEXT)
		first--;
	return first->address == last->target;
}

static bool loops_over(const function_list *functions, uint64_t callee)
{
	vec_for_each (function, functions)
		vec_for_each (call, &function->code)
			if (call->target == callee && is_whole_loop_body(function, call))
				return true;
	return false;
}

/* The one function near the hook that both directions of a transport call for every sub. */
static uint64_t find_stop(const struct search *search)
{
	enum { SAME_SOURCE_FILE = 64 << 10 };
	function_list senders = {}, receivers = {};
	uint64_t found = 0;
	bool unique = true;

	functions_using_text(search->binary, search->range, "sendProxyProgress", &senders);
	functions_using_text(search->binary, search->range, "recvProxyProgress", &receivers);
	vec_for_each (sender, &senders) {
		vec_for_each (call, &sender->code) {
			if (call->target - search->hook + SAME_SOURCE_FILE > 2 * SAME_SOURCE_FILE ||
			    !is_whole_loop_body(sender, call) ||
			    !loops_over(&receivers, call->target))
				continue;
			unique &= !found || found == call->target;
			found = call->target;
		}
	}
	functions_free(&senders);
	functions_free(&receivers);
	return unique ? found : 0;
}

static void plan_done(const struct search *search)
{
	uint64_t callee =
		named_function(search->binary, "_Z28ncclProfilerStopProxyOpEventi").address;

	if (callee)
		plan_calls(search, callee, SITE_OP_DONE, NULL, 2);
	else if ((callee = find_stop(search)))
		plan_calls(search, callee, SITE_OP_DONE, is_whole_loop_body, 2);
}

void nccl_plan_proxy(struct search *search)
{
	if (!search->loop.code.len || !plan_edges(search))
		return;
	plan_site(search->binary, search->image, search->loop.code.items, SITE_THREAD_START, 0);
	plan_posted(search);
	plan_done(search);
}
