/* What the host says of a named rank's GPU and port, for people. */
#pragma once
#include "model/hardware.h"

typedef VEC(struct phrase) phrase_list;

/* Adds a line for each thing that is known, and one for what could not be read. */
void describe_hardware(const struct rank_id *who, phrase_list *lines);
