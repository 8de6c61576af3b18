/*
 * What the ranks of a job should have in common: libraries, driver, network and NCCL's variables.
 * Only those in setting_types are ever read, so no secret of a job reaches a snapshot.
 */
#pragma once
#include "base/base.h"

/* Places in setting_types. The environment's variables follow these. */
enum setting {
	SETTING_NETWORK, /* as NCCL names it: "IB", "Socket", or a plugin's name */
	SETTING_NCCL,
	SETTING_TORCH,
	SETTING_NET_PLUGIN,
	SETTING_TUNER_PLUGIN,
	SETTING_CUDA_RUNTIME,
	SETTING_CUDA_DRIVER,
	SETTING_KERNEL_DRIVER,
	SETTING_VERBS,
	SETTING_FABRIC,
	SETTING_CPU,
	SETTING_MTU,
	FIRST_VARIABLE,
	/* These rightly differ by rank, and are not compared. */
	FIRST_OWN_VARIABLE = FIRST_VARIABLE + 89,
	SETTING_COUNT = FIRST_OWN_VARIABLE + 2
};

/* What ranks come to disagree on if a setting differs between them. These are bits. */
enum setting_effect {
	AFFECTS_ALGORITHM = 1,
	AFFECTS_PROTOCOL = 2,
	AFFECTS_STEPS = 4,	 /* how a call is cut into channels and steps */
	AFFECTS_CONNECTIONS = 8, /* who connects to whom, and how */
	AFFECTS_NETWORK = 16,	 /* which one NCCL picks; SETTING_NETWORK has what came of it */
};

struct setting_type {
	const char *name;
	unsigned effects;
	/* What NCCL takes for a variable that is not set, where that is fixed; else NULL. */
	const char *fallback;
};

extern const struct setting_type setting_types[SETTING_COUNT];

enum { SETTING_VALUE_SIZE = 96 };

#define SOCKET_NETWORK "Socket"

/* Processes with equal settings share one, so it is counted. */
struct settings {
	uint64_t id;		     /* a hash of the values, the same on every host */
	char *values[SETTING_COUNT]; /* cleaned; NULL if not set or not known */
	bool has_variables;	     /* the environment was read, so NULL there means not set */
	/* A stored one has several records. As bits, those that it has and those that have come. */
	uint64_t parts, parts_seen;
	_Atomic unsigned owners;
};

struct settings *settings_new(void);
/* Cleans the value. One that is too long is cut, and ends in a hash of the whole. */
void settings_put(struct settings *settings, enum setting setting, const char *value);
/* Sets the id, after the last value. */
void settings_seal(struct settings *settings);
struct settings *settings_share(struct settings *settings);
/* Accepts NULL. It takes a void pointer so that a hash map can call it. */
void settings_release(void *settings);

/* SETTING_COUNT if there is none of that name. */
enum setting setting_named(const char *name);

struct process_state;

/* NULL if it is not known; "" for a variable that is not set, or a library of NCCL's that it lacks.
 */
const char *process_setting(const struct process_state *process, enum setting setting);
