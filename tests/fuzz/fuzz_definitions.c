/* Any text loads, prints and evaluates; a counter is skipped only where there is an error. */
#include "backends/rocm/definitions/definitions.h"
#include <assert.h>
#include <string.h>

static const char built_in[] =
	"SQ_WAVES: {description: d, architectures: {gfx90a/gfx942: {block: SQ, event: 1}}}\n"
	"CU_NUM: {description: d, architectures: {gfx942: {expression: simd_count/4}}}\n";

static void evaluate(const struct definitions *set, const char *name, const char *architecture)
{
	static const struct instance_value values[] = { { 0, 3 }, { 1, 0 }, { 1 << 12, 5 } };
	static const struct collected_counter collected[] = {
		{ "SQ_WAVES", values, 3 },
		{ "GRBM_COUNT", values, 2 },
		{ "simd_count", values, 1 },
	};
	struct evaluation result =
		definitions_evaluate(set, name, architecture, collected, ARRAY_LEN(collected));

	assert(!result.reason != !result.instances.len);
	evaluation_free(&result);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static struct definitions *base;
	struct definitions_source source = { "base", built_in, strlen(built_in) };

	if (!base)
		base = definitions_load(&source, 1, (struct definitions_options){ 0 });
	source = (struct definitions_source){ "input", size ? (const char *)data : "", size };

	struct definitions_options options = { size & 1 ? base : NULL, .strict = size & 2 };
	struct definitions *set = definitions_load(&source, 1, options);
	assert(set->errors || !set->skipped);
	vec_for_each (diagnostic, &set->diagnostics) {
		char *text = diagnostic_text(*diagnostic);

		assert((*diagnostic)->line && (*diagnostic)->column && !strchr(text, '\n'));
		free(text);
		json_free(diagnostic_record(*diagnostic));
	}
	vec_for_each (counter, &set->counters) {
		evaluate(set, (*counter)->name, "gfx942");
		evaluate(set, (*counter)->name, NULL);
	}
	definitions_free(set);
	return 0;
}
