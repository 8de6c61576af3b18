/* The public functions of the stand-in HIP. A launch has none of its arguments. */
#pragma once

__attribute__((visibility("default"))) int hipLaunchKernel(void);
__attribute__((visibility("default"))) int hipGraphLaunch(void);
__attribute__((visibility("default"))) int hipStreamSynchronize(void *stream);
