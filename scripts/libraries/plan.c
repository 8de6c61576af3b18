/* Prints what ncclbpf makes of a file, as JSON: `plan [-d DEBUG_FILE] [-r ROOT] FILE`. */
#include "backends/nccl/layout_gaps.h"
#include "base/json.h"
#include "base/log.h"
#include "elf/image.h"
#include "model/probed.h"
#include <errno.h>
#include <fcntl.h>

#include <string.h>
#include <unistd.h>

static const char *const roles[SITE_ROLE_COUNT] = {
	[SITE_EDGE] = "edge",
	[SITE_THREAD_START] = "thread-start",
	[SITE_OP_POSTED] = "op-posted",
	[SITE_OP_DONE] = "op-done",
	[SITE_COLLECTIVE] = "collective",
};
static const char *const edges[] = { "IDLE",   "ACTIVE",     "SLEEP",	   "WAKEUP",
				     "APPEND", "APPEND_END", "IN_ARGUMENT" };

#define X(id, ...) #id,
static const char *const collectives[] = { COLLECTIVES(X) };
static const char *const fields[] = { LAYOUT_FIELDS(X) };
#undef X

static void put_site(struct json *plan, const struct probe_site *site)
{
	json_begin_object(plan, NULL);
	if (roles[site->role])
		json_put_text(plan, "role", roles[site->role]);
	else
		json_put_int(plan, "role", site->role);
	if (site->role == SITE_EDGE || site->role == SITE_COLLECTIVE)
		json_put_text(plan, "detail",
			      (site->role == SITE_EDGE ? edges : collectives)[site->detail]);
	else
		json_put_int(plan, "detail", site->detail);
	json_put_int(plan, "address", site->address);
	json_put_int(plan, "offset", site->offset);
	json_put_bool(plan, "emulated", site->emulated);
	json_end(plan);
}

static struct json *describe(const struct image *image)
{
	struct json *plan = json_new();

	json_put_text(plan, "library", image->library ? image->library->type->name : "none");
	json_put_text(plan, "version", image->version);
	json_put_int(plan, "version_code", image->version_code);
	json_begin_array(plan, "sites");
	for (uint32_t i = 0; i < image->site_count; i++)
		put_site(plan, &image->sites[i]);
	json_end(plan);
	json_begin_array(plan, "globals");
	for (int i = 0; i <= GLOBAL_LAST_WARNING; i++)
		json_put_int(plan, NULL, image->globals[i]);
	json_end(plan);
	json_put_text(plan, "layout_source", layout_source_name(image->layout.source) ?: "none");
	json_put_text(plan, "layout_gaps", layout_gaps(&image->layout).text);
	json_begin_object(plan, "layout");
	for (int id = 0; id < FIELD_COUNT; id++) {
		if (!image->layout.fields[id].size)
			continue;
		json_begin_array(plan, fields[id]);
		json_put_int(plan, NULL, image->layout.fields[id].offset);
		json_put_int(plan, NULL, image->layout.fields[id].size);
		json_end(plan);
	}
	json_end(plan);
	json_put_text(plan, "no_edges", image->no_edges);
	json_put_text(plan, "no_layout", image->no_layout);
	return plan;
}

int main(int argc, char **argv)
{
	struct image_request request = { .root = "/" };
	struct image image;

	for (int option; (option = getopt(argc, argv, "d:r:")) != -1;) {
		if (option == '?')
			return EXIT_USAGE;
		*(option == 'd' ? &request.debug_file : &request.root) = optarg;
	}
	if (optind != argc - 1)
		usage_error("usage: plan [-d DEBUG_FILE] [-r ROOT] FILE");

	request.path = argv[optind];
	char *path = xasprintf("%s/%s", request.root, request.path);
	request.fd = open(strcmp(request.root, "/") ? path : request.path, O_RDONLY);
	free(path);
	if (request.fd < 0 || image_analyze(&request, &image)) {
		log_error("read %s: %s", request.path,
			  request.fd < 0 ? strerror(errno) : image.no_edges);
		return EXIT_ERROR;
	}
	json_print_record(stdout, describe(&image));
	return fflush(stdout) != 0;
}
