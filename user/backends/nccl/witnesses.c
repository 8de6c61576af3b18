#include "backends/nccl/witnesses.h"
#include "elf/code.h"
#include <string.h>

enum {
	MAX_CODE = 1 << 20, /* bytes that are read of all witnesses; NCCL's have a third of it */
	MAX_CALLEE = 2048,  /* bytes */
};

enum file { ANY_FILE, NET, COLL_NET };

static const char *const files[] = {
	[NET] = "transport/net.cc", [COLL_NET] = "transport/coll_net.cc"
};

/*
 * NCCL's checks report the name of their function, so most witnesses are found by that. One
 * without such a check is found by the start of a message. After a change, run `make layout-table`.
 */
static const struct witness {
	const char *name, *message;
	enum file file; /* where several transports have functions of that name */
	/* A name for the short functions that it calls, where some of those have no strings. */
	const char *callees;
} witnesses[] = {
	{ "CommCheck", .message = "Error: corrupted comm object" },
	{ .name = "ncclCommInitRankDev" },
	{ .name = "ncclCommInitRankFunc" },
	{ .name = "commAlloc" },
	{ .name = "initTransportsRank" },
	{ .name = "devCommSetup" },
	{ .name = "bootstrapInit" },
	{ .name = "bootstrapSplit" },
	{ .name = "initChannel" },
	{ .name = "ncclTopoPostset" },
	{ "ncclTransportRingConnect", .callees = "ncclTransportP2pConnect" },
	{ .name = "ncclTransportTreeConnect" },
	{ .name = "ncclNvlsTreeConnect" },
	{ .name = "ncclTransportP2pSetup" },
	{ .name = "ncclCommEnsureReady" },
	{ .name = "ncclCommGetAsyncError" },
	{ "ncclCommSetAsyncError", .message = "ncclCommSetAsyncError: " },
	{ .name = "ncclCommFinalize" },
	{ .name = "ncclCommDestroy" },
	{ .name = "ncclCommAbort" },
	{ .name = "commDestroySync" },
	{ .name = "commFree" },
	{ .name = "ncclEnqueueCheck" },
	{ .name = "ncclLaunchPrepare" },
	{ .name = "scheduleCollTasksToPlan" },
	{ .name = "uploadProxyOps" },
	{ "hostStreamPlanTask", .callees = "ncclProfilerStartTaskEvents" },
	{ .name = "reclaimPlan" },
	{ .name = "rasCollCommsInit" },
	{ .name = "progressCounterMonitorLoop" },
	{ .name = "ncclProgressCounterMonitorInit" },
	{ .name = "ncclProxyInit" },
	{ "ncclProxyCreate", .message = "UDS: Creating service thread" },
	{ .name = "ncclProxyConnect" },
	{ .name = "ncclProxyStop" },
	{ .name = "ncclProxyDestroy" },
	{ .name = "ncclProxySaveOp" },
	{ "ncclProxyService", .callees = "ncclProxyProgressDestroy" },
	{ "ncclProxyProgressCreate", .message = "NCCL Progress%2d" },
	{ .name = "allocateArgs" },
	{ "proxyConnInit", .message = "New proxy %s connection" },
	{ "ncclProxyProgress", .message = "[Proxy Progress] Failed to set CUDA device" },
	{ .name = "ProxyAppend" },
	{ "ncclProxyOpToArgs", .message = "Proxy append mismatch",
	  .callees = "ncclProfilerStartProxyOpEvent" },
	{ "printProxyOp", .message = "[%d-%d|%ld| %s" },
	{ .name = "dumpProxyState" },
	{ "sendProxySetup", .file = NET },
	{ "sendProxyConnect", .file = NET },
	{ "sendProxyProgress", .file = NET, .callees = "ncclProfilerRecordProxyOpEventState" },
	{ "sendProxyFree", .file = NET },
	{ "recvProxySetup", .file = NET },
	{ "recvProxyConnect", .file = NET },
	{ "recvProxyProgress", .file = NET },
	{ "recvProxyFree", .file = NET },
	{ "collNetSendProgress", "sendProxyProgress", .file = COLL_NET },
	{ "collNetRecvProgress", "recvProxyProgress", .file = COLL_NET },
};

_Static_assert(ARRAY_LEN(witnesses) <= 64, "a candidate has a bit for each");

/* A function, while the strings that it uses are being passed. */
struct witness_candidate {
	struct span span;
	uint64_t witnesses; /* whose string it has */
	enum file file;
};

struct hearing {
	const struct binary *binary;
	struct testimony *testimony;
	struct witness_candidate candidate;
	uint64_t code_left;
};

/* Gives where its uses start in the testimony's list. */
static size_t read_function(struct hearing *hearing, struct span span, struct usage *usage)
{
	struct testimony *testimony = hearing->testimony;
	size_t first = testimony->uses.len;

	if (span.size > hearing->code_left)
		return first;
	hearing->code_left -= span.size;
	usage_read(hearing->binary, span, usage);
	vec_for_each (use, &usage->uses) {
		use->base += first;
		*vec_push(&testimony->uses) = *use;
	}
	return first;
}

static void add_sightings(struct testimony *testimony, const char *name, const struct usage *usage,
			  size_t first_use)
{
	uint64_t witness = scramble_text(0, name);

	*vec_push(&testimony->functions) =
		(struct witness_function){ name, first_use, usage->uses.len };
	vec_for_each (trait, &usage->traits)
		*vec_push(&testimony->sightings) =
			(struct trait_sighting){ witness ^ trait->hash, first_use + trait->use,
						 testimony->functions.len - 1, trait->hash,
						 trait->kind };
}

static void hear_callees(struct hearing *hearing, const char *name, struct usage *caller)
{
	vec_sort(&caller->callees, compare_u64);
	vec_unique(&caller->callees, compare_u64);
	vec_for_each (callee, &caller->callees) {
		struct span span = binary_function_at(hearing->binary, *callee);
		struct usage usage = {};

		if (span.address != *callee || span.size > MAX_CALLEE)
			continue;
		size_t first = read_function(hearing, span, &usage);
		add_sightings(hearing->testimony, name, &usage, first);
		usage_free(&usage);
	}
}

static void hear(struct hearing *hearing)
{
	const struct witness_candidate *candidate = &hearing->candidate;
	struct usage usage = {};
	size_t first = 0;

	for (size_t i = 0; candidate->witnesses && i < ARRAY_LEN(witnesses); i++) {
		const struct witness *witness = &witnesses[i];

		if (!(candidate->witnesses >> i & 1) ||
		    (witness->file && witness->file != candidate->file))
			continue;
		if (!usage.uses.len)
			first = read_function(hearing, candidate->span, &usage);
		add_sightings(hearing->testimony, witness->name, &usage, first);
		if (witness->callees)
			hear_callees(hearing, witness->callees, &usage);
	}
	usage_free(&usage);
}

static bool is_string_of(const struct witness *witness, const char *text)
{
	return witness->message ? !strncmp(text, witness->message, strlen(witness->message))
				: !strcmp(text, witness->name);
}

static void note_text(void *context, uint64_t address, const char *text)
{
	struct hearing *hearing = context;
	struct witness_candidate *candidate = &hearing->candidate;

	if (!*text)
		return;
	if (!span_holds(candidate->span, address)) {
		hear(hearing);
		*candidate = (struct witness_candidate){ .span = binary_function_at(hearing->binary,
										    address) };
	}
	for (enum file file = NET; file < ARRAY_LEN(files); file++)
		if (strstr(text, files[file]))
			candidate->file = file;
	for (size_t i = 0; candidate->span.size && i < ARRAY_LEN(witnesses); i++)
		candidate->witnesses |= (uint64_t)is_string_of(&witnesses[i], text) << i;
}

static int compare_keys(const void *left, const void *right)
{
	const struct trait_sighting *a = left, *b = right;

	return COMPARE(a->key, b->key);
}

static void drop_ambiguous(struct testimony *testimony)
{
	struct trait_sighting *sightings = testimony->sightings.items;
	const struct use *uses = testimony->uses.items;
	size_t kept = 0, count = testimony->sightings.len;

	for (size_t first = 0, end; first < count; first = end) {
		bool agree = true;

		for (end = first; end < count && sightings[end].key == sightings[first].key; end++)
			agree &= uses[sightings[end].use].number ==
				 uses[sightings[first].use].number;
		for (size_t i = first; agree && i < end; i++)
			sightings[kept++] = sightings[i];
	}
	testimony->sightings.len = kept;
}

void testimony_read(const struct binary *binary, struct span range, struct testimony *testimony)
{
	struct hearing hearing = { binary, testimony, .code_left = MAX_CODE };

	*testimony = (struct testimony){};
	texts_visit(binary, range, note_text, &hearing);
	hear(&hearing);
	vec_sort(&testimony->sightings, compare_keys);
	drop_ambiguous(testimony);
}

const struct trait_sighting *testimony_find(const struct testimony *testimony, uint32_t key)
{
	return vec_search(&testimony->sightings, &(struct trait_sighting){ .key = key },
			  compare_keys);
}

void testimony_free(struct testimony *testimony)
{
	vec_free(&testimony->functions);
	vec_free(&testimony->uses);
	vec_free(&testimony->sightings);
}
