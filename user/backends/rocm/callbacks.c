/* Puts probes on a profiler's callbacks, once their addresses are proven to be functions. */
#include "backends/rocm/plan_callback.h"
#include "backends/rocm/profiler.h"
#include "base/text.h"
#include "proc/maps.h"
#include "proc/status.h"
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define TOOL_LIBRARY "librocprofiler-sdk-tool.so"
#define TOOL_CALLBACK "counter_record_callback"

/* A version may follow the name, and the kernel's mark of a deleted file. */
static bool is_library_named(const char *path, const char *name)
{
	const char *rest = basename(path);

	if (!starts_with(rest, name))
		return false;
	rest += strlen(name);
	rest += strspn(rest, ".0123456789");
	return !*rest || !strcmp(rest, " (deleted)");
}

/* Finds the code that is at an address, or else that of the library of this name. */
static int find_mapping(pid_t pid, uint64_t address, const char *name, struct module *module)
{
	struct maps maps;
	struct mapping mapping;
	int result = maps_open(&maps, pid) ?: -ENOENT;

	while (result && maps_next(&maps, &mapping)) {
		if (!mapping_is_code(&mapping) ||
		    (name ? !is_library_named(mapping.path, name)
			  : address < mapping.start || address >= mapping.end))
			continue;
		*module = (struct module){ .path = text_clean(mapping.path),
					   .bias = mapping.start - mapping.offset,
					   .start = mapping.start,
					   .end = mapping.end };
		result = 0;
	}
	maps_close(&maps);
	return result;
}

/* A descriptor of that file, or -errno. The caller frees the module's path. */
static int open_code(pid_t pid, uint64_t address, const char *name, struct module *module)
{
	struct stat file;
	int result = find_mapping(pid, address, name, module);

	if (result)
		return result;
	result = mapped_file_stat(pid, module->start, module->end, &file);
	if (!result) {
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

	tracer_unlock(profiler->tracer);
	int error = proof->file = open_code(profiler->pid, address, library, module);
	if (proof->file >= 0) {
		struct label root = root_path(profiler->pid);
		struct callback_request request = { proof->file,  address - module->bias,
						    name,	  profiler->backend,
						    module->path, root.text };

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
	tracer_lock(profiler->tracer);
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
	struct tracee *tracee = error ? NULL : profiler_add_auxiliary(profiler);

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
	part_of(tracee)->learned_ns = callback->learned_ns;
	callback->tracee = tracee;
	tracee_start(tracee);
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
		profiler_note(profiler, "callback-unprobed",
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
	int error = prove(profiler, 0, TOOL_LIBRARY, TOOL_CALLBACK, &proof);

	if (error) {
		/* A mapping has an end, so without one the process is not rocprofv3's. */
		profiler->tool_error = proof.module.end ? error : 0;
		return;
	}
	struct callback *callback = callback_find(profiler, proof.address);
	if (!callback) {
		callback = vec_push(&profiler->callbacks);
		*callback = (struct callback){ proof.address, .kind = ROCM_EVENT_DISPATCH };
	}
	profiler->tool_error = start_tracing(profiler, callback, &proof);
	callback->state = profiler->tool_error ? CALLBACK_REFUSED : CALLBACK_PROBED;
}

void callback_explain_rocprofv3(const struct profiler *profiler, note_list *notes)
{
	int error = profiler->tool_error;

	vec_for_each (callback, &profiler->callbacks) {
		if (callback->kind == ROCM_EVENT_DISPATCH && callback->learned_ns)
			return; /* its configuration was seen, so its name is not needed */
	}
	if (error && error != -ESRCH)
		NOTE(notes, profiler->pid, "callback-unfound",
		     "any counter values that rocprofv3 collects cannot be read: %s",
		     error == -ENOENT ? "the symbols of its " TOOL_LIBRARY
					" do not show one function named " TOOL_CALLBACK
					"; install the debug symbols of rocprofiler-sdk"
				      : strerror(-error));
}
