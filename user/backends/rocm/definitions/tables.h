/* What the stages of this folder share: read.c fills the tables, link.c checks across them. */
#pragma once
#include "backends/rocm/definitions/blocks.h"
#include "backends/rocm/definitions/definitions.h"
#include "backends/rocm/definitions/document.h"
#include "backends/rocm/definitions/expression.h"
#include "base/hashmap.h"

enum {
	MAX_NAME_BYTES = 255,
	MAX_BINDINGS = 65536,	  /* ROCm's counter ids have 16 bits */
	IDS_OF_PROPERTIES = 36,	  /* that each architecture takes for the agent's properties */
	MAX_BOUND_TERMS = 500000, /* terms of expressions, once and again for each architecture */
	DESCRIPTION_BYTES_PER_TERM = 64, /* one description may serve many definitions */
	MAX_REFERENCE_DEPTH = 64,
	MAX_REPORTS = 20000,
};

enum form { FORM_NONE, FORM_LIST, FORM_MAP };

struct counter_entry {
	struct defined_counter public; /* first, so that the two convert */
	bool unnamed;
	bool malformed; /* found wrong while reading, and so on every architecture */
	VEC(struct binding *) bindings;
};

/* Whom and where a diagnostic is about. */
struct origin {
	unsigned file; /* index in tables.files */
	struct text_place place;
	struct counter_entry *counter; /* or NULL */
	uint32_t architecture;	       /* or 0 */
};

/* One entry of a counter: a hardware event or an expression, for some architectures. */
struct definition {
	struct origin origin;
	char *description;
	char *block; /* NULL unless it is a hardware event */
	struct text_place block_place;
	uint64_t event;
	char *text; /* NULL unless it is an expression */
	struct expression expression;
	struct text_place *term_places;
	unsigned dimensions; /* a bit for each that one of its architectures has */
};

/* What a name means on one architecture. */
struct binding {
	const char *name;
	uint32_t architecture;
	struct definition *definition;
	/* Set by link.c. */
	enum { BINDING_NEW, BINDING_OPEN, BINDING_LINKED } state;
	bool broken; /* must not be evaluated: this guards against cycles too */
	struct shape shape;
	/* The last term of its expression, or of the one that it is only another name for. */
	const struct term *result;
	unsigned depth;
};

struct tables {
	struct definitions_options options;
	VEC(char *) files;
	enum form form; /* of the last file */
	VEC(struct definition *) definitions;
	VEC(struct binding *) bindings;
	/* Counters by name; bindings and blocks by architecture and name; diagnostics by their
	 * text. */
	struct hashmap counter_index, binding_index, blocks, diagnostic_index;
	size_t ids; /* that ROCm gives out for it, duplicates and properties included */
	size_t bound_terms, reports;
	bool refused; /* a limit was passed: nothing more is read or reported */
};

/* tables.c */
struct counter_entry *counter_find(const struct definitions *set, const char *name);
struct counter_entry *counter_add(struct definitions *set, const char *name);
void counter_skip(struct definitions *set, struct counter_entry *counter, const char *format, ...)
	PRINTF(3);
/* As in ROCm, a built-in definition comes first. */
struct binding *binding_find(const struct definitions *set, const char *name,
			     uint32_t architecture);
void binding_add(struct definitions *set, struct definition *definition, uint32_t architecture);
/* Counts one more use of a definition against the limits. False once they are passed. */
bool charge_terms(struct definitions *set, const struct definition *definition,
		  struct text_place place);
/* Whether the set has a hardware counter in this block; with "", any counter at all. */
bool architecture_has(const struct definitions *set, uint32_t architecture, const char *block);
/* "gfx90a" is 0x90a. Returns 0 for anything that is not such a name. */
uint32_t architecture_parse(const char *text, size_t length);
/* Equal but for letter case, or for one character changed, added, dropped or moved by one. */
bool is_near(const char *a, const char *b);
void tables_free(struct tables *tables);

/* diagnostics.c. The message is "cause\tremedy". Both return whether it is an error. */
bool report_error(struct definitions *set, struct origin origin, const char *code,
		  const char *format, ...) PRINTF(4);
bool report_warning(struct definitions *set, struct origin origin, const char *code,
		    const char *format, ...) PRINTF(4);
void diagnostics_finish(struct definitions *set);

/* read.c */
void read_source(struct definitions *set, unsigned file, const char *text, size_t length);
/* link.c */
void link_definitions(struct definitions *set);
bool is_agent_property(const char *name);
struct origin origin_of_term(const struct binding *binding, const struct term *term);
/* shapes.c. Of a term that is not a name, given the shapes of those before it. */
struct shape shape_of_term(struct definitions *set, struct binding *binding,
			   const struct term *term, const struct shape *earlier);

static inline struct origin origin_at(struct origin origin, struct text_place place)
{
	origin.place = place;
	return origin;
}
