/* NCCL and RCCL: telling them from other files, their version, public calls and layout. */
#include "image/nccl.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

static bool has_text(const struct binary *binary, const char *text)
{
	return binary_find_text(binary, text, strlen(text), 0);
}

/* Whether the file holds the library itself, alone or linked into something larger. */
static bool holds_library(const struct binary *binary)
{
	/* Its bootstrap and its proxy's queue need these; few other files need them all. */
	static const char *const imports[] = { "getifaddrs", "getnameinfo",
					       "pthread_condattr_setpshared", "sched_setaffinity" };

	for (size_t i = 0; i < ARRAY_LEN(imports); i++)
		if (!binary_imports(binary, imports[i]))
			return false;
	return !binary_imports(binary, "ncclAllReduce") && has_text(binary, "NCCL_COMM_ID") &&
	       has_text(binary, "NCCL_NET_GDR_LEVEL");
}

static bool identify_nccl(const struct binary *binary)
{
	return holds_library(binary) && !has_text(binary, "RCCL version");
}

static bool identify_rccl(const struct binary *binary)
{
	return holds_library(binary) && has_text(binary, "RCCL version");
}

/* From the banner: "NCCL version 2.28.9+cuda13.0", or "RCCL version : 2.27.7". */
static void find_version(const struct binary *binary, struct image *image)
{
	const char *banner = image->library == LIBRARY_RCCL ? "RCCL version " : "NCCL version ";
	unsigned major, minor, patch;

	for (uint64_t at = 0; (at = binary_find_text(binary, banner, strlen(banner), at));) {
		const char *text = binary_string(binary, at + strlen(banner));

		text += strspn(text, ": ");
		/* NOLINTNEXTLINE(cert-err34-c): the widths rule out an overflow. */
		if (!isdigit(*text) || sscanf(text, "%2u.%2u.%2u", &major, &minor, &patch) != 3)
			continue;
		/* A suffix stays: it marks a build whose structs may differ from the release's. */
		size_t length = 0;
		while (isalnum(text[length]) || (text[length] && strchr("._-", text[length])))
			length++;
		snprintf(image->version, sizeof(image->version), "%.*s", (int)length, text);
		image->version_code = major * 10000 + minor * 100 + patch;
		return;
	}
}

static const struct public_call {
	const char *symbol; /* after "nccl" */
	enum collective id;
} other_spellings[] = {
	{ "Bcast", COLLECTIVE_BCAST },
	{ "AllToAll", COLLECTIVE_ALL_TO_ALL },
	{ "AllToAllv", COLLECTIVE_ALL_TO_ALL_V },
};

static const struct {
	const char *name;
	int comm; /* the last argument that the probe reads */
} collectives[] = {
#define X(id, name, count, type, comm, ...) { name, comm },
	COLLECTIVES(X)
#undef X
};

static bool is_spelled(const char *symbol, const char *name)
{
	size_t length = strlen(name);

	return !strncmp(symbol, name, length) &&
	       (!symbol[length] || !strcmp(symbol + length, "Config"));
}

/* COLLECTIVE_COUNT for any other symbol. */
static enum collective collective_of(const char *symbol)
{
	enum collective id = 0;

	symbol += strlen("nccl");
	for (size_t i = 0; i < ARRAY_LEN(other_spellings); i++)
		if (is_spelled(symbol, other_spellings[i].symbol))
			return other_spellings[i].id;
	while (id < COLLECTIVE_COUNT && !is_spelled(symbol, collectives[id].name))
		id++;
	return id;
}

struct entry_point {
	enum collective id;
	struct function function;
};

typedef VEC(struct entry_point) entry_list;

/* Whether it hands on to another form of the same collective, which then counts the call. */
static bool forwards(const struct binary *binary, const struct entry_point *entry,
		     const entry_list *entries)
{
	vec_for_each (other, entries) {
		if (other == entry ||
		    strcmp(collectives[other->id].name, collectives[entry->id].name) != 0)
			continue;
		vec_for_each (instruction, &entry->function.code)
			if (instruction_callee(binary, instruction) == other->function.span.address)
				return true;
	}
	return false;
}

static bool has_entry(const entry_list *entries, uint64_t address)
{
	vec_for_each (entry, entries)
		if (entry->function.span.address == address)
			return true;
	return false;
}

static void plan_public_calls(const struct binary *binary, struct image *image)
{
	entry_list entries = {};
	struct symbol symbol;
	bool complete = true;

	for (size_t cursor = 0; complete && binary_next_symbol(binary, "nccl", &cursor, &symbol);) {
		enum collective id = collective_of(symbol.name);

		if (id == COLLECTIVE_COUNT || !symbol.is_function ||
		    has_entry(&entries, symbol.span.address))
			continue;
		struct entry_point *entry = vec_push(&entries);
		entry->id = id;
		complete = entries.len <= 4 * COLLECTIVE_COUNT &&
			   function_decode(binary, symbol.span, &entry->function);
	}
	vec_for_each (entry, &entries)
		if (complete && !forwards(binary, entry, &entries))
			complete = plan_entry(binary, image, &entry->function,
					      collectives[entry->id].comm + 1, SITE_COLLECTIVE,
					      entry->id);
	if (!complete)
		plan_drop_role(image, SITE_COLLECTIVE);
	vec_for_each (entry, &entries)
		function_free(&entry->function);
	vec_free(&entries);
}

static void find_layout(const struct binary *binary, struct image *image)
{
	struct layout *layout = &image->layout;

	if (layout_from_dwarf(binary->debug ?: binary->elf, layout)) {
		layout->source = binary->debug ? LAYOUT_DEBUG_FILE : LAYOUT_DWARF;
		return;
	}
	if (image->library == LIBRARY_NCCL &&
	    layout_from_table(image->version, binary->is_arm64, layout)) {
		layout->source = LAYOUT_TABLE;
		return;
	}
	*layout = (struct layout){};
	plan_explain(image->no_layout,
		     "this %s has no debug information, and version %s has no built-in layout; "
		     "install its debug symbols or name them with --debug-file",
		     library_name(image->library), *image->version ? image->version : "unknown");
}

static void plan(const struct binary *binary, struct image *image)
{
	find_version(binary, image);
	nccl_plan_proxy(binary, image);
	plan_public_calls(binary, image);
	find_layout(binary, image);
}

const struct planner nccl_planner = { "NCCL", identify_nccl, plan, .wants_debug_file = true };
const struct planner rccl_planner = { "RCCL", identify_rccl, plan, .wants_debug_file = true };
