#include "backends/torch/groups.h"
#include "backends/torch/backend.h"
#include "backends/torch/registry.h"
#include "model/nccl.h"
#include "proc/status.h"

enum {
	GROUP_SIZE = 512,
	MAX_BACKENDS = 32,
	MAX_PAIRS = 4096,
	DEVICE_CUDA = 1, /* a c10::DeviceType; builds for ROCm use it too */
	GROUP_TRIES = 8,
	REGISTRY_TRIES = 2,
};

/* One entry of the registry, on the way to its backend. */
struct group_read {
	struct remote *remote;
	enum reading_depth depth;
	struct group_reading *reading;
	char key[TEXT_SIZE], name[TEXT_SIZE], description[TEXT_SIZE];
	struct object object;	       /* the group, and later a backend */
	uint64_t backend, gpu_backend; /* the first is any of its backends */
	uint64_t inner;		       /* what a wrapper holds */
	pointer_list pairs;
};

/* ---- The way to a backend ---- */

static bool check_group(void *data)
{
	struct group_read *read = data;
	struct remote *remote = read->remote;

	read->backend = read->gpu_backend = 0;
	if (!is_hash_map(&read->object, offset_of(remote, TORCH_GROUP_BY_TYPE)) ||
	    !hash_map_read(remote, &read->object, offset_of(remote, TORCH_GROUP_BY_DEVICE),
			   MAX_BACKENDS, &read->pairs))
		return false;
	vec_for_each (address, &read->pairs) {
		struct {
			uint8_t device;
			uint64_t backend;
		} pair;

		if (!remote_read(remote, *address, &pair, sizeof(pair)) ||
		    !is_counted(remote, pair.backend))
			return false;
		read->backend = pair.backend;
		if (pair.device == DEVICE_CUDA)
			read->gpu_backend = pair.backend;
	}
	read->backend = read->gpu_backend ?: read->backend;
	return read->backend || part_is_trusted(remote, PART_GROUP);
}

/* A program can register a group under a second name, so only the first must agree. */
static bool check_backend(void *data)
{
	struct group_read *read = data;
	struct remote *remote = read->remote;
	uint64_t size = member(remote, &read->object, TORCH_BACKEND_SIZE);

	return has_field(remote, TORCH_BACKEND_RANK) && size <= MAX_RANKS &&
	       member(remote, &read->object, TORCH_BACKEND_RANK) < size &&
	       string_read(remote, &read->object, offset_of(remote, TORCH_BACKEND_NAME),
			   read->name) &&
	       string_read(remote, &read->object, offset_of(remote, TORCH_BACKEND_DESCRIPTION),
			   read->description) &&
	       (remote->layout.proofs[PART_BACKEND] == PROOF_HOLDS ||
		!strcmp(read->name, read->key));
}

/* It holds a Gloo backend besides, which only the table can tell from a wrapped one. */
static bool check_wrapper(void *data)
{
	struct group_read *read = data;
	struct remote *remote = read->remote;

	read->inner = member(remote, &read->object, TORCH_WRAPPER_BACKEND);

	uint64_t class = remote_word(remote, read->inner);
	return is_class(remote, class, CLASS_OLD) || is_class(remote, class, CLASS_NEW) ||
	       is_class(remote, class, CLASS_LAZY) ||
	       (part_is_trusted(remote, PART_WRAPPER) && is_counted(remote, read->inner));
}

static bool check_lazy(void *data)
{
	struct group_read *read = data;
	struct remote *remote = read->remote;

	read->inner = member(remote, &read->object, TORCH_LAZY_PRIMARY);
	return is_class(remote, remote_word(remote, read->inner), CLASS_NEW) &&
	       hash_map_read(remote, &read->object, offset_of(remote, TORCH_LAZY_PAIRS), MAX_PAIRS,
			     &read->pairs);
}

static bool is_a(const struct group_read *read, enum torch_symbol class)
{
	return is_class(read->remote, object_word(&read->object, 0), class);
}

/* Leaves the backend itself in `object`, and those of its pairs of ranks in `pairs`. */
static enum group_outcome unwrap(struct group_read *read)
{
	struct remote *remote = read->remote;

	read->pairs.len = 0;
	if (is_a(read, CLASS_WRAPPER)) {
		if (!layout_prove(&remote->layout, PART_WRAPPER, check_wrapper, read))
			return part_failure(remote, PART_WRAPPER);
		object_read(remote, read->inner, OBJECT_SIZE, &read->object);
	}
	if (is_a(read, CLASS_LAZY)) {
		if (!layout_prove(&remote->layout, PART_LAZY, check_lazy, read))
			return part_failure(remote, PART_LAZY);
		object_read(remote, read->inner, OBJECT_SIZE, &read->object);
	}
	return OUTCOME_READ;
}

/* ---- One group ---- */

static int compare_work(const void *left, const void *right)
{
	const struct seen_work *a = left, *b = right;

	return COMPARE(a->made_ns, b->made_ns);
}

static enum group_outcome read_backend(struct group_read *read, struct seen_group *seen)
{
	struct remote *remote = read->remote;
	struct backend_read backend = { remote, &read->object, read->depth, read->reading, seen };

	if (is_a(read, CLASS_OLD))
		return old_backend_read(&backend);
	if (!is_a(read, CLASS_NEW))
		return OUTCOME_FOREIGN;

	enum group_outcome outcome = new_backend_read(&backend, false);
	for (size_t i = 0; !outcome && read->depth != READ_NAMES && i < read->pairs.len; i++) {
		object_read(remote, remote_word(remote, read->pairs.items[i] + sizeof(uint64_t)),
			    OBJECT_SIZE, &read->object);
		outcome = is_a(read, CLASS_NEW) ? new_backend_read(&backend, true)
						: OUTCOME_WORK_TORN;
	}
	vec_sort(&seen->pending, compare_work);
	pending_cut(seen, MAX_LISTED_WORK);
	return outcome;
}

static bool is_listed(const struct group_reading *reading, uint64_t backend)
{
	vec_for_each (seen, &reading->groups) {
		if (seen->backend == backend)
			return true;
	}
	return false;
}

/* Leaves `seen->backend` 0 for a group that is gone, has been read already, or has no NCCL. */
static enum group_outcome read_once(struct group_read *read, uint64_t pair_address,
				    struct seen_group *seen)
{
	struct remote *remote = read->remote;
	struct group_reading *reading = read->reading;
	struct object *object = &read->object;

	if (!object_read(remote, pair_address, string_size(remote) + sizeof(uint64_t), object) ||
	    !string_read(remote, object, 0, read->key) ||
	    !object_read(remote, object_word(object, string_size(remote)), GROUP_SIZE, object))
		return OUTCOME_TORN;
	if (!object_number(object, sizeof(uint64_t), sizeof(uint32_t))) /* it has no owner left */
		return OUTCOME_READ;
	if (!layout_prove(&remote->layout, PART_GROUP, check_group, read))
		return part_failure(remote, PART_GROUP);
	if (!read->backend)
		return OUTCOME_FOREIGN;
	object_read(remote, read->backend, OBJECT_SIZE, object);
	if (!layout_prove(&remote->layout, PART_BACKEND, check_backend, read))
		return part_failure(remote, PART_BACKEND);

	struct process_group *group = &seen->group;
	group->rank = member(remote, object, TORCH_BACKEND_RANK);
	group->size = member(remote, object, TORCH_BACKEND_SIZE);
	if (!reading->world_size && !strcmp(read->description, "default_pg")) {
		reading->rank = group->rank;
		reading->world_size = group->size;
		reading->default_backend = read->backend;
	}
	if (!read->gpu_backend || is_listed(reading, read->backend))
		return OUTCOME_READ;

	enum group_outcome outcome = unwrap(read);
	if (outcome || is_a(read, CLASS_GLOO))
		return outcome;
	seen->backend = read->backend;
	group->is_default = read->backend == reading->default_backend;
	return read_backend(read, seen);
}

/* Calls may have come at the end. But if the first ones are others now, they may have been freed.
 */
static bool has_same_calls(const struct seen_group *first, const struct seen_group *second)
{
	if (first->pending.len > second->pending.len)
		return false;
	for (size_t i = 0; i < first->pending.len; i++) {
		const struct seen_work *a = &first->pending.items[i],
				       *b = &second->pending.items[i];

		if (a->made_ns != b->made_ns || a->work.number != b->work.number ||
		    strcmp(a->work.shape ?: "", b->work.shape ?: "") != 0)
			return false;
	}
	return true;
}

static enum group_outcome read_twice(struct group_read *read, uint64_t pair,
				     struct seen_group *seen)
{
	enum group_outcome outcome = read_once(read, pair, seen);
	struct seen_group again = { 0 };

	if (outcome || !seen->pending.len)
		return outcome;
	if (read_once(read, pair, &again) || !has_same_calls(seen, &again))
		outcome = OUTCOME_WORK_TORN;
	seen_group_free(&again);
	return outcome;
}

/* Up to 2.8, the groups that one split_group() makes have one name. */
static uint64_t group_id(const struct seen_group *seen)
{
	uint64_t id = (uint64_t)seen->first_rank << 32 | seen->group.size;

	for (const char *letter = seen->key; *letter; letter++)
		id = scramble(id) + (unsigned char)*letter;
	return scramble(id) ?: 1;
}

static void keep_group(struct group_read *read, struct seen_group *seen, enum group_outcome outcome)
{
	struct process_group *group = &seen->group;
	bool is_described = *read->description && strcmp(read->description, "undefined") != 0;

	seen->key = xstrdup(read->name);
	group->id = group_id(seen);
	group->name = text_clean(is_described ? read->description : read->name);
	if (outcome) {
		pending_cut(seen, 0);
		group->tracks_work = false;
		group->pending_count = 0;
	}
	vec_for_each (each, &seen->pending)
		group->aborted |= each->work.state == WORK_FAILED;
	*vec_push(&read->reading->groups) = *seen;
}

static enum group_outcome read_group(struct group_read *read, uint64_t pair)
{
	for (int tries = 1;; tries++) {
		struct seen_group seen = { .read_ns = now_ns() };
		enum group_outcome outcome = read_twice(read, pair, &seen);
		bool is_torn = outcome == OUTCOME_TORN || outcome == OUTCOME_WORK_TORN;
		/* A proof fails too if the object changes meanwhile, but trying it takes longer. */
		bool is_last = !outcome || tries >= (is_torn ? GROUP_TRIES : GROUP_TRIES / 2);

		if (is_last && seen.backend && outcome <= OUTCOME_WORK_UNPROVEN)
			keep_group(read, &seen, outcome);
		else
			seen_group_free(&seen);
		if (is_last)
			return outcome;
	}
}

/* ---- All groups ---- */

static enum group_outcome read_registry(struct remote *remote, enum reading_depth depth,
					struct group_reading *reading)
{
	struct group_read read = { remote, depth, reading, .backend = 0 };
	pointer_list pairs = { 0 };
	enum group_outcome worst = OUTCOME_READ;

	*reading = (struct group_reading){ 0 };
	if (!registry_read(remote, MAX_GROUPS, &pairs)) {
		worst = OUTCOME_TORN;
		pairs.len = 0;
	}
	for (size_t i = 0; i < pairs.len; i++) {
		enum group_outcome outcome =
			remote_is_spent(remote) ? OUTCOME_TORN : read_group(&read, pairs.items[i]);

		worst = MAX(worst, outcome);
	}
	vec_free(&pairs);
	vec_free(&read.pairs);
	return worst;
}

static struct note explain(struct remote *remote, enum group_outcome outcome)
{
	const char *version = remote->build.version;
	pid_t pid = remote->memory.pid;

	if (remote->memory.error)
		return note_new(pid, "torch-unreadable", "PyTorch's groups cannot be read: %s",
				strerror(-remote->memory.error));
	if (remote_is_spent(remote))
		return note_new(
			pid, "torch-limit",
			"some of PyTorch's groups are left out, as reading them took too long");
	if (registry_length(remote) > MAX_GROUPS)
		return note_new(pid, "torch-limit",
				"PyTorch has over %d groups, which are left out", MAX_GROUPS);
	switch (outcome) {
	case OUTCOME_WORK_TORN:
		return note_new(
			pid, "torch-torn",
			"the unfinished calls of a process group changed during every read");
	case OUTCOME_TORN:
		return note_new(
			pid, "torch-torn",
			"some of PyTorch's groups are left out: they changed during every read, or are damaged");
	case OUTCOME_FOREIGN:
		return note_new(
			pid, "torch-backend-unknown",
			"a process group is left out, as its backend is neither NCCL nor Gloo");
	default:
		return note_new(
			pid, "torch-no-layout",
			"PyTorch's %s are not known: the memory of this build (%s) fits the layout of no release",
			outcome == OUTCOME_UNPROVEN ? "groups" : "unfinished calls", version);
	}
}

static bool is_unproven(enum group_outcome outcome)
{
	return outcome == OUTCOME_UNPROVEN || outcome == OUTCOME_WORK_UNPROVEN;
}

/* A build may have a release's version and yet another layout. It then counts as any other. */
static enum group_outcome read_as_unlisted(struct remote *remote, enum reading_depth depth,
					   struct group_reading *reading)
{
	struct torch_layout listed = remote->layout;

	remote->layout = (struct torch_layout){ .old_strings = listed.old_strings };

	enum group_outcome outcome = read_registry(remote, depth, reading);
	if (is_unproven(outcome))
		remote->layout = listed;
	return outcome;
}

void groups_read(struct remote *remote, enum reading_depth depth, struct group_reading *reading)
{
	if (!remote->build.symbols[SYMBOL_REGISTRY] && !registry_search(remote)) {
		*reading = (struct group_reading){
			.problem = note_new(
				remote->memory.pid, "torch-no-symbols",
				"no process group was found: PyTorch has none yet, or its library lacks the symbol that leads to them"),
		};
		return;
	}

	enum group_outcome outcome = read_registry(remote, depth, reading);
	for (int tries = 1;
	     tries < REGISTRY_TRIES && outcome >= OUTCOME_TORN && !remote_is_spent(remote);
	     tries++) {
		group_reading_free(reading);
		outcome = read_registry(remote, depth, reading);
	}
	if (is_unproven(outcome) && layout_is_listed(&remote->layout) && !remote_is_spent(remote)) {
		group_reading_free(reading);
		outcome = read_as_unlisted(remote, depth, reading);
	}
	reading->known = outcome <= OUTCOME_WORK_TORN;
	if (outcome)
		reading->problem = explain(remote, outcome);
}

bool groups_are_inherited(struct remote *remote, const struct group_reading *reading)
{
	struct process_stat stat;
	struct object own, other;

	if (!reading->world_size || process_stat(remote->memory.pid, &stat) || !stat.forked)
		return false;

	struct remote *parent = remote_new(stat.parent, &remote->build);
	remote_begin(parent, NS_PER_SEC);
	bool is_same = object_read(remote, reading->default_backend, GROUP_SIZE, &own) &&
		       object_read(parent, reading->default_backend, GROUP_SIZE, &other) &&
		       object_word(&own, 0) == object_word(&other, 0) &&
		       member(remote, &own, TORCH_BACKEND_RANK) ==
			       member(remote, &other, TORCH_BACKEND_RANK);
	remote_free(parent);
	return is_same;
}

void seen_group_free(struct seen_group *seen)
{
	pending_cut(seen, 0);
	vec_free(&seen->pending);
	process_group_free(&seen->group);
	free(seen->key);
}

void group_reading_free(struct group_reading *reading)
{
	vec_for_each (seen, &reading->groups)
		seen_group_free(seen);
	vec_free(&reading->groups);
	note_free(&reading->problem);
	*reading = (struct group_reading){ 0 };
}
