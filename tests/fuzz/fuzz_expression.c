/* Any text parses to terms that refer only backwards, or else to exactly one error. */
#include "backends/rocm/definitions/expression.h"
#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(size + 1, 1), data, size);
	struct expression expression;
	size_t errors = 0;

	expression_parse(&expression, text);
	vec_for_each (problem, &expression.problems) {
		assert(problem->offset <= strlen(text) && *problem->cause && *problem->remedy);
		errors += problem->is_error;
	}
	assert(errors == !expression.terms.len);
	for (size_t i = 0; i < expression.terms.len; i++) {
		const struct term *term = &expression.terms.items[i];

		assert(term->offset < strlen(text));
		assert(term->kind < TERM_BINARY || (term->left < i && term->right < i));
	}
	expression_free(&expression);
	free(text);
	return 0;
}
