/*
 * Deriving a layout from the library's own code (docs/dev/layouts.md).
 *
 * Each clue of a field that the witnesses show is a vote for a number. That number is a struct's
 * size, or an offset from the pointer through which the code reaches the member: for a member of an
 * array's element, from the struct that holds the array.
 */
#include "backends/nccl/layout_gaps.h"
#include "backends/nccl/layout_table.h"
#include "backends/nccl/plan.h"
#include "backends/nccl/witnesses.h"
#include "model/nccl.h"

enum {
	ENOUGH_VOTES = 3,
	MAJORITY = 2,	/* the winner weighs more than so many times all others */
	MAX_SPAN = 512, /* bytes between two members that vouch for one between them */
	PROTOCOLS = PROTOCOL_SIMPLE + 1,
};

static const struct array {
	enum nccl_field field, element;
} arrays[] = { { FIELD_ARGS_SUBS, FIELD_SUB },
	       { FIELD_COMM_CHANNELS, FIELD_CHANNEL },
	       { FIELD_MEM_FIFO, FIELD_FIFO } };

struct ballot {
	uint32_t number; /* whose votes weigh most */
	uint32_t width;	 /* of the accesses that voted for it; 0 if none was one */
	unsigned votes;
	unsigned weight, against; /* of those votes, and of all others */
	enum { OPEN, BY_VOTES, BY_NEIGHBOURS } settled;
};

struct election {
	struct ballot ballots[FIELD_COUNT];
	struct layout reference; /* of the release that fits best */
};

static bool is_whole(enum nccl_field field)
{
	return !*nccl_planner.layout->members[field].path;
}

static bool are_siblings(enum nccl_field a, enum nccl_field b)
{
	const struct member_path *members = nccl_planner.layout->members;

	return !strcmp(members[a].type, members[b].type) && !is_whole(a) && !is_whole(b);
}

/* The array of whose elements it is a member, or NULL. */
static const struct array *array_around(enum nccl_field field)
{
	const struct member_path *members = nccl_planner.layout->members;

	for (const struct array *array = arrays; array < arrays + ARRAY_LEN(arrays); array++)
		if (!strcmp(members[array->element].type, members[field].type) && !is_whole(field))
			return array;
	return NULL;
}

static uint32_t number_in(const struct layout *layout, enum nccl_field field)
{
	const struct array *array = array_around(field);

	if (is_whole(field))
		return layout->fields[field].size;
	return layout->fields[field].offset + (array ? layout->fields[array->field].offset : 0);
}

/* ---- Votes ---- */

static bool has_majority(const struct ballot *ballot)
{
	return ballot->weight > MAJORITY * ballot->against;
}

/* A new member can give its neighbours' distances to others, so those count for less. */
static unsigned weight_of(const struct trait_sighting *vote)
{
	return vote->kind == TRAIT_NEIGHBOURS ? 1 : 2;
}

static struct ballot count_votes(const struct testimony *testimony, enum nccl_field field)
{
	const struct use *uses = testimony->uses.items;
	VEC(const struct trait_sighting *) votes = {};
	clue_list clues = {};
	struct ballot best = {};

	table_clues(field, &clues);
	vec_for_each (clue, &clues)
		if (testimony_find(testimony, *clue))
			*vec_push(&votes) = testimony_find(testimony, *clue);
	vec_for_each (vote, &votes) {
		struct ballot ballot = { .number = uses[(*vote)->use].number };

		vec_for_each (other, &votes) {
			const struct use *use = &uses[(*other)->use];

			if (use->number != ballot.number) {
				ballot.against += weight_of(*other);
				continue;
			}
			ballot.votes++;
			ballot.weight += weight_of(*other);
			if (use->size <= sizeof(uint64_t))
				ballot.width = MAX(ballot.width, use->size);
		}
		best = ballot.weight > best.weight ? ballot : best;
	}
	/* Distances alone do not settle it. */
	if (best.votes >= ENOUGH_VOTES && best.weight > best.votes && has_majority(&best))
		best.settled = BY_VOTES;
	vec_free(&votes);
	vec_free(&clues);
	return best;
}

/* How many of the members that the votes have settled lie elsewhere in that layout. */
static unsigned count_conflicts(const struct election *election, const struct layout *layout)
{
	unsigned count = 0;

	for (enum nccl_field field = 0; field < FIELD_COUNT; field++)
		count += election->ballots[field].settled == BY_VOTES &&
			 layout->fields[field].size &&
			 election->ballots[field].number != number_in(layout, field);
	return count;
}

/* Gives the release that differs least, and of several the newest. The version plays no part. */
static size_t choose_reference(struct election *election, bool is_arm64)
{
	enum { PRESENCE = 8 }; /* members move all the time, but seldom come or go */
	unsigned least = UINT_MAX;
	size_t chosen = 0;
	struct layout layout;

	for (size_t release = 0; table_release(release); release++) {
		layout_from_table(table_release(release), is_arm64, &layout);

		unsigned differences = count_conflicts(election, &layout);
		for (enum nccl_field field = 0; field < FIELD_COUNT; field++) {
			if (election->ballots[field].settled && !layout.fields[field].size)
				differences += PRESENCE;
			differences += !election->ballots[field].votes && layout.fields[field].size;
		}
		if (differences <= least) {
			least = differences;
			chosen = release;
			election->reference = layout;
		}
	}
	return chosen;
}

/* ---- Members with too few votes ---- */

/* Of the members that votes have settled, the nearest on one side in the reference. */
struct neighbour {
	uint32_t distance; /* 0 if there is none */
	uint32_t expected; /* the number that the member has if it has moved with this one */
};

static struct neighbour find_neighbour(const struct election *election, enum nccl_field field,
				       int side)
{
	const struct field *fields = election->reference.fields;
	struct neighbour nearest = {};

	for (enum nccl_field other = 0; other < FIELD_COUNT; other++) {
		int64_t apart = (int64_t)fields[other].offset - fields[field].offset;

		if (election->ballots[other].settled == BY_VOTES && fields[other].size &&
		    other != FIELD_PROXY_PROGRESS && are_siblings(field, other) &&
		    apart * side > 0 && (!nearest.distance || apart * side < nearest.distance))
			nearest = (struct neighbour){ apart * side,
						      election->ballots[other].number - apart };
	}
	return nearest;
}

static void ask_neighbours(struct election *election, enum nccl_field field)
{
	struct ballot *ballot = &election->ballots[field];
	struct neighbour below = find_neighbour(election, field, -1);
	struct neighbour above = find_neighbour(election, field, 1);

	if (ballot->votes >= ENOUGH_VOTES - 1 && has_majority(ballot)) {
		if ((below.distance && below.expected == ballot->number) ||
		    (above.distance && above.expected == ballot->number))
			ballot->settled = BY_NEIGHBOURS;
		return;
	}
	bool is_enclosed = below.distance && above.distance && below.expected == above.expected &&
			   below.distance + above.distance <= MAX_SPAN;
	bool touches = above.distance == election->reference.fields[field].size && !ballot->votes;
	/* This is the weakest evidence, so a member that can be left out is. */
	if (field_is_needed(field) && (is_enclosed || touches) &&
	    (ballot->votes < ENOUGH_VOTES - 1 || ballot->number == above.expected))
		*ballot = (struct ballot){ .number = above.expected, .settled = BY_NEIGHBOURS };
}

/* These two are never used by themselves. */
static void settle_implied(struct election *election)
{
	struct ballot *ballots = election->ballots;

	/* The reader adds this to FIFO_SIZE again, so only their sum counts. */
	ballots[FIELD_MEM_FIFO] =
		(struct ballot){ .number = election->reference.fields[FIELD_MEM_FIFO].offset,
				 .settled = BY_NEIGHBOURS };
	ballots[FIELD_COMM] = ballots[FIELD_COMM_END_MAGIC];
	ballots[FIELD_COMM].number += sizeof(uint64_t);
}

/* ---- From numbers to fields ---- */

/* Size 0 if it is not established. An array of structs has the size of the reference's. */
static struct field place(const struct election *election, enum nccl_field field)
{
	const struct ballot *ballots = election->ballots, *ballot = &ballots[field];
	const struct array *array = array_around(field);
	struct field placed = { ballot->number, election->reference.fields[field].size };

	if (!ballot->settled || !placed.size)
		return (struct field){};
	if (is_whole(field))
		return (struct field){ 0, ballot->number };
	if (field == FIELD_SEND_BUFFER_SIZES)
		placed.size = PROTOCOLS * ballot->width;
	else if (placed.size <= sizeof(uint64_t) && ballot->width)
		placed.size = ballot->width;
	if (array) {
		uint32_t start = ballots[array->field].number;

		if (!ballots[array->field].settled || !ballots[array->element].settled ||
		    placed.offset < start ||
		    placed.offset - start + placed.size > ballots[array->element].number)
			return (struct field){};
		placed.offset -= start;
	}
	bool is_scalar = placed.size && placed.size <= sizeof(uint64_t);
	return is_scalar && placed.offset % placed.size ? (struct field){} : placed;
}

/* Its length is the largest power of two that there is room for before the next member. */
static void size_array(struct field *fields, const struct array *array)
{
	struct field *own = &fields[array->field];
	uint64_t length = array->element == FIELD_FIFO ? FIFO_STEPS : MAX_CHANNELS;
	uint64_t stride = fields[array->element].size;

	for (enum nccl_field other = 0; other < FIELD_COUNT; other++)
		while (fields[other].size && fields[other].offset > own->offset &&
		       are_siblings(array->field, other) &&
		       own->offset + length * stride > fields[other].offset)
			length /= 2;
	own->size = own->size ? length * stride : 0;
}

/* Two members in one place cannot both be right, and nothing says which is. */
static void drop_overlaps(struct field *fields)
{
	bool overlaps[FIELD_COUNT] = {};

	for (enum nccl_field a = 0; a < FIELD_COUNT; a++) {
		for (enum nccl_field b = 0; b < FIELD_COUNT; b++) {
			if (a != b && a != FIELD_PROXY_PROGRESS && b != FIELD_PROXY_PROGRESS &&
			    fields[b].size &&
			    fields[b].offset - fields[a].offset < fields[a].size &&
			    are_siblings(a, b))
				overlaps[a] = overlaps[b] = true;
		}
	}
	for (enum nccl_field field = 0; field < FIELD_COUNT; field++)
		if (overlaps[field])
			fields[field] = (struct field){};
}

static void place_all(const struct election *election, struct derived_layout *derived)
{
	struct field *fields = derived->layout.fields;

	for (enum nccl_field field = 0; field < FIELD_COUNT; field++)
		fields[field] = place(election, field);
	for (const struct array *array = arrays; array < arrays + ARRAY_LEN(arrays); array++)
		size_array(fields, array);
	drop_overlaps(fields);
	for (enum nccl_field field = FIELD_COUNT; field--;) {
		if (fields[field].size || !election->reference.fields[field].size)
			continue;
		layout_leave_out(&derived->layout, field);
		if (field_is_needed(field))
			derived->missing = field;
	}
	/* Replayed graphs are not counted, so counts mislead where graphs cannot be seen. */
	if (fields[FIELD_COMM_SEQUENCE].size && !fields[FIELD_SHARED_GRAPH_PLANS].size)
		layout_leave_out(&derived->layout, FIELD_COMM_SEQUENCE);
}

void nccl_derive_layout(const struct search *search, const struct layout *claimed,
			struct derived_layout *derived)
{
	struct election election = {};
	struct testimony testimony;

	*derived =
		(struct derived_layout){ .layout.source = LAYOUT_DERIVED, .missing = FIELD_COUNT };
	testimony_read(search->binary, search->range, &testimony);
	for (enum nccl_field field = 0; field < FIELD_COUNT; field++)
		election.ballots[field] = count_votes(&testimony, field);
	testimony_free(&testimony);

	size_t release = choose_reference(&election, search->binary->is_arm64);
	if (table_release(release + 1) && !count_conflicts(&election, &election.reference))
		derived->same_as = table_release(release);
	derived->conflicts = claimed ? count_conflicts(&election, claimed) : 0;
	for (enum nccl_field field = 0; field < FIELD_COUNT; field++)
		if (!election.ballots[field].settled && election.reference.fields[field].size)
			ask_neighbours(&election, field);
	settle_implied(&election);
	place_all(&election, derived);
}
