/* NCCL and RCCL: telling them from other files, their version, and their layout. */
#include "backends/nccl/plan.h"
#include "backends/nccl/layout_gaps.h"
#include "backends/nccl/layout_table.h"
#include "backends/nccl/threads.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <zlib.h>

enum { OLDEST_READABLE = 21800 };

static const struct member_path members[FIELD_COUNT] = {
#define X(id, type, member) { #type, member },
	LAYOUT_FIELDS(X)
#undef X
};

/* Other transports reuse net.cc's names for other structs, so only these two files are read. */
static const struct layout_descriptor descriptor = {
	members, FIELD_COUNT, (const char *const[]){ "proxy", "net", NULL }
};

static const char *name_of(const struct image *image)
{
	return library_types[image->backend - 1]->name;
}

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

/* 22809 for "2.28.9"; 0 if the text starts with no version. */
static uint32_t version_code(const char *text)
{
	unsigned major, minor, patch;

	/* NOLINTNEXTLINE(cert-err34-c): the widths rule out an overflow. */
	if (!isdigit(*text) || sscanf(text, "%2u.%2u.%2u", &major, &minor, &patch) != 3)
		return 0;
	return major * 10000 + minor * 100 + patch;
}

/* From the banner: "NCCL version 2.28.9+cuda13.0", or "RCCL version : 2.27.7". */
static void find_version(const struct binary *binary, struct image *image)
{
	const char *banner = is_rccl(image) ? "RCCL version " : "NCCL version ";

	for (uint64_t at = 0; (at = binary_find_text(binary, banner, strlen(banner), at));) {
		const char *text = binary_string(binary, at + strlen(banner));

		text += strspn(text, ": ");
		if (!version_code(text))
			continue;
		/* A suffix stays: it marks a build whose structs may differ from the release's. */
		size_t length = 0;
		while (isalnum(text[length]) || (text[length] && strchr("._-", text[length])))
			length++;
		snprintf(image->version, sizeof(image->version), "%.*s", (int)length, text);
		image->version_code = version_code(text);
		return;
	}
}

/* Whether it has the two offsets that the search for sites has come across. */
static bool code_agrees(const struct search *search, const struct layout *layout)
{
	struct field progress = layout->fields[FIELD_PROXY_PROGRESS];
	bool sets_count = !search->posted.code.len;

	vec_for_each (store, &search->posted.code)
		sets_count |=
			store->is_store &&
			value_is(store->memory, 1, layout->fields[FIELD_ARGS_SUB_COUNT].offset);
	return sets_count && (!search->progress_offset || !progress.size ||
			      search->progress_offset == progress.offset);
}

static bool find_layout_in_dwarf(const struct binary *binary, struct layout *layout)
{
	layout_from_dwarf(binary->debug ?: binary->elf, &descriptor, layout);
	layout->source = binary->debug ? LAYOUT_DEBUG_FILE : LAYOUT_DWARF;
	/* Before 2.18 a proxy had no rank, and its thread was given another struct. */
	return layout->fields[FIELD_COMM].size && layout->fields[FIELD_ARGS].size &&
	       layout->fields[FIELD_PROXY_RANK].size && layout_is_sound(&descriptor, layout);
}

static void explain_no_layout(struct image *image, const char *cause)
{
	image->layout = (struct layout){};
	plan_explain(image->no_layout,
		     "this %s (%s) has no usable debug information, and %s; "
		     "install its debug symbols or name them with --debug-file",
		     name_of(image), *image->version ? image->version : "unknown version", cause);
}

/*
 * A vendor's build may change structs and keep the version. So the table is believed at once only
 * for NVIDIA's own code. Any other must not contradict it, or else gets the layout that it shows.
 */
static void find_layout_in_code(const struct search *search)
{
	const struct binary *binary = search->binary;
	struct image *image = search->image;
	struct layout *layout = &image->layout;
	bool listed = layout_from_table(image->version, binary->is_arm64, layout);
	struct derived_layout derived;

	layout->source = LAYOUT_TABLE;
	if (listed && binary->text.size == search->range.size &&
	    table_has_build(image->version, crc32_z(0, binary->text.bytes, binary->text.size)))
		return;
	nccl_derive_layout(search, listed ? layout : NULL, &derived);
	if (listed && !derived.conflicts && code_agrees(search, layout))
		return;
	if (derived.missing == FIELD_COUNT && code_agrees(search, &derived.layout) &&
	    layout_is_sound(&descriptor, &derived.layout)) {
		*layout = derived.layout;
		/* What a member means goes with the code too, whatever it calls itself. */
		if (derived.same_as)
			image->version_code = version_code(derived.same_as);
		return;
	}
	explain_no_layout(
		image,
		phrase("%s (its code does not show %s)",
		       listed ? "its structures differ from those of NVIDIA's release"
			      : "that version has no built-in layout",
		       derived.missing < FIELD_COUNT ? field_name(derived.missing).text : "one")
			.text);
}

static void find_layout(const struct search *search)
{
	struct image *image = search->image;

	if (find_layout_in_dwarf(search->binary, &image->layout))
		return;
	image->layout = (struct layout){};
	if (image->version_code && image->version_code < OLDEST_READABLE)
		plan_explain(image->no_layout,
			     "the structures of %s %s cannot be read; use 2.18 or later",
			     name_of(image), image->version);
	else if (is_rccl(image))
		explain_no_layout(image, "that version has no built-in layout");
	else
		find_layout_in_code(search);
}

/* NCCL's objects lie together, so only this much is read of a large file with NCCL linked in. */
static struct span neighbourhood(const struct binary *binary, const struct function *loop)
{
	enum { REACH = 16 << 20 }; /* bytes either way; NCCL has 3 MiB of code */
	struct span text = binary_text(binary);

	if (!loop->code.len)
		return text;
	uint64_t before = MIN(loop->span.address - text.address, REACH);
	uint64_t start = loop->span.address - before;
	return (struct span){ start, MIN(text.address + text.size - start, before + REACH) };
}

static void plan(const struct binary *binary, struct image *image)
{
	struct search search = { binary, .image = image };

	function_decode(binary, nccl_find_loop(binary), &search.loop);
	search.range = neighbourhood(binary, &search.loop);
	find_version(binary, image);
	nccl_plan_proxy(&search);
	nccl_plan_calls(&search);
	nccl_find_globals(&search);
	find_layout(&search);
	function_free(&search.loop);
	function_free(&search.posted);

	if (image_has_role(image, SITE_EDGE))
		return;
	if (binary->symbols.entries.size)
		plan_explain(
			image->no_edges,
			"this build of %s does not call its profiler hook for each state of the "
			"proxy thread; use a build with profiling and without link-time optimization",
			name_of(image));
	else
		plan_explain(
			image->no_edges,
			"this %s is stripped, and its code does not show the proxy thread's hooks "
			"beyond doubt; install its debug symbols or name them with --debug-file",
			name_of(image));
}

#define PLANNER(identify)                                                               \
	{                                                                               \
		identify, plan, true, &descriptor, .edges = (1 << EDGE_COUNT) - 1,      \
						   .is_used_by_fork = runs_nccl_threads \
	}

const struct planner nccl_planner = PLANNER(identify_nccl), rccl_planner = PLANNER(identify_rccl);
