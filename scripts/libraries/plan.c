/* Prints what ncclbpf makes of a file, as JSON: `plan [-d DEBUG_FILE] [-r ROOT] FILE`. */
#include "base/log.h"
#include "image/image.h"
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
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
static const char *const sources[] = { "none", "dwarf", "debug-file", "table" };

#define X(id, ...) #id,
static const char *const collectives[] = { COLLECTIVES(X) };
static const char *const fields[] = { LAYOUT_FIELDS(X) };
#undef X

static json_t *describe_site(const struct probe_site *site)
{
	json_t *role =
		roles[site->role] ? json_string(roles[site->role]) : json_integer(site->role);
	json_t *detail = site->role == SITE_EDGE	 ? json_string(edges[site->detail])
			 : site->role == SITE_COLLECTIVE ? json_string(collectives[site->detail])
							 : json_integer(site->detail);

	return json_pack("{so so sI sI sb}", "role", role, "detail", detail, "address",
			 (json_int_t)site->address, "offset", (json_int_t)site->offset, "emulated",
			 site->emulated);
}

static json_t *describe(const struct image *image)
{
	json_t *sites = json_array(), *globals = json_array(), *layout = json_object();

	for (uint32_t i = 0; i < image->site_count; i++)
		json_array_append_new(sites, describe_site(&image->sites[i]));
	for (int i = 0; i < GLOBAL_COUNT; i++)
		json_array_append_new(globals, json_integer(image->globals[i]));
	for (int id = 0; id < FIELD_COUNT; id++) {
		const struct field *field = &image->layout.fields[id];

		if (field->size)
			json_object_set_new(layout, fields[id],
					    json_pack("[ii]", field->offset, field->size));
	}
	return json_pack("{ss ss si so so ss so ss ss}", "library", library_name(image->library),
			 "version", image->version, "version_code", image->version_code, "sites",
			 sites, "globals", globals, "layout_source", sources[image->layout.source],
			 "layout", layout, "no_edges", image->no_edges, "no_layout",
			 image->no_layout);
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
	json_t *plan = describe(&image);
	json_dumpf(plan, stdout, 0);
	json_decref(plan);
	return puts("") < 0;
}
