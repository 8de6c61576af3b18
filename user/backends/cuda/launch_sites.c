#include "backends/cuda/launch_sites.h"
#include "base/hashmap.h"
#include "base/turn.h"
#include "elf/binary.h"
#include "elf/sandbox.h"
#include "proc/file_version.h"
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum { FILES_PER_SCAN = 32, MAX_FILE_SITES = 96, MAX_LAUNCH_FILES = 32, MAX_KNOWN_SCANS = 64 };

#define SCAN_LIMIT_NS (10 * NS_PER_SEC)

struct scan_input {
	const struct code_range *code[FILES_PER_SCAN];
	int fds[FILES_PER_SCAN];
	size_t count;
};

/* It comes back from the sandbox, and may hold any bits. */
struct scanned_file {
	uint64_t offsets[MAX_FILE_SITES];
	uint8_t kinds[MAX_FILE_SITES]; /* enum call_kind */
	uint32_t count;
	uint8_t has_gap;
};

/* ---- In the sandbox ---- */

static bool has_site(const struct scanned_file *file, uint64_t offset)
{
	for (size_t i = 0; i < file->count; i++) {
		if (file->offsets[i] == offset)
			return true;
	}
	return false;
}

/* NCCL's private copy of cudart is left out: only NCCL's calls and its own threads lead there. */
static void add_sites(const struct binary *binary, enum cpu_place library,
		      struct scanned_file *file)
{
	struct symbol symbol;

	for (size_t cursor = 0;
	     binary_next_symbol(binary, library == CPU_IN_NCCL ? "nccl" : "", &cursor, &symbol);) {
		enum call_kind kind = symbol.is_function ? call_kind_of(symbol.name) : CALL_NONE;
		uint64_t offset =
			symbol.span.address - binary->segment.p_vaddr + binary->segment.p_offset;

		if (!kind || has_site(file, offset))
			continue;
		if (file->count == MAX_FILE_SITES) {
			file->has_gap = true;
			return;
		}
		file->offsets[file->count] = offset;
		file->kinds[file->count++] = kind;
	}
}

static bool is_program(const struct binary *binary)
{
	return elf_section(binary->elf, ".interp").size;
}

/*
 * A copy of cudart whose symbols were stripped still has the names by which it asks the driver for
 * its entry points. NVIDIA's math libraries all have one, but replay no graph of collectives.
 */
static bool hides_graph_launch(const struct binary *binary, const struct scanned_file *file)
{
	static const char asked_for[] = "cuGraphLaunch";

	return !memchr(file->kinds, CALL_GRAPH_LAUNCH, file->count) &&
	       !binary_imports(binary, "cudaGraphLaunch") && !binary_imports(binary, asked_for) &&
	       (is_program(binary) || binary_imports(binary, "ncclGetUniqueId") ||
		binary_imports(binary, "ncclAllReduce")) &&
	       binary_find_text(binary, asked_for, sizeof(asked_for), 0);
}

/* Reading every symbol takes long. A private copy of cudart or NCCL must find the driver itself. */
static bool may_have_sites(const struct binary *binary, enum cpu_place library)
{
	return library != CPU_ELSEWHERE || is_program(binary) || binary_imports(binary, "dlopen") ||
	       binary_exports(binary, "cudaLaunchKernel");
}

static void scan(const void *data, void *result)
{
	const struct scan_input *input = data;
	struct scanned_file *files = result;

	for (size_t i = 0; i < input->count; i++) {
		enum cpu_place library = place_of_module(input->code[i]->name);
		struct binary binary;
		int error = binary_open(&binary, input->fds[i]);

		files[i].has_gap = error && library != CPU_ELSEWHERE;
		if (!error && may_have_sites(&binary, library)) {
			add_sites(&binary, library, &files[i]);
			files[i].has_gap |=
				library == CPU_ELSEWHERE && hides_graph_launch(&binary, &files[i]);
		}
		binary_close(&binary);
	}
}

/* ---- Outside ---- */

struct site_search {
	struct launch_sites *sites;
	struct scan_input batch;
	bool has_graph_launch;
};

static void set_gap(struct launch_sites *sites, const struct code_range *code, const char *what)
{
	sites->gap = sites->gap ?: xasprintf("%s %s", code->name, what);
}

/* Takes the descriptor over. */
static void keep_file(struct site_search *search, const struct code_range *code, int fd,
		      const struct scanned_file *scanned)
{
	struct launch_sites *sites = search->sites;
	struct launch_file file = { .fd = fd, .bias = code->start - code->offset };

	if (scanned->has_gap)
		set_gap(sites, code, "can launch through functions whose names are not known");
	/* A site outside this range is in another range of the same file, or in none. */
	for (size_t i = 0; i < MIN(scanned->count, MAX_FILE_SITES); i++) {
		if (scanned->offsets[i] - code->offset >= code->end - code->start)
			continue;
		*vec_push(&file.sites) =
			(struct launch_site){ scanned->offsets[i], scanned->kinds[i] };
		search->has_graph_launch |= scanned->kinds[i] == CALL_GRAPH_LAUNCH;
	}
	if (file.sites.len && sites->files.len < MAX_LAUNCH_FILES) {
		*vec_push(&sites->files) = file;
		sites->count += file.sites.len;
		return;
	}
	if (file.sites.len)
		set_gap(sites, code, "is one file too many to probe");
	vec_free(&file.sites);
	close(fd);
}

/*
 * The ranks of a node map the same files, and share the scans of them. The key is a whole batch, so
 * that a hostile file can spoil the sites only of processes that map it.
 */
struct scan_key {
	struct {
		struct file_version version;
		uint64_t library; /* enum cpu_place, by its name */
	} files[FILES_PER_SCAN];
};

static struct {
	pthread_mutex_t lock;
	struct hashmap scans; /* struct scan_key -> FILES_PER_SCAN of struct scanned_file */
} known = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool recall(const struct scan_key *key, struct scanned_file *files)
{
	pthread_mutex_lock(&known.lock);
	const struct scanned_file *found = hashmap_get(&known.scans, KEY(*key));
	if (found)
		memcpy(files, found, FILES_PER_SCAN * sizeof(*files));
	pthread_mutex_unlock(&known.lock);
	return found;
}

static void remember(const struct scan_key *key, const struct scanned_file *files)
{
	pthread_mutex_lock(&known.lock);
	if (known.scans.len == MAX_KNOWN_SCANS)
		hashmap_free(&known.scans, free);

	void **slot = hashmap_slot(&known.scans, KEY(*key));
	*slot = memcpy(*slot ?: xcalloc(FILES_PER_SCAN, sizeof(*files)), files,
		       FILES_PER_SCAN * sizeof(*files));
	pthread_mutex_unlock(&known.lock);
}

static int scan_in_sandbox(const struct scan_input *batch, struct scanned_file *files)
{
	return sandbox_run(&(struct sandbox_job){
		.run = scan,
		.input = batch,
		.result = files,
		.result_size = FILES_PER_SCAN * sizeof(*files),
		.fds = batch->fds,
		.fd_count = batch->count,
		.deadline_ns = now_ns() + SCAN_LIMIT_NS,
	});
}

static int scan_once(const struct scan_input *batch, struct scanned_file *files)
{
	struct scan_key key = { 0 };
	int error = 0;

	for (size_t i = 0; !error && i < batch->count; i++) {
		error = file_version_read(batch->fds[i], &key.files[i].version);
		key.files[i].library = place_of_module(batch->code[i]->name);
	}

	bool has_turn = !error && turn_take(KEY(key));
	if (!error && !recall(&key, files) && !(error = scan_in_sandbox(batch, files)))
		remember(&key, files);
	if (has_turn)
		turn_end(KEY(key));
	return error;
}

static int scan_batch(struct site_search *search)
{
	struct scanned_file *files = xcalloc(FILES_PER_SCAN, sizeof(*files));
	struct scan_input *batch = &search->batch;
	int error = scan_once(batch, files);

	for (size_t i = 0; i < batch->count; i++) {
		if (error)
			close(batch->fds[i]);
		else
			keep_file(search, batch->code[i], batch->fds[i], &files[i]);
	}
	batch->count = 0;
	free(files);
	return error;
}

static int compare_files(const void *left, const void *right)
{
	const struct code_range *a = left, *b = right;

	return COMPARE(a->inode, b->inode) ?: COMPARE(a->offset, b->offset);
}

int launch_sites_find(pid_t pid, struct launch_sites *sites)
{
	struct site_search search = { .sites = sites };
	struct scan_input *batch = &search.batch;
	struct address_space space;
	int error = address_space_read(&space, pid);

	*sites = (struct launch_sites){ 0 };
	vec_sort(&space.code, compare_files); /* so that every rank has the same batches */
	vec_for_each (code, &space.code) {
		if (error || !code->inode)
			continue;

		int fd = code_range_open(&space, code);
		/* -ESTALE is for what is no regular file, such as a device. */
		if (fd < 0 && fd != -ESTALE)
			set_gap(sites, code, "cannot be opened");
		if (fd < 0)
			continue;
		batch->code[batch->count] = code;
		batch->fds[batch->count++] = fd;
		if (batch->count == FILES_PER_SCAN)
			error = scan_batch(&search);
	}
	if (batch->count)
		error = scan_batch(&search);
	if (!search.has_graph_launch && !sites->gap)
		sites->gap = xstrdup("no function that launches a graph was found");
	address_space_free(&space);
	return error;
}

void launch_sites_free(struct launch_sites *sites)
{
	vec_for_each (file, &sites->files) {
		close(file->fd);
		vec_free(&file->sites);
	}
	vec_free(&sites->files);
	free(sites->gap);
}
