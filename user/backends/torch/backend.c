#include "backends/torch/backend.h"

#define NCCL_COMM_MAGIC UINT64_C(0x0280028002800280) /* an ncclComm's first word, in RCCL too */
#define MAX_TIMEOUT_MS (UINT64_C(1) << 42)	     /* a longer one is as good as none */

/* The values of TORCH_NCCL_ASYNC_ERROR_HANDLING with which a timeout ends the process. */
enum { HANDLING_TEAR_DOWN = 1, HANDLING_SKIP_CLEAN_UP = 3 };

enum group_outcome part_failure(const struct remote *remote, enum torch_part part)
{
	return remote->layout.proofs[part] == PROOF_HOLDS ? OUTCOME_TORN : OUTCOME_UNPROVEN;
}

enum group_outcome work_failure(const struct remote *remote, enum torch_part part)
{
	return part_failure(remote, part) == OUTCOME_TORN ? OUTCOME_WORK_TORN
							  : OUTCOME_WORK_UNPROVEN;
}

bool part_is_trusted(const struct remote *remote, enum torch_part part)
{
	return remote->layout.proofs[part] == PROOF_HOLDS || layout_is_listed(&remote->layout);
}

bool is_nccl_comm(struct remote *remote, uint64_t address)
{
	return remote_word(remote, address) == NCCL_COMM_MAGIC;
}

/* A backend's options have its name among their first members. */
bool is_nccl_options(struct remote *remote, uint64_t address)
{
	enum { FIRST = 16, LAST = 48, SIZE = 80 };
	struct object options;
	char name[TEXT_SIZE];

	if (!is_counted(remote, address) || !object_read(remote, address, SIZE, &options))
		return false;
	for (size_t offset = FIRST; offset <= LAST; offset += sizeof(uint64_t)) {
		if (string_read(remote, &options, offset, name) && starts_with(name, "nccl"))
			return true;
	}
	return false;
}

bool work_set_times(const struct remote *remote, struct seen_work *seen, uint64_t made_ns,
		    uint64_t timeout_ms, uint64_t error_handling)
{
	bool ends_job =
		error_handling == HANDLING_TEAR_DOWN || error_handling == HANDLING_SKIP_CLEAN_UP;

	seen->made_ns = made_ns - remote->clock_offset_ns;
	seen->work.timeout_ns =
		ends_job && timeout_ms < MAX_TIMEOUT_MS ? timeout_ms * NS_PER_MS : 0;
	/* No process has loaded PyTorch in the first second of its host. */
	return seen->made_ns > NS_PER_SEC && seen->made_ns <= now_ns() && (int64_t)timeout_ms > 0;
}

void pending_cut(struct seen_group *seen, size_t length)
{
	while (seen->pending.len > length)
		torch_work_free(&seen->pending.items[--seen->pending.len].work);
}
