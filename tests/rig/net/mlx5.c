/* A stand-in libmlx5, so that NCCL never hands the stand-in adapters to a real one. */
#include <stdbool.h>

/* The adapters have none of mlx5's own features. */
bool mlx5dv_is_supported(void)
{
	return false;
}
