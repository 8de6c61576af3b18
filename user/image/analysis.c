#include "image/analysis.h"
#include "image/plan.h"
#include <errno.h>

void analysis_run(const struct analysis_input *input, struct analysis *analysis)
{
	struct image *image = &analysis->image;
	struct binary binary;
	int error = binary_open(&binary, input->fd);

	analysis->damaged = error == -EBADMSG;
	for (int library = 0; !error && !image->library && library < LIBRARY_COUNT; library++)
		if (planners[library] && planners[library]->identify(&binary))
			image->library = library;

	if (image->library) {
		const struct planner *planner = planners[image->library];

		debug_reference_read(binary.elf, &analysis->reference);
		for (size_t i = 0; i < input->debug.count; i++)
			if (debug_file_adopt(&binary, input->debug.fds[i]))
				break;
		image->text_offset = binary.segment.p_offset;
		image->text_address = binary.segment.p_vaddr;
		planner->plan(&binary, image);
		analysis->wants_debug_file =
			planner->wants_debug_file &&
			(image_is_nccl(image) ? image->layout.source != LAYOUT_DWARF
					      : !image->site_count);
	}
	binary_close(&binary);
}
