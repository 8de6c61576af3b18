#include "backends/rocm/plan_callback.h"
#include "bpf/rocm_api.h"
#include "elf/analysis.h"
#include "elf/plan.h"
#include "elf/sandbox.h"
#include <errno.h>
#include <string.h>

static const uint64_t LIMIT_NS = 20 * NS_PER_SEC;

struct answer {
	uint64_t function_offset;
	struct image image;
};

/* 0 if there are none or several. */
static uint64_t find_by_name(const struct binary *binary, const char *name)
{
	struct symbol symbol;
	uint64_t found = 0;

	for (size_t cursor = 0; binary_next_symbol(binary, "", &cursor, &symbol);) {
		/* Neither a part that was split off nor something declared inside it. */
		if (!symbol.is_function || !strstr(symbol.name, name) || strchr(symbol.name, '.') ||
		    strstr(symbol.name, "ZN") > symbol.name + 1)
			continue;
		if (found && found != symbol.span.address)
			return 0;
		found = symbol.span.address;
	}
	return found;
}

static void plan_in_sandbox(const void *input, void *result)
{
	const struct callback_request *request = input;
	struct answer *answer = result;
	struct image *image = &answer->image;
	struct function function = {};
	struct binary binary;

	if (!binary_open(&binary, request->fd)) {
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

int callback_plan(const struct callback_request *request, struct probe_site *site,
		  uint64_t *function_offset)
{
	struct answer answer = {};
	int error = sandbox_run(&(struct sandbox_job){ .run = plan_in_sandbox,
						       .input = request,
						       .result = &answer,
						       .result_size = sizeof(answer),
						       .fds = &request->fd,
						       .fd_count = 1,
						       .deadline_ns = now_ns() + LIMIT_NS });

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
