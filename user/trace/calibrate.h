/* kernel_calibrate() without its messages, for `doctor`. */
#pragma once
#include "trace/kernel.h"

/*
 * Returns 0, -ENODATA or -ESTALE if the probes attach and do not fire, -ETIME if our clock is not
 * the kernel's, or another -errno. In every case `cleaning` is the task that takes the probes out.
 */
int calibrate(struct kernel *kernel, struct task **cleaning);
