/* NCCL's environment variables. */
#pragma once

/* Keeps NCCL to what the rig models. */
void environment_confine(void);
/* Passes on the rest of the options, for a rank that has joined its node. */
void environment_configure(void);
