#include "backends/python/runtime.h"
#include "base/turn.h"
#include "elf/binary.h"
#include "elf/sandbox.h"
#include "proc/file_version.h"
#include "proc/status.h"
#include <errno.h>
#include <pthread.h>
#include <unistd.h>

enum {
	MIN_CODE_SIZE = 512 << 10, /* an interpreter has some 2 MB, in one or two segments */
	MAX_CANDIDATES = 64,
	MAX_SEGMENTS = 4,
	REMEMBERED_FILES = 256,
	SEARCH_LIMIT_SECONDS = 5,
	VERSION_3_10 = 0x030a00f0,
};

/* What a file says of itself, in its own addresses. It comes back from the sandbox. */
struct python_file {
	uint32_t is_python, version;
	uint64_t runtime, start, end;
	struct {
		uint64_t offset, address, size;
	} code[MAX_SEGMENTS];
};

/* ---- In the sandbox ---- */

static void read_segments(const struct binary *binary, struct python_file *file)
{
	GElf_Phdr segment;
	size_t count = 0;

	file->start = UINT64_MAX;
	for (int i = 0; gelf_getphdr(binary->elf, i, &segment); i++) {
		if (segment.p_type != PT_LOAD)
			continue;
		file->start = MIN(file->start, segment.p_vaddr);
		file->end = MAX(file->end, segment.p_vaddr + segment.p_memsz);
		if (segment.p_flags & PF_X && count < MAX_SEGMENTS)
			file->code[count++] =
				(typeof(*file->code)){ segment.p_offset, segment.p_vaddr,
						       segment.p_filesz };
	}
}

/* Py_Version came with 3.11, and Py_NewRef() with 3.10. */
static uint32_t read_version(const struct binary *binary)
{
	struct span symbol = binary_symbol(binary, "Py_Version");
	uint32_t version = 0;
	const uint8_t *bytes = section_at(&binary->rodata, symbol.address, sizeof(version));

	if (!symbol.size)
		return binary_symbol(binary, "Py_NewRef").size ? VERSION_3_10 : 0;
	if (bytes)
		memcpy(&version, bytes, sizeof(version));
	return version;
}

static void examine(const void *input, void *result)
{
	struct python_file *file = result;
	struct binary binary;

	if (!binary_open(&binary, *(const int *)input)) {
		/* The section outlasts stripping, even if the program exports nothing. */
		file->runtime = elf_section(binary.elf, ".PyRuntime").address;
		file->is_python = file->runtime || binary_exports(&binary, "Py_GetVersion");
	}
	if (file->is_python) {
		file->runtime = file->runtime ?: binary_symbol(&binary, "_PyRuntime").address;
		file->version = read_version(&binary);
		read_segments(&binary, file);
	}
	binary_close(&binary);
}

/* ---- Outside it ---- */

static struct {
	pthread_mutex_t lock;
	struct hashmap files; /* struct file_version -> struct python_file */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool recall(const struct file_version *version, struct python_file *file)
{
	pthread_mutex_lock(&known.lock);
	const struct python_file *found = hashmap_get(&known.files, KEY(*version));
	if (found)
		*file = *found;
	pthread_mutex_unlock(&known.lock);
	return found;
}

static void remember(const struct file_version *version, const struct python_file *file)
{
	pthread_mutex_lock(&known.lock);
	if (known.files.len == REMEMBERED_FILES)
		hashmap_free(&known.files, free);

	void **slot = hashmap_slot(&known.files, KEY(*version));
	*slot = memcpy(*slot ?: xcalloc(1, sizeof(*file)), file, sizeof(*file));
	pthread_mutex_unlock(&known.lock);
}

/* The ranks of a node are read at the same time, and only one need parse their file. */
static int describe_open(int fd, uint64_t deadline_ns, struct python_file *file)
{
	struct {
		struct file_version version;
		char purpose[8];
	} subject = { .purpose = "python" };
	int error = file_version_read(fd, &subject.version);
	bool has_turn = !error && turn_take(KEY(subject));

	if (!error && !recall(&subject.version, file)) {
		error = sandbox_run(&(struct sandbox_job){
			.run = examine,
			.input = &fd,
			.result = file,
			.result_size = sizeof(*file),
			.fds = &fd,
			.fd_count = 1,
			.deadline_ns = deadline_ns,
		});
		if (!error)
			remember(&subject.version, file);
	}
	if (has_turn)
		turn_end(KEY(subject));
	return error;
}

/* 0 or -errno. */
static int describe(const struct address_space *space, const struct code_range *code,
		    uint64_t deadline_ns, struct python_file *file)
{
	int fd = code_range_open(space, code);

	if (fd < 0)
		return fd;

	int error = describe_open(fd, deadline_ns, file);
	close(fd);
	return error;
}

static bool place(const struct python_file *file, const struct code_range *code,
		  struct python_runtime *runtime)
{
	for (size_t i = 0; i < MAX_SEGMENTS; i++) {
		/* A mapping starts at a page, so it may start before its segment. */
		uint64_t inside =
			code->offset + (code->end - code->start) / 2 - file->code[i].offset;
		uint64_t bias =
			code->start - code->offset + file->code[i].offset - file->code[i].address;

		if (inside < file->code[i].size) {
			*runtime = (struct python_runtime){
				.address = file->runtime ? file->runtime + bias : 0,
				.version = file->version,
				.image = { file->start + bias, file->end + bias },
			};
			return true;
		}
	}
	return false;
}

/* The program comes first, since its symbols take the place of any library's. */
enum likelihood { THE_PROGRAM, NAMED_LIBPYTHON, ANY_OTHER, LIKELIHOODS };

static enum likelihood likelihood(const struct code_range *code, const struct code_range *program)
{
	if (program && code->inode == program->inode)
		return THE_PROGRAM;
	return strstr(code->name, "libpython") ? NAMED_LIBPYTHON : ANY_OTHER;
}

static bool has_extension_module(const struct address_space *space)
{
	vec_for_each (code, &space->code) {
		if (strstr(code->name, ".cpython-") || strstr(code->name, ".abi3."))
			return true;
	}
	return false;
}

bool python_runtime_find(const struct address_space *space, struct python_runtime *runtime,
			 struct note *problem)
{
	const struct code_range *program = code_range_at(space, program_entry(space->pid));
	uint64_t deadline_ns = now_ns() + SEARCH_LIMIT_SECONDS * NS_PER_SEC;
	/* Other libraries are opened only in a process that is sure to have Python somewhere. */
	bool expected = has_extension_module(space);
	int tried = 0, failure = 0;

	for (enum likelihood turn = 0; turn < (expected ? LIKELIHOODS : ANY_OTHER); turn++) {
		vec_for_each (code, &space->code) {
			struct python_file file = { 0 };

			if (code->end - code->start < MIN_CODE_SIZE ||
			    likelihood(code, program) != turn || tried++ >= MAX_CANDIDATES)
				continue;

			int error = describe(space, code, deadline_ns, &file);
			if (!error && file.is_python && place(&file, code, runtime))
				return true;
			failure = failure ?: error;
			expected |= strstr(code->name, "python") != NULL;
		}
	}
	if (expected)
		*problem = note_new(space->pid, "python-not-found",
				    "no Python stacks: its interpreter was not found%s%s",
				    failure ? ", and a file could not be examined: " : "",
				    failure ? strerror(-failure) : "");
	return false;
}
