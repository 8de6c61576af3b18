/* Puts probes on a profiler's callbacks, once their addresses are proven to be functions. */
#include "base/text.h"
#include "image/callback.h"
#include "rocm/profiler.h"
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Finds the code that is at an address, or else that of a file whose path has `name` in it. */
static int find_mapping(pid_t pid, uint64_t address, const char *name, struct module *module)
{
	FILE *maps = fopen(text_label("/proc/%d/maps", pid).text, "re");
	char *line = NULL, access[5];
	size_t size = 0;
	int result = maps ? -ENOENT : -ESRCH, path_at = 0;
	uint64_t offset, inode;

	while (maps && result && getline(&line, &size, maps) > 0) {
		if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
			   &module->start, &module->end, access, &offset, &inode, &path_at) != 5 ||
		    !inode || strcmp(access + 2, "xp") != 0)
			continue;
		line[strcspn(line, "\n")] = '\0';
		if (name ? !strstr(line + path_at, name)
			 : address < module->start || address >= module->end)
			continue;
		module->bias = module->start - offset;
		module->path = text_clean(line + path_at);
		result = 0;
	}
	free(line);
	if (maps)
		fclose(maps);
	return result;
}

/* A descriptor of that file, or -errno. The caller frees the module's path. */
static int open_code(pid_t pid, uint64_t address, const char *name, struct module *module)
{
	char path[96];
	struct stat file;
	int result = find_mapping(pid, address, name, module);

	if (result)
		return result;
	snprintf(path, sizeof(path), "/proc/%d/map_files/%" PRIx64 "-%" PRIx64, pid, module->start,
		 module->end);
	if (stat(path, &file)) {
		result = -errno;
	} else {
		module->device = file.st_dev;
		module->inode = file.st_ino;
		result = module_open(pid, module);
	}
	if (result < 0)
		free(module->path);
	return result;
}

/* A callback as it has been proven. */
struct proof {
	int file;
	struct module module; /* whose bias is from an offset in the file to an address */
	struct probe_site site;
	uint64_t address;
};

/* By its address, or if `library` is given by its name in that. 0 or -errno. */
static int prove(struct profiler *profiler, uint64_t address, const char *library, const char *name,
		 struct proof *proof)
{
	struct module *module = &proof->module;
	uint64_t offset = 0;

	pthread_mutex_unlock(&profiler->tracer->lock);
	int error = proof->file = open_code(profiler->pid, address, library, module);
	if (proof->file >= 0) {
		struct callback_request request = { proof->file, address - module->bias, name };

		error = callback_plan(&request, &proof->site, &offset);
		proof->address = module->bias + offset;
		uint64_t site = module->bias + proof->site.offset;
		if (!error && (site < module->start || site >= module->end))
			error = -ENOENT;
		if (error) {
			close(proof->file);
			free(module->path);
		}
	}
	pthread_mutex_lock(&profiler->tracer->lock);
	return error;
}

/* A site has one meaning. */
static bool is_probed(const struct traced_process *process, uint64_t address)
{
	vec_for_each (tracee, &process->tracees) {
		vec_for_each (site, &(*tracee)->uprobes.sites) {
			if ((*tracee)->uprobes.bias + site->address == address)
				return true;
		}
	}
	return false;
}

/* Uses up the proof. 0 or -errno. */
static int start_tracing(struct profiler *profiler, struct callback *callback, struct proof *proof)
{
	uint64_t address = proof->module.bias + proof->site.offset;
	int error = !profiler->lead				  ? -ESRCH
		    : is_probed(profiler->lead->process, address) ? -EBUSY
								  : 0;
	struct tracee *tracee = error ? NULL : profiler_add_satellite(profiler);

	if (!tracee) {
		close(proof->file);
		free(proof->module.path);
		return error ? error : -ENOSPC;
	}
	free(tracee->module.path);
	tracee->module.path = proof->module.path;
	tracee->uprobes.file = proof->file;
	tracee->uprobes.bias = address - proof->site.address;
	proof->site.detail = callback->kind;
	*vec_push(&tracee->uprobes.sites) = proof->site;
	tracee->rocm->learned_ns = callback->learned_ns;
	callback->tracee = tracee;
	tracee_rouse(tracee);
	return 0;
}

void callback_probe(struct profiler *profiler, size_t index)
{
	struct proof proof = { 0 };
	int error = prove(profiler, profiler->callbacks.items[index].address, NULL, NULL, &proof);
	struct callback *callback = &profiler->callbacks.items[index];

	if (!error)
		error = start_tracing(profiler, callback, &proof);
	callback->state = error ? CALLBACK_REFUSED : CALLBACK_PROBED;
	if (error)
		profiler_note(profiler,
			      "the values that go to its callback at %#" PRIx64
			      " cannot be read: %s",
			      callback->address,
			      !profiler->lead	 ? "it ended before a probe was in"
			      : error == -ENOENT ? "that is not the start of a function in a file"
						 : strerror(-error));
}

void callback_probe_rocprofv3(struct profiler *profiler)
{
	struct proof proof = { 0 };

	if (prove(profiler, 0, "/librocprofiler-sdk-tool.so", "counter_record_callback", &proof))
		return;
	struct callback *callback = callback_find(profiler, proof.address);
	if (!callback) {
		callback = vec_push(&profiler->callbacks);
		*callback = (struct callback){ proof.address, .kind = ROCM_EVENT_DISPATCH };
	}
	callback->state =
		start_tracing(profiler, callback, &proof) ? CALLBACK_REFUSED : CALLBACK_PROBED;
}
