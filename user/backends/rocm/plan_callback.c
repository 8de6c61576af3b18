#include "backends/rocm/plan_callback.h"
#include "base/text.h"
#include "bpf/rocm_api.h"
#include "elf/analysis.h"
#include "elf/debug_file.h"
#include "elf/plan.h"
#include "elf/sandbox.h"
#include "elf/symbolizer.h"
#include <errno.h>
#include <string.h>

static const uint64_t LIMIT_NS = 20 * NS_PER_SEC;

struct question {
	const struct callback_request *request;
	struct debug_files debug;
};

struct answer {
	uint64_t function_offset;
	struct image image;
};

/* Link-time optimisation renames a whole function so. Any other suffix marks a part or a variant.
 */
static bool is_whole_function(const char *suffix)
{
	return !*suffix || ((starts_with(suffix, ".llvm.") || starts_with(suffix, ".lto_priv.")) &&
			    !strstr(suffix, ".cold"));
}

/* Whether the symbol is a function of exactly this name, in any namespace. */
static bool has_name(const struct symbol *symbol, const char *name)
{
	char plain[256];

	if (!symbol->is_function || !strstr(symbol->name, name) ||
	    !is_whole_function(strchrnul(symbol->name, '.')))
		return false;
	symbol_for_people(symbol->name, plain, sizeof(plain));

	const char *scope_end = strrchr(plain, ':');
	return !strcmp(scope_end ? scope_end + 1 : plain, name);
}

/* 0 if there are none or several. */
static uint64_t find_by_name(const struct binary *binary, const char *name)
{
	struct symbol symbol;
	uint64_t found = 0;

	for (size_t cursor = 0; binary_next_symbol(binary, "", &cursor, &symbol);) {
		if (!has_name(&symbol, name))
			continue;
		if (found && found != symbol.span.address)
			return 0;
		found = symbol.span.address;
	}
	return found;
}

static void plan_in_sandbox(const void *input, void *result)
{
	const struct question *question = input;
	const struct callback_request *request = question->request;
	struct answer *answer = result;
	struct image *image = &answer->image;
	struct function function = {};
	struct binary binary;

	if (!binary_open(&binary, request->fd)) {
		debug_reference_read(binary.elf, &image->reference);
		for (size_t i = 0; i < question->debug.count && !binary.debug; i++)
			debug_file_adopt(&binary, question->debug.fds[i]);

		uint64_t shift = binary.segment.p_vaddr - binary.segment.p_offset;
		uint64_t address = request->name ? find_by_name(&binary, request->name)
						 : request->offset + shift;
		struct span span = binary_function_at(&binary, address);

		image->backend = request->backend;
		image->text_offset = binary.segment.p_offset;
		image->text_address = binary.segment.p_vaddr;
		answer->function_offset = address - shift;
		if (span.size && span.address == address &&
		    function_decode(&binary, span, &function))
			plan_entry(&binary, image, &function, ROCM_ARGUMENTS + 1, SITE_RECORDS, 0);
	}
	function_free(&function);
	binary_close(&binary);
}

static int ask(const struct question *question, struct answer *answer)
{
	int fds[1 + MAX_DEBUG_FILES] = { question->request->fd };

	memcpy(fds + 1, question->debug.fds, question->debug.count * sizeof(*fds));
	*answer = (struct answer){};
	return sandbox_run(&(struct sandbox_job){ .run = plan_in_sandbox,
						  .input = question,
						  .result = answer,
						  .result_size = sizeof(*answer),
						  .fds = fds,
						  .fd_count = 1 + question->debug.count,
						  .deadline_ns = now_ns() + LIMIT_NS });
}

int callback_plan(const struct callback_request *request, struct probe_site *site,
		  uint64_t *function_offset)
{
	struct question question = { .request = request };
	struct answer answer;
	int error = ask(&question, &answer);

	if (!error && request->name && !answer.image.site_count) {
		debug_files_open(&(struct image_request){ request->fd, request->path,
							  .root = request->root },
				 &answer.image.reference, &question.debug);
		error = question.debug.count ? ask(&question, &answer) : 0;
		debug_files_close(&question.debug);
	}
	if (error)
		return error;
	if (answer.image.backend != request->backend || answer.image.site_count != 1 ||
	    answer.image.sites[0].role != SITE_RECORDS ||
	    !image_is_sound(&answer.image, request->fd))
		return -ENOENT;
	*site = answer.image.sites[0];
	*function_offset = answer.function_offset;
	return 0;
}
