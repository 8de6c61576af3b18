/*
 * usage: on-node FOLDER COMMAND...
 * Runs a command as if on one of a job's nodes: in a mount namespace in which the files that the
 * launcher keeps in FOLDER are at their real paths.
 */
#include "common/fail.h"
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define CLASSES "/sys/class"

static void bind(const char *from, const char *to)
{
	if (mount(from, to, NULL, MS_BIND | MS_REC, NULL))
		die("cannot mount %s at %s: %m", from, to);
}

static void add_class(const char *name, const char *from)
{
	char to[PATH_MAX];

	snprintf(to, sizeof(to), CLASSES "/%s", name);
	if (mkdir(to, 0755))
		die("%s: %m", to);
	bind(from, to);
}

/* sysfs takes no new folder. So a tmpfs covers the classes, and each is mounted there again. */
static void cover_classes(void)
{
	DIR *classes = opendir(CLASSES);
	char from[PATH_MAX];

	if (!classes || mount("none", CLASSES, "tmpfs", 0, "mode=755"))
		die(CLASSES ": %m");
	for (const struct dirent *entry; (entry = readdir(classes));) {
		if (entry->d_type != DT_DIR || entry->d_name[0] == '.' ||
		    !strcmp(entry->d_name, "infiniband"))
			continue;
		snprintf(from, sizeof(from), "/proc/self/fd/%d/%s", dirfd(classes), entry->d_name);
		add_class(entry->d_name, from);
	}
	closedir(classes);
}

static const char *within(const char *folder, const char *path)
{
	static char joined[PATH_MAX];

	snprintf(joined, sizeof(joined), "%s%s", folder, path);
	return joined;
}

int main(int argc, char **argv)
{
	static const char *const covered[] = { "/sys/bus/pci/devices", "/proc/driver",
					       "/dev/kmsg" };

	if (argc < 3)
		die("usage: on-node FOLDER COMMAND...");
	if (unshare(CLONE_NEWNS) || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL))
		die("cannot make a mount namespace, which needs root: %m");
	cover_classes();
	add_class("infiniband", within(argv[1], CLASSES "/infiniband"));
	for (size_t i = 0; i < sizeof(covered) / sizeof(*covered); i++)
		bind(within(argv[1], covered[i]), covered[i]);
	setenv("NCCLBPF_HOST", basename(argv[1]), true);
	execvp(argv[2], argv + 2);
	die("%s: %m", argv[2]);
}
