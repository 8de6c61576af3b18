#include "proc/machine.h"
#include "base/file.h"
#include "model/rank.h"
#include <ctype.h>
#include <string.h>
#include <sys/utsname.h>

/* "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.54.15  Release Build ..." */
static void put_driver(struct settings *settings)
{
	char text[512], *rest = text;

	if (file_read(text, sizeof(text), "/proc/driver/nvidia/version") <= 0 &&
	    file_read(text, sizeof(text), "/sys/module/amdgpu/version") <= 0)
		return;
	text[strcspn(text, "\n")] = '\0';
	for (const char *word; (word = strsep(&rest, " "));) {
		if (isdigit((unsigned char)*word) && strchr(word, '.')) {
			settings_put(settings, SETTING_KERNEL_DRIVER, word);
			return;
		}
	}
}

/* NCCL tunes by the architecture and the vendor. */
static void put_cpu(struct settings *settings)
{
	char text[256];
	struct utsname system;
	const char *vendor = file_read(text, sizeof(text), "/proc/cpuinfo") > 0
				     ? file_value(text, "vendor_id\t:")
				     : NULL;

	if (!uname(&system))
		settings_put(settings, SETTING_CPU,
			     phrase("%s%s%.*s", system.machine, vendor ? " " : "",
				    (int)strcspn(vendor ?: "", "\n"), vendor ?: "")
				     .text);
}

void machine_read_settings(struct settings *settings)
{
	put_driver(settings);
	put_cpu(settings);
}
