#include "backends/nccl/dialect.h"
#include "backends/nccl/fields.h"
#include "backends/nccl/plan.h"
#include "model/nccl.h"

enum { MASK_BITS = 64, MAX_MASK_WORDS = 16 };

struct dialect dialect_of(const struct image *image)
{
	const struct field *fields = image->layout.fields;
	/* A mask has a bit for each channel that a communicator has room for. */
	unsigned room = fields[FIELD_COMM_CHANNELS].size / MAX(fields[FIELD_CHANNEL].size, 1);

	if (!is_rccl(image))
		return (struct dialect){ .mask_words = 1, .has_ll128_lines = true };
	return (struct dialect){ .mask_words = MIN(MAX(room / MASK_BITS, 1), MAX_MASK_WORDS),
				 .has_third_index = true,
				 .is_rccl = true,
				 .version_code = image->version_code };
}

/*
 * RCCL has renumbered all but the first five functions several times. Of those others, only its
 * all-to-all over rings reaches a proxy as anything but a send or a receive.
 */
uint8_t dialect_function(const struct dialect *dialect, uint8_t own, bool p2p, bool send)
{
	enum { PIVOT_UNTIL_2_27 = 8, PIVOT_IN_2_28 = 12 };
	unsigned minor = dialect->version_code / 100;

	if (!dialect->is_rccl)
		return own;
	if (p2p)
		return send ? FUNC_SEND : FUNC_RECV;
	if (own < FUNC_COLLECTIVE_COUNT)
		return own;
	if ((minor <= 227 && own == PIVOT_UNTIL_2_27) || (minor == 228 && own == PIVOT_IN_2_28))
		return FUNC_ALL_TO_ALL;
	return UNKNOWN_NUMBER;
}
