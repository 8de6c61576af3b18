#include "elf/analysis.h"
#include "elf/plan.h"
#include <errno.h>

void analysis_run(const struct analysis_input *input, struct analysis *analysis)
{
	struct image *image = &analysis->image;
	struct binary binary;
	int error = binary_open(&binary, input->fd);

	analysis->damaged = error == -EBADMSG;
	for (size_t i = 0; !error && !image->backend && i < backend_count; i++)
		if (planners[i] && planners[i]->identify(&binary))
			image->backend = i + 1;

	if (image->backend) {
		const struct planner *planner = planner_of(image);

		debug_reference_read(binary.elf, &image->reference);
		for (size_t i = 0; i < input->debug.count; i++)
			if (debug_file_adopt(&binary, input->debug.fds[i]))
				break;
		image->text_offset = binary.segment.p_offset;
		image->text_address = binary.segment.p_vaddr;
		image->text_size = binary.segment.p_filesz;
		planner->plan(&binary, image);
		image->wants_debug_file = planner->wants_debug_file &&
					  (planner->layout ? image->layout.source != LAYOUT_DWARF
							   : !image->site_count);
	}
	binary_close(&binary);
}
