/* The public calls that move data. */
#include "backends/nccl/plan.h"
#include "base/text.h"
#include <string.h>

static const struct {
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

	if (strncmp(symbol, "nccl", strlen("nccl")) != 0)
		return COLLECTIVE_COUNT;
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

/*
 * Whether it hands on to another form of the same collective, which then counts the call. Where the
 * library's own calls are left out, only a jump does: it keeps the application's return address.
 */
static bool forwards(const struct search *search, const struct entry_point *entry,
		     const entry_list *entries)
{
	vec_for_each (other, entries) {
		if (other == entry ||
		    strcmp(collectives[other->id].name, collectives[entry->id].name) != 0)
			continue;
		vec_for_each (instruction, &entry->function.code)
			if (instruction_callee(search->binary, instruction) ==
				    other->function.span.address &&
			    (instruction->flow != FLOW_CALL || !search->image->own_code_size))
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

/* Returns false if the calls can no longer all be counted. */
static bool add_entry(const struct binary *binary, entry_list *entries, enum collective id,
		      struct span span)
{
	enum { MAX_ENTRIES = 4 * COLLECTIVE_COUNT };

	if (id == COLLECTIVE_COUNT || has_entry(entries, span.address))
		return true;
	struct entry_point *entry = vec_push(entries);
	entry->id = id;
	return entries->len <= MAX_ENTRIES && function_decode(binary, span, &entry->function);
}

static bool find_by_symbols(const struct binary *binary, entry_list *entries)
{
	struct symbol symbol;

	for (size_t cursor = 0; binary_next_symbol(binary, "nccl", &cursor, &symbol);)
		if (symbol.is_function &&
		    !add_entry(binary, entries, collective_of(symbol.name), symbol.span))
			return false;
	return true;
}

/* A bit for each collective whose name the function passes on, as each public call does to NVTX. */
static unsigned names_passed(const struct binary *binary, const struct function *function)
{
	unsigned found = 0;

	vec_for_each (call, &function->code)
		for (int i = 0; call->flow == FLOW_CALL && i < TRACKED_ARGUMENTS; i++)
			if (call->arguments[i].base == BASE_CONSTANT)
				found |= 1U << collective_of(
						 binary_string(binary, call->arguments[i].offset));
	return found & ~(1U << COLLECTIVE_COUNT);
}

/* How many public calls the file has, going by the names among its strings. */
static size_t count_names(const struct binary *binary)
{
	size_t count = 0;

	for (int form = 0; form < 2 * COLLECTIVE_COUNT; form++) {
		struct label name = text_label("nccl%s%s", collectives[form / 2].name,
					       form % 2 ? "Config" : "");

		count += form / 2 != COLLECTIVE_BCAST &&
			 binary_find_text(binary, name.text, strlen(name.text) + 1, 0);
	}
	return count;
}

/* For a stripped file that exports none of them. Each calls ncclEnqueueCheck() itself. */
static bool find_by_code(const struct binary *binary, struct span range, entry_list *entries)
{
	struct span enqueue = function_with_text(binary, range, "%s: opCount %lx sendbuff %p");
	function_list callers = {};
	bool complete = enqueue.size && functions_using(binary, range, enqueue.address, &callers);

	vec_for_each (caller, &callers) {
		unsigned names = names_passed(binary, caller);

		if (names)
			complete &= powerof2(names) &&
				    add_entry(binary, entries, __builtin_ctz(names), caller->span);
	}
	functions_free(&callers);
	return complete && entries->len == count_names(binary);
}

/* Linked into something larger, RCCL shares its code segment with those who call it. */
static bool is_rccl_alone(const struct binary *binary)
{
	struct section dynamic = elf_section(binary->elf, ".dynamic");
	const struct section *names = &binary->dynamic.names;
	Elf64_Dyn entry;

	for (uint64_t at = 0; at + sizeof(entry) <= dynamic.size; at += sizeof(entry)) {
		memcpy(&entry, dynamic.bytes + at, sizeof(entry));
		if (entry.d_tag == DT_SONAME && entry.d_un.d_val < names->size)
			return !strncmp((const char *)names->bytes + entry.d_un.d_val, "librccl",
					strlen("librccl"));
	}
	return false;
}

/* The return address counts as the first argument on the stack. */
static unsigned arguments_read(const struct search *search, enum collective id)
{
	unsigned count = collectives[id].comm + 1;

	return search->image->own_code_size ? MAX(count, argument_registers(search->binary) + 1)
					    : count;
}

void nccl_plan_calls(const struct search *search)
{
	const struct binary *binary = search->binary;
	struct image *image = search->image;
	entry_list entries = {};
	bool complete = find_by_symbols(binary, &entries);

	if (is_rccl(image) && is_rccl_alone(binary))
		image->own_code_size = binary->segment.p_filesz;
	if (!entries.len && !is_rccl(image))
		complete = find_by_code(binary, search->range, &entries);
	vec_for_each (entry, &entries)
		if (complete && !forwards(search, entry, &entries))
			complete = plan_entry(binary, image, &entry->function,
					      arguments_read(search, entry->id), SITE_COLLECTIVE,
					      entry->id);
	if (!complete)
		plan_drop_role(image, SITE_COLLECTIVE);
	vec_for_each (entry, &entries)
		function_free(&entry->function);
	vec_free(&entries);
}
