/* The privileged side of the analysis: it parses nothing but the program headers. */
#include "base/log.h"
#include "elf/analysis.h"
#include "elf/plan.h"
#include "elf/sandbox.h"
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Seconds. Generous, since the first read of a file may cross a busy network. */
enum { ANALYSIS_LIMIT = 20, MAX_SEGMENTS = 64 };

bool image_has_role(const struct image *image, enum site_role role)
{
	for (uint32_t i = 0; i < image->site_count; i++)
		if (image->sites[i].role == role ||
		    (image->sites[i].role == SITE_API && role == SITE_EDGE))
			return true;
	return false;
}

void image_explain(const struct image *image, pid_t pid, note_list *notes)
{
	if (image->no_calls[0])
		NOTE(notes, pid, "no-call-sites", "calls cannot be traced: %s", image->no_calls);
	if (image->no_edges[0])
		NOTE(notes, pid, "no-state-sites", "thread states cannot be traced: %s",
		     image->no_edges);
	if (image->no_layout[0])
		NOTE(notes, pid, "no-layout", "ranks, communicators and waits cannot be read: %s",
		     image->no_layout);
}

static bool is_text(const char *text, size_t size)
{
	for (size_t i = 0; i < size && text[i] != '\0'; i++)
		if (text[i] < ' ' || text[i] > '~')
			return false;
	return memchr(text, '\0', size);
}

static bool site_is_sound(const struct image *image, const struct probe_site *site,
			  const Elf64_Phdr *segment)
{
	uint64_t inside = site->offset - segment->p_offset;
	uint8_t emulated;

	memcpy(&emulated, &site->emulated, sizeof(emulated));
	for (const struct probe_site *other = image->sites; other < site; other++)
		if (other->offset == site->offset && other->role == site->role)
			return false;
	return inside < segment->p_filesz && site->address == segment->p_vaddr + inside &&
	       emulated <= 1 && site->role != SITE_NONE && site->role < SITE_ROLE_COUNT &&
	       (site->role != SITE_EDGE || site->detail <= EDGE_IN_ARGUMENT) &&
	       (site->role != SITE_API ||
		(site->detail & planner_of(image)->api_mask) < planner_of(image)->api_functions) &&
	       (site->role != SITE_COLLECTIVE || site->detail < COLLECTIVE_COUNT);
}

static bool sites_are_sound(const struct image *image, const Elf64_Phdr *segment)
{
	unsigned edges = 0;

	for (uint32_t i = 0; i < image->site_count; i++) {
		if (!site_is_sound(image, &image->sites[i], segment))
			return false;
		if (image->sites[i].role == SITE_EDGE)
			edges |= 1 << image->sites[i].detail;
	}
	if (edges & 1 << EDGE_IN_ARGUMENT)
		edges = (edges ^ 1 << EDGE_IN_ARGUMENT) | 1 << EDGE_IDLE | 1 << EDGE_ACTIVE;
	return !edges || edges == planner_of(image)->edges;
}

static bool addresses_are_sound(const struct image *image, int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MAX_SEGMENTS];
	struct stat file;
	bool sites = false, globals[MAX_GLOBALS] = {};

	if (fstat(fd, &file) || pread(fd, &header, sizeof(header), 0) != sizeof(header))
		return false;
	size_t count = MIN(header.e_phnum, MAX_SEGMENTS), size = count * sizeof(*segments);
	if (pread(fd, segments, size, header.e_phoff) != (ssize_t)size)
		return false;

	for (const Elf64_Phdr *segment = segments; segment < segments + count; segment++) {
		if (segment->p_type != PT_LOAD || segment->p_offset > (uint64_t)file.st_size ||
		    segment->p_filesz > file.st_size - segment->p_offset)
			continue;
		if (segment->p_flags & PF_X && segment->p_offset == image->text_offset &&
		    segment->p_vaddr == image->text_address &&
		    image->text_size <= segment->p_filesz)
			sites = sites_are_sound(image, segment);
		for (int i = 0; i < MAX_GLOBALS; i++)
			globals[i] |= segment->p_flags & PF_W &&
				      image->globals[i] - segment->p_vaddr < segment->p_memsz;
	}
	for (int i = 0; i < MAX_GLOBALS; i++)
		if (image->globals[i] && !globals[i])
			return false;
	return sites;
}

bool image_is_sound(const struct image *image, int fd)
{
	return image->backend - 1 < backend_count && planner_of(image) &&
	       image->site_count <= MAX_SITES && is_text(image->version, sizeof(image->version)) &&
	       is_text(image->no_edges, sizeof(image->no_edges)) &&
	       is_text(image->no_layout, sizeof(image->no_layout)) &&
	       is_text(image->no_calls, sizeof(image->no_calls)) &&
	       (unsigned)image->layout.source < LAYOUT_SOURCE_COUNT &&
	       (planner_of(image)->layout
			? layout_is_sound(planner_of(image)->layout, &image->layout)
			: !image->layout.source) &&
	       addresses_are_sound(image, fd);
}

static void run(const void *input, void *analysis)
{
	analysis_run(input, analysis);
}

static unsigned features_of(const struct image *image)
{
	return (image_has_role(image, SITE_EDGE) ? FEATURE_STATES : 0) |
	       (image_has_role(image, SITE_OP_DONE) ? FEATURE_OPERATIONS : 0) |
	       (image_has_role(image, SITE_COLLECTIVE) ? FEATURE_COLLECTIVES : 0) |
	       (image_has_role(image, SITE_API) ? FEATURE_API : 0);
}

static int analyze(const struct analysis_input *input, struct analysis *analysis)
{
	int fds[1 + MAX_DEBUG_FILES] = { input->fd };

	memcpy(fds + 1, input->debug.fds, sizeof(input->debug.fds));
	memset(analysis, 0, sizeof(*analysis));
	int error = sandbox_run(&(struct sandbox_job){
		.run = run,
		.input = input,
		.result = analysis,
		.result_size = sizeof(*analysis),
		.fds = fds,
		.fd_count = 1 + input->debug.count,
		.deadline_ns = now_ns() + ANALYSIS_LIMIT * NS_PER_SEC,
	});
	if (error)
		return error;
	struct image *image = &analysis->image;
	if (analysis->damaged || (image->backend && !image_is_sound(image, input->fd)))
		return -EBADMSG;
	if (image->backend)
		image->library = library_get(library_types[image->backend - 1], image->version,
					     features_of(image));
	else
		memset(image, 0, sizeof(*image));
	return 0;
}

static void explain_failure(struct image *image, int error)
{
	if (error == -EBADMSG || error == -ECHILD)
		plan_explain(image->no_edges, "the file is damaged or cut short; reinstall it");
	else if (error == -ETIMEDOUT)
		plan_explain(image->no_edges,
			     "reading the file took over %d s; check its file system",
			     ANALYSIS_LIMIT);
	else if (is_shortage(error))
		plan_explain(
			image->no_edges,
			"cannot start a sandbox to read the file in: %s; raise the tracer's limits",
			strerror(-error));
	else
		plan_explain(image->no_edges,
			     "cannot start a sandbox to read the file in: %s; allow the tracer to "
			     "fork and to use seccomp",
			     strerror(-error));
	memcpy(image->no_layout, image->no_edges, sizeof(image->no_layout));
}

int image_analyze_alone(const struct image_request *request, struct image *image)
{
	struct analysis analysis;
	int error = analyze(&(struct analysis_input){ .fd = request->fd }, &analysis);

	memset(image, 0, sizeof(*image));
	if (error)
		explain_failure(image, error);
	else
		memcpy(image, &analysis.image, sizeof(*image));
	return error;
}

/* A debug file that is damaged costs only what it would have added. */
int image_add_debug(const struct image_request *request, const struct debug_files *files,
		    struct image *image)
{
	struct analysis analysis;
	int error = files->count
			    ? analyze(&(struct analysis_input){ request->fd, *files }, &analysis)
			    : -ENOENT;

	if (is_shortage(error))
		return error;
	if (!error && analysis.image.backend == image->backend)
		memcpy(image, &analysis.image, sizeof(*image));
	if (request->debug_file && planner_of(image)->layout &&
	    image->layout.source != LAYOUT_DEBUG_FILE)
		log_warning(
			"use %s for %s: it cannot be read, lacks DWARF, or is of another build; "
			"give --debug-file the one that belongs to this %s",
			request->debug_file, request->path, image->library->type->name);
	return 0;
}

int image_analyze(const struct image_request *request, struct image *image)
{
	struct debug_files files;
	int error = image_analyze_alone(request, image);

	if (error || !image->wants_debug_file)
		return error;
	debug_files_open(request, &image->reference, &files);
	error = image_add_debug(request, &files, image);
	debug_files_close(&files);
	return error;
}
