/* How the tracer learns of jobs that start after it. */
#pragma once

enum following {
	FOLLOWS_NOTHING,    /* some new processes go untraced */
	FOLLOWS_BY_LISTING, /* the kernel tells it nothing, so it finds them seconds late */
	FOLLOWS_AT_ONCE,
};
