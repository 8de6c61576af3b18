#include "backends/torch/recorder.h"
#include "backends/torch/entries.h"

enum { MAX_RECORDERS = 32, RECORDERS_SIZE = 56, NO_CALL = -1 };

/* The most by which a call follows its entry, where their numbers do not agree. */
#define LAUNCH_DELAY_NS NS_PER_SEC

/* How far the search for one group's entries has come. They are met from the newest on. */
struct group_search {
	struct seen_group *seen;
	bool is_claimed; /* by the newest group of its name: an older one has been destroyed */
	bool has_last;
	int last_call;	  /* which of the listed calls the last entry is of, or NO_CALL */
	size_t unmatched; /* how many listed calls may still find their entries */
	/* The previous entry met may be the end of a batch, which only the next one tells. */
	int batch_call;
	bool last_may_be_batch;
	uint64_t last_p2ps;
};

struct entry_search {
	struct remote *remote;
	struct site_reader sites;
	struct entry_cursor cursor;
	VEC(struct group_search) groups;
	bool is_new;	      /* the recorder is of the new backend */
	struct hashmap by_id; /* a group's number in the recorder -> its search, or `other` */
	struct group_search other;
};

static bool is_done(const struct group_search *group)
{
	return group->has_last && !group->unmatched && group->batch_call == NO_CALL &&
	       !group->last_may_be_batch;
}

/*
 * Names are used again after destroy_process_group(). An entry that is ahead of its group's count,
 * by more than the call that the CPU may be in, is of an earlier group.
 */
static bool is_of_earlier_group(const struct entry_cursor *cursor, const struct seen_group *seen)
{
	return seen->is_new && cursor->made_ns < seen->read_ns &&
	       cursor->collectives > seen->group.collectives + !cursor->retired;
}

static struct group_search *find_group(struct entry_search *search)
{
	char key[TEXT_SIZE], name[TEXT_SIZE];

	if (search->is_new && !entry_names(&search->cursor, key, name))
		return &search->other;
	vec_for_each (group, &search->groups) {
		const struct seen_group *seen = group->seen;

		if (seen->is_new != search->is_new || group->is_claimed ||
		    (seen->is_new ? strcmp(seen->key, key) != 0
				  : seen->recorder_id != search->cursor.group_id))
			continue;
		group->is_claimed = true;
		return is_of_earlier_group(&search->cursor, seen) ? &search->other : group;
	}
	return &search->other;
}

static bool describe(struct entry_search *search, const struct group_search *group,
		     struct torch_work *work)
{
	return entry_describe(&search->cursor, &search->sites, group->seen->group.size, work);
}

static void take_last(struct entry_search *search, struct group_search *group)
{
	const struct entry_cursor *cursor = &search->cursor;
	struct seen_group *seen = group->seen;
	struct torch_work last = {
		.number = cursor->p2p ? cursor->p2ps : cursor->collectives,
		.p2p = cursor->p2p,
		.state = cursor->retired ? WORK_COMPLETED : WORK_PENDING,
	};

	group->has_last = true;
	if (!describe(search, group, &last))
		return;
	torch_work_free(&seen->group.last);
	seen->group.last = last;
	seen->last_made_ns = cursor->made_ns;
	seen->group.collectives = MAX(seen->group.collectives, cursor->collectives);
	seen->group.p2ps = MAX(seen->group.p2ps, cursor->p2ps);
	group->last_may_be_batch = !seen->is_new && !strcmp(last.name, "coalesced");
	group->last_p2ps = cursor->p2ps;
}

/* The old backend ends a batch of sends and receives with an entry that looks like a collective's.
 */
static void settle_old_batch(const struct entry_search *search, struct group_search *group)
{
	struct torch_work *last = &group->seen->group.last;

	if (group->last_may_be_batch && search->cursor.p2p &&
	    search->cursor.p2ps == group->last_p2ps) {
		last->p2p = true;
		last->number = group->last_p2ps;
	}
	group->last_may_be_batch = false;
}

static void match_old(struct entry_search *search, struct group_search *group, bool is_last)
{
	const struct entry_cursor *cursor = &search->cursor;
	struct seen_work *calls = group->seen->pending.items;
	size_t older = 0;

	for (size_t i = 0; i < group->seen->pending.len; i++) {
		struct torch_work *work = &calls[i].work;

		older += calls[i].has_entry && calls[i].entry < cursor->id;
		if (calls[i].has_entry && calls[i].entry == cursor->id &&
		    work->number == (work->p2p ? cursor->p2ps : cursor->collectives) &&
		    describe(search, group, work) && is_last)
			group->last_call = i;
	}
	group->unmatched = older;
}

static void make_batch(struct torch_work *work)
{
	free(work->name);
	free(work->shape);
	work->name = xstrdup("coalesced");
	work->shape = NULL;
	work->direction = P2P_UNKNOWN;
}

/* The new backend has an entry for each send and receive of a batch, and one call after them. */
static void settle_new_batch(const struct entry_search *search, struct group_search *group)
{
	const struct entry_cursor *cursor = &search->cursor;
	struct seen_work *calls = group->seen->pending.items;
	int call = group->batch_call;

	if (call != NO_CALL && cursor->p2p && !cursor->retired &&
	    (!call || calls[call - 1].made_ns < cursor->made_ns))
		make_batch(&calls[call].work);
	group->batch_call = NO_CALL;
}

/* A call of the new backend does not know its entry. That is the latest one made before it. */
static void match_new(struct entry_search *search, struct group_search *group, bool is_last)
{
	const struct entry_cursor *cursor = &search->cursor;
	struct seen_work *calls = group->seen->pending.items;

	while (group->unmatched && calls[group->unmatched - 1].made_ns >= cursor->made_ns) {
		struct seen_work *call = &calls[--group->unmatched];
		bool agrees = call->work.number == cursor->collectives &&
			      (cursor->p2p || !call->work.p2p);

		if (!agrees &&
		    (cursor->retired || call->made_ns - cursor->made_ns > LAUNCH_DELAY_NS))
			continue;
		if (!describe(search, group, &call->work))
			continue;
		call->work.p2p = cursor->p2p;
		call->work.may_be_p2p = false;
		call->work.number = cursor->p2p ? cursor->p2ps : cursor->collectives;
		if (cursor->p2p)
			group->batch_call = group->unmatched;
		if (is_last)
			group->last_call = group->unmatched;
	}
}

static void take_entry(struct entry_search *search, struct group_search *group)
{
	bool is_last = !group->has_last;

	settle_old_batch(search, group);
	settle_new_batch(search, group);
	if (is_last)
		take_last(search, group);
	(search->is_new ? match_new : match_old)(search, group, is_last);
}

/* False if it has entries that cannot be read. */
static bool search_recorder(struct entry_search *search, uint64_t recorder, bool is_new)
{
	struct entry_cursor *cursor = &search->cursor;
	size_t wanted = 0;

	vec_for_each (group, &search->groups)
		wanted += group->seen->is_new == is_new && !is_done(group);

	enum ring_state state =
		wanted ? entry_newest(cursor, search->remote, recorder) : RING_EMPTY;
	search->is_new = is_new;
	for (bool has_entry = state == RING_READABLE; has_entry && wanted;
	     has_entry = entry_previous(cursor)) {
		void **slot = hashmap_slot(&search->by_id, KEY(cursor->group_id));
		struct group_search *group = *slot = *slot ?: find_group(search);

		if (group == &search->other || is_done(group))
			continue;
		take_entry(search, group);
		wanted -= is_done(group);
	}
	hashmap_free(&search->by_id, NULL);
	return state != RING_UNREADABLE;
}

/* The map of recorders by backend is all zeros until it is first used. */
static bool search_new_recorders(struct entry_search *search)
{
	struct remote *remote = search->remote;
	const uint64_t *symbols = remote->build.symbols;
	pointer_list pairs = { 0 };
	struct object object;
	char name[TEXT_SIZE];
	bool is_read = true;

	if (object_read(remote, symbols[SYMBOL_RECORDERS], RECORDERS_SIZE, &object) &&
	    object_word(&object, 0))
		is_read = hash_map_read(remote, &object, 0, MAX_RECORDERS, &pairs);
	vec_for_each (pair, &pairs) {
		if (object_read(remote, *pair, string_size(remote) + sizeof(uint64_t), &object) &&
		    string_read(remote, &object, 0, name) && strstr(name, "nccl"))
			is_read &= search_recorder(search,
						   object_word(&object, string_size(remote)), true);
	}
	vec_free(&pairs);
	return is_read;
}

static void copy_to_last(struct seen_group *seen, const struct seen_work *call)
{
	struct torch_work *last = &seen->group.last;

	torch_work_free(last);
	*last = call->work;
	last->name = last->name ? xstrdup(last->name) : NULL;
	last->shape = last->shape ? xstrdup(last->shape) : NULL;
	call_stack_share(last->site);
	seen->last_made_ns = call->made_ns;
}

/* Without an entry, the last call is known only by its number. */
static void settle_last(const struct group_search *search)
{
	struct seen_group *seen = search->seen;
	struct torch_work *last = &seen->group.last;
	const struct seen_work *call =
		search->last_call == NO_CALL ? NULL : &seen->pending.items[search->last_call];
	bool lists_all = seen->group.pending_count == seen->pending.len;

	vec_for_each (each, &seen->pending) {
		if (!seen->last_made_ns && lists_all && each->work.number == last->number &&
		    each->work.p2p == last->p2p)
			call = each;
	}
	if (call)
		copy_to_last(seen, call);
	else if (!seen->group.tracks_work || (!seen->last_made_ns && !lists_all) ||
		 (seen->group.aborted && last->state == WORK_COMPLETED && !seen->last_made_ns) ||
		 (last->state == WORK_COMPLETED && !lists_all))
		last->state = WORK_UNTRACKED;
}

void recorder_describe(struct remote *remote, const struct address_space *space,
		       struct group_reading *reading)
{
	struct entry_search search = { remote, .sites = { remote, space, .has_looked = false } };
	uint64_t old_recorder = remote_word(remote, remote->build.symbols[SYMBOL_OLD_RECORDER]);

	vec_for_each (seen, &reading->groups)
		*vec_push(&search.groups) = (struct group_search){
			.seen = seen,
			.unmatched = seen->pending.len,
			.last_call = NO_CALL,
			.batch_call = NO_CALL,
		};

	bool is_read = search_recorder(&search, old_recorder, false);
	is_read &= search_new_recorders(&search);
	vec_for_each (group, &search.groups)
		settle_last(group);

	const char *why = remote->build.is_stripped ? "its library is stripped"
			  : remote_is_spent(remote) ? "that took too long"
			  : !is_read		    ? "it fits no known layout, or kept changing"
						    : NULL;
	if (why && reading->groups.len && !reading->problem.text)
		reading->problem = note_new(
			remote->memory.pid, "torch-recorder-unread",
			"some calls lack their names or sites, as PyTorch's Flight Recorder was not read: %s",
			why);
	vec_free(&search.groups);
	site_reader_free(&search.sites);
}
