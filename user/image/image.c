/* The privileged side of the analysis: it parses nothing but the program headers. */
#include "base/log.h"
#include "bpf/rocm_api.h"
#include "image/analysis.h"
#include "image/nccl.h"
#include "image/sandbox.h"
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Seconds. Generous, since the first read of a file may cross a busy network. */
enum { ANALYSIS_LIMIT = 20, DEBUG_LOOKUP_LIMIT = 2, MAX_SEGMENTS = 64 };

bool image_has_role(const struct image *image, enum site_role role)
{
	for (uint32_t i = 0; i < image->site_count; i++)
		if (image->sites[i].role == role ||
		    (image->sites[i].role == SITE_API && role == SITE_EDGE))
			return true;
	return false;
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
	       (site->role != SITE_API || (site->detail & API_FUNCTION) < ROCM_FUNCTION_COUNT) &&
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
	if (image->library == LIBRARY_HPX)
		return !edges || edges == (1 << EDGE_IDLE | 1 << EDGE_ACTIVE);
	return !edges || edges == (1 << EDGE_COUNT) - 1;
}

static bool addresses_are_sound(const struct image *image, int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MAX_SEGMENTS];
	struct stat file;
	bool sites = false, globals[GLOBAL_COUNT] = {};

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
		    segment->p_vaddr == image->text_address)
			sites = sites_are_sound(image, segment);
		for (int i = 0; i < GLOBAL_COUNT; i++)
			globals[i] |= segment->p_flags & PF_W &&
				      image->globals[i] - segment->p_vaddr < segment->p_memsz;
	}
	for (int i = 0; i < GLOBAL_COUNT; i++)
		if (image->globals[i] && !globals[i])
			return false;
	return sites;
}

bool image_is_sound(const struct image *image, int fd)
{
	return (unsigned)image->library < LIBRARY_COUNT && image->site_count <= MAX_SITES &&
	       is_text(image->version, sizeof(image->version)) &&
	       is_text(image->no_edges, sizeof(image->no_edges)) &&
	       is_text(image->no_layout, sizeof(image->no_layout)) &&
	       is_text(image->no_calls, sizeof(image->no_calls)) &&
	       (unsigned)image->layout.source <= LAYOUT_TABLE && layout_is_sound(&image->layout) &&
	       addresses_are_sound(image, fd);
}

static void run(const void *input, void *analysis)
{
	analysis_run(input, analysis);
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
	if (analysis->damaged ||
	    (analysis->image.library && !image_is_sound(&analysis->image, input->fd)))
		return -EBADMSG;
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
	else
		plan_explain(image->no_edges,
			     "cannot start a sandbox to read the file in: %s; allow the tracer to "
			     "fork and to use seccomp",
			     strerror(-error));
	memcpy(image->no_layout, image->no_edges, sizeof(image->no_layout));
}

int image_analyze(const struct image_request *request, struct image *image)
{
	struct analysis_input input = { .fd = request->fd };
	struct analysis analysis;
	int error = analyze(&input, &analysis);

	*image = (struct image){};
	if (error)
		explain_failure(image, error);
	if (error || !analysis.image.library)
		return error;
	*image = analysis.image;
	if (!analysis.wants_debug_file)
		return 0;

	/* A debug file that is damaged costs only what it would have added. */
	debug_files_open(request, &analysis.reference, now_ns() + DEBUG_LOOKUP_LIMIT * NS_PER_SEC,
			 &input.debug);
	if (input.debug.count && !analyze(&input, &analysis) &&
	    analysis.image.library == image->library)
		*image = analysis.image;
	if (request->debug_file && image_is_nccl(image) &&
	    image->layout.source != LAYOUT_DEBUG_FILE)
		log_warning(
			"use %s for %s: it cannot be read, lacks DWARF, or is of another build; "
			"give --debug-file the one that belongs to this %s",
			request->debug_file, request->path, library_name(image->library));
	debug_files_close(&input.debug);
	return 0;
}
