#include "backends/rocm/definitions/tables.h"
#include "base/file.h"
#include "base/log.h"
#include <string.h>
#include <unistd.h>

static void read_file(struct definitions *set, unsigned file, const char *path)
{
	/* One byte more than the limit shows that it is passed, and one is for the NUL. */
	size_t size = DOCUMENT_MAX_BYTES + 2;
	char *text = xcalloc(size, 1);
	ssize_t length = file_read(text, size, "%s", strcmp(path, "-") ? path : "/dev/stdin");

	if (length < 0)
		report_error(set, (struct origin){ .file = file }, "unreadable",
			     "cannot read the file: %s\tcheck its path and its permissions",
			     strerror(-length));
	else
		read_source(set, file, text, length);
	free(text);
}

struct definitions *definitions_load(const struct definitions_source *sources, size_t count,
				     struct definitions_options options)
{
	struct definitions *set = xcalloc(1, sizeof(*set));

	set->tables = xcalloc(1, sizeof(*set->tables));
	set->tables->options = options;
	for (size_t i = 0; i < count; i++) {
		*vec_push(&set->tables->files) = xstrdup(sources[i].name);
		if (sources[i].text)
			read_source(set, i, sources[i].text, sources[i].length);
		else
			read_file(set, i, sources[i].name);
	}
	link_definitions(set);
	diagnostics_finish(set);
	return set;
}

void definitions_free(struct definitions *set)
{
	if (!set)
		return;
	vec_for_each (diagnostic, &set->diagnostics) {
		free((*diagnostic)->cause);
		free((*diagnostic)->remedy);
		vec_free(&(*diagnostic)->architectures);
		free(*diagnostic);
	}
	vec_free(&set->diagnostics);
	vec_free(&set->counters);
	tables_free(set->tables);
	free(set);
}

static char *find_in(const char *folder, size_t length, const char *below)
{
	static const char *const names[] = { "counter_defs.yaml", "config.yaml" };

	for (size_t i = 0; length && i < ARRAY_LEN(names); i++) {
		char *path = xasprintf("%.*s%s/%s", (int)length, folder, below, names[i]);

		if (!access(path, F_OK))
			return path;
		free(path);
	}
	return NULL;
}

char *definitions_installed_path(void)
{
	const char *folders = getenv("ROCPROFILER_METRICS_PATH"), *root = getenv("ROCM_PATH");
	char *path = NULL;

	while (!path && folders && *folders) {
		size_t length = strcspn(folders, ":");

		path = find_in(folders, length, "");
		folders += length + (folders[length] == ':');
	}
	if (!root || !*root)
		root = "/opt/rocm";
	return path ? path : find_in(root, strlen(root), "/share/rocprofiler-sdk");
}

/* A flaw in one built-in counter is not the user's to mend, and concerns only those that use it. */
struct definitions *definitions_load_base(const char *path)
{
	struct definitions *base = definitions_load(&(struct definitions_source){ .name = path }, 1,
						    (struct definitions_options){ 0 });

	if (base->skipped < base->counters.len)
		return base;
	vec_for_each (diagnostic, &base->diagnostics) {
		if ((*diagnostic)->is_error) {
			char *text = diagnostic_text(*diagnostic);

			log_error("%s", text);
			free(text);
			break;
		}
	}
	log_error("cannot use %s as the built-in definitions: it has no valid counter; "
		  "name ROCm's counter_defs.yaml with --base",
		  path);
	definitions_free(base);
	return NULL;
}
