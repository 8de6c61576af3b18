/* The reader of PyTorch's groups, over the memory of a process that the input makes up. */
#include "records/records.h"
#include "tests/fixtures/torch/image.h"

enum { MAX_READS = 1 << 17 };

static void check_record(UNUSED void *context, struct json *record)
{
	size_t length;

	json_finish(record, &length);
	if (length >= MAX_RECORD_BYTES)
		abort();
	json_free(record);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint8_t *bytes = memcpy(xcalloc(size + 1, 1), data, size);
	struct run *snapshot = xcalloc(1, sizeof(*snapshot));
	struct image_header header;

	if (image_load(bytes, size, &header)) {
		struct process_state *state = &run_add_process(snapshot, 1)->state;

		image_read(&header.build, NS_PER_SEC, state);
		if (image_reads > MAX_READS || (!state->torch.known && !state->torch.problem.text))
			abort();
		vec_for_each (group, &state->torch.groups) {
			if (group->rank < 0 || group->rank >= group->size ||
			    group->pending.len > MIN(group->pending_count, MAX_LISTED_WORK) ||
			    (group->pending_count && !group->pending.len))
				abort();
		}
		snapshot_write(snapshot, check_record, NULL);
	}
	run_free(snapshot);
	free(bytes);
	return 0;
}
