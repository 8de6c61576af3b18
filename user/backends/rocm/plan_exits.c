#include "backends/rocm/plan_exits.h"
#include "bpf/rocm_api.h"

/* Functions that the tail calls of one lead to. ROCm's longest chain has two. */
enum { MAX_FOLLOWED = 16 };

struct exit_search {
	const struct binary *binary;
	const uint64_t *probed;
	api_exit_list *exits;
	uint64_t followed[MAX_FOLLOWED];
	size_t followed_count;
};

static bool add_exits(struct exit_search *search, const struct function *function, unsigned shared);

/* False, with nothing added, unless every way on from the jump is known. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool follow(struct exit_search *search, const struct instruction *jump)
{
	uint64_t target = instruction_callee(search->binary, jump);
	struct span span = binary_function_at(search->binary, target);
	size_t exits_before = search->exits->len, followed_before = search->followed_count;
	struct function function;

	if (!target || span.address != target)
		return false;
	for (const uint64_t *probed = search->probed; *probed; probed++) {
		if (*probed == target)
			return false;
	}
	for (size_t i = 0; i < search->followed_count; i++) {
		if (search->followed[i] == target)
			return true;
	}
	if (search->followed_count == MAX_FOLLOWED)
		return false;
	search->followed[search->followed_count++] = target;

	bool complete = function_decode(search->binary, span, &function) &&
			add_exits(search, &function, API_SHARED);
	function_free(&function);
	if (!complete) {
		search->exits->len = exits_before;
		search->followed_count = followed_before;
	}
	return complete;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool add_exits(struct exit_search *search, const struct function *function, unsigned shared)
{
	instruction_list own = {};
	bool complete = function_exits(search->binary, function, &own);

	vec_for_each (exit, &own) {
		bool returns = exit->flow == FLOW_RETURN;

		if (!complete || (!returns && follow(search, exit)))
			continue;
		/* A probe on a conditional jump is hit whether or not the jump is taken. */
		complete = exit->flow != FLOW_BRANCH;
		*vec_push(search->exits) =
			(struct api_exit){ *exit, shared | (returns ? API_RETURN : API_TAIL_CALL) };
	}
	vec_free(&own);
	return complete;
}

bool api_exits_find(const struct binary *binary, const struct function *function,
		    const uint64_t *probed, api_exit_list *exits)
{
	return add_exits(&(struct exit_search){ binary, probed, .exits = exits }, function, 0);
}
