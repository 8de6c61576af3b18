/* The settings that all processes of this host have. */
#pragma once
#include "model/settings.h"

/* Puts its GPU driver's version, if it has one, and its kind of CPU. */
void machine_read_settings(struct settings *settings);
