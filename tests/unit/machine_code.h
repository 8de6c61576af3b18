/* A binary whose .text is the given bytes, or the given words of aarch64. */
#pragma once
#include "elf/binary.h"

enum { START = 0x1000 };

#define X86(bytes) \
	(&(struct binary){ .text = { (const uint8_t *)(bytes), START, sizeof(bytes) - 1 } })
#define ARM64(...)                                                                              \
	(&(struct binary){ .is_arm64 = true,                                                    \
			   .text = { (const uint8_t *)(const uint32_t[]){ __VA_ARGS__ }, START, \
				     sizeof((const uint32_t[]){ __VA_ARGS__ }) } })

#define RET "\xc3"
#define A64_RET 0xd65f03c0
