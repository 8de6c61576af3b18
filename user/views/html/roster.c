/*
 * The map's data is JSON in the page, and page.js reads it. A host is its name and a string of
 * packed numbers. For each rank those are its number and pid, as differences from the rank before,
 * its GPU, state and lateness, and then the lines of its detail.
 */
#include "views/html/roster.h"
#include "base/text.h"
#include "records/parts.h"

enum {
	/* Of all the maps of a page. With the markup's room in document.c, a page is under 5 MB. */
	MAX_MAP_BYTES = 3200 * 1000,
	MAX_DETAIL_BYTES = 700 * 1000,
	/* What a job may use beyond its share, for the ranks that findings name. */
	SPARE_BYTES = 60 * 1000,
	BYTES_WITHOUT_DETAIL = 12, /* of a rank, at most on average */
	MAX_BYTES_OF_DETAIL = 250, /* packed, of one rank */
	MAX_LINE_BYTES = 300,
	MAX_HOST_NAME = 100,
	MAX_ABSENT = 4096,
	RANKS_IN_A_ROW = 8,	/* of those that have no host */
	MAX_RANKS_A_HOST = 128, /* further ones get a second tile */
};

/* A detail ends with one of these. Any other number is a line's place in the table, after them. */
enum { DETAIL_ENDS, DETAIL_IS_CUT, FIRST_LINE };

static const struct {
	const char *name, *label;
} states[MAP_STATE_COUNT] = {
	[MAP_CULPRIT] = { "culprit", "culprit" },
	[MAP_CANDIDATE] = { "candidate", "candidate" },
	[MAP_ABSENT] = { "absent", "no data" },
	[MAP_STOPPED] = { "stopped", "stopped" },
	[MAP_VERY_LATE] = { "very-late", "late 30 % or more" },
	[MAP_LATE] = { "late", "late 15 to 30 %" },
	[MAP_SLIGHTLY_LATE] = { "slightly-late", "late 5 to 15 %" },
	[MAP_WAITING] = { "waiting", "waiting" },
	[MAP_ENDED] = { "ended", "ended" },
	[MAP_UNTOLD] = { "untold", "not judged" },
	[MAP_STILL] = { "still", "no work seen" },
	[MAP_ON_TIME] = { "on-time", "on time" },
	[MAP_MOVING] = { "moving", "moving" },
};

/* ---- Gathering ---- */

static uint64_t key_of_process(const char *host, pid_t pid, int gpu)
{
	return scramble_text(scramble((uint64_t)pid << 32 | (uint32_t)gpu), host ?: "");
}

static void remember(struct hashmap *places, uint64_t key, size_t place)
{
	uintptr_t *slot = (uintptr_t *)hashmap_slot(places, KEY(key));

	*slot = *slot ?: place;
}

static struct map_rank *recall(const struct roster *roster, const struct hashmap *places,
			       uint64_t key)
{
	uintptr_t place = (uintptr_t)hashmap_get(places, KEY(key));

	return place ? &roster->ranks.items[place - 1] : NULL;
}

struct map_rank *roster_add(struct roster *roster, struct map_rank rank)
{
	struct map_rank *added = vec_push(&roster->ranks);

	*added = rank;
	if (rank.pid) {
		remember(&roster->by_process, key_of_process(rank.host, rank.pid, rank.gpu),
			 roster->ranks.len);
		remember(&roster->by_process, key_of_process(rank.host, rank.pid, NOT_KNOWN),
			 roster->ranks.len);
	}
	if (rank.number != NOT_KNOWN)
		remember(&roster->by_number, rank.number, roster->ranks.len);
	return added;
}

struct map_rank *roster_find(const struct roster *roster, const struct rank_id *who)
{
	const struct hashmap *processes = &roster->by_process;

	if (!who->pid)
		return recall(roster, &roster->by_number, number_in_job(who));
	return recall(roster, processes, key_of_process(who->host, who->pid, who->gpu))
		       ?: recall(roster, processes, key_of_process(who->host, who->pid, NOT_KNOWN));
}

/* A finding that names only a host leaves open which of its ranks is at fault. */
static void mark_hosts(struct roster *roster, const struct hashmap *hosts)
{
	vec_for_each (rank, &roster->ranks) {
		if (rank->host && hashmap_get(hosts, TEXT_KEY(rank->host)))
			rank->state = MIN(rank->state, MAP_CANDIDATE);
	}
}

static void mark_list(struct roster *roster, const struct finding *finding,
		      const struct rank_list *list, enum map_state state)
{
	struct hashmap hosts = { 0 };

	vec_for_each (each, &list->listed) {
		struct rank_id who = *each;

		if (number_in_job(&who) == NOT_KNOWN && finding_is_of_hang(finding) &&
		    who.comm == finding->hang.job_comm)
			who.job_rank = who.rank;

		struct map_rank *rank = roster_find(roster, &who);
		if (!rank && (who.pid || number_in_job(&who) != NOT_KNOWN))
			rank = roster_add(roster, (struct map_rank){ who.host, number_in_job(&who),
								     who.gpu, who.pid, state,
								     .lateness = NOT_KNOWN });
		if (rank) {
			rank->state = MIN(rank->state, state);
			rank->named = rank->named ?: each;
		} else if (who.host && who.rank == NOT_KNOWN && !finding->candidates.count) {
			hashmap_add(&hosts, TEXT_KEY(who.host));
		}
	}
	if (hosts.len)
		mark_hosts(roster, &hosts);
	hashmap_free(&hosts, NULL);
}

void roster_mark(struct roster *roster, const struct finding *finding)
{
	/* Its list has the ranks that take turns, and none of them is at fault. */
	bool rotates = finding->kind == FINDING_STRAGGLER && finding->straggler.rotating;

	mark_list(roster, finding, &finding->culprits, rotates ? MAP_CANDIDATE : MAP_CULPRIT);
	mark_list(roster, finding, &finding->candidates, MAP_CANDIDATE);
}

/*
 * Gives how many are only counted. So it is where their numbers cannot be told, and where they
 * would swamp those that were seen, as on one node of a large job.
 */
static size_t add_absent(struct roster *roster)
{
	size_t seen = roster->ranks.len, absent = roster->size - MIN(seen, (size_t)roster->size);
	bool can_be_told = roster->by_number.len == seen;

	vec_for_each (rank, &roster->ranks)
		can_be_told &= rank->number < roster->size;
	if (!can_be_told || absent > MIN(seen, MAX_ABSENT))
		return absent;
	for (int number = 0; number < roster->size; number++) {
		if (!recall(roster, &roster->by_number, number))
			*vec_push(&roster->ranks) =
				(struct map_rank){ NULL, number, NOT_KNOWN, .state = MAP_ABSENT,
						   .lateness = NOT_KNOWN };
	}
	return 0;
}

/* ---- Packing ---- */

typedef VEC(char) packed_numbers;

struct rank_detail {
	struct html_document *document;
	struct json *data;    /* in whose open array the lines go */
	struct hashmap lines; /* their numbers */
	size_t line_bytes_end;
	/* Of the rank that is being packed. */
	packed_numbers packed;
	size_t packed_end;
	int number;
	bool is_cut;
};

/* As in stored records, but with a sign in the lowest bit. */
static void pack(packed_numbers *packed, int64_t number)
{
	char letters[MAX_PACKED_NUMBER + 1];

	pack_number(letters, number < 0 ? -2 * number - 1 : 2 * number);
	for (const char *letter = letters; *letter; letter++)
		*vec_push(packed) = *letter;
}

/* Of clean text, as an item of an array in the page. */
static size_t bytes_in_page(const char *text)
{
	size_t bytes = strlen("\"\",");

	for (; *text; text++)
		bytes += *text == '<' ? strlen("\\u003c") : *text == '"' || *text == '\\' ? 2 : 1;
	return bytes;
}

/* 0 if the line is new, and the page has no room for more. */
static uintptr_t number_line(struct rank_detail *detail, const char *heading, const char *text,
			     enum detail_unit unit)
{
	char clean[MAX_LINE_BYTES];

	text_clean_into(clean, sizeof(clean), text);

	struct phrase key = phrase("%d %s: %s", unit, heading, clean);
	uintptr_t number = (uintptr_t)hashmap_get(&detail->lines, TEXT_KEY(key.text));
	if (number || detail->document->detail_bytes >= detail->line_bytes_end)
		return number;
	number = FIRST_LINE + detail->lines.len;
	*(uintptr_t *)hashmap_slot(&detail->lines, TEXT_KEY(key.text)) = number;
	json_begin_array(detail->data, NULL);
	json_put_text(detail->data, NULL, heading);
	json_put_text(detail->data, NULL, clean);
	json_put_int(detail->data, NULL, unit);
	json_end(detail->data);
	detail->document->detail_bytes +=
		bytes_in_page(heading) + bytes_in_page(clean) + strlen("[0],");
	return number;
}

bool detail_add(struct rank_detail *detail, const char *heading, const char *text,
		enum detail_unit unit, int64_t number)
{
	if (!text)
		return true;

	uintptr_t line = detail->packed.len < detail->packed_end
				 ? number_line(detail, heading, text, unit)
				 : 0;
	detail->is_cut |= !line;
	if (line)
		pack(&detail->packed, (int64_t)line);
	if (line && unit)
		pack(&detail->packed, unit == DETAIL_RANK ? number - detail->number : number);
	return line;
}

bool detail_take(struct rank_detail *detail, const char *heading, char *text)
{
	bool fits = detail_add(detail, heading, text, DETAIL_PLAIN, 0);

	free(text);
	return fits;
}

struct map_host {
	char name[MAX_HOST_NAME];
	const struct map_rank *ranks;
	size_t count;
	enum map_state state;
	char *packed; /* NULL if it is left out */
};

typedef VEC(struct map_host) map_host_list;

static char *pack_host(const struct roster *roster, const struct map_host *host,
		       struct rank_detail *detail, size_t allowance)
{
	packed_numbers *packed = &detail->packed;
	const struct map_rank *before = &(struct map_rank){ 0 };

	packed->len = 0;
	for (size_t i = 0; i < host->count; before = &host->ranks[i++]) {
		const struct map_rank *rank = &host->ranks[i];

		pack(packed, (int64_t)rank->number - before->number);
		pack(packed, (int64_t)rank->pid - before->pid);
		pack(packed, rank->gpu);
		pack(packed, rank->state);
		pack(packed, rank->lateness);
		detail->number = rank->number;
		detail->is_cut = false;
		detail->packed_end = packed->len + (rank->named ? MAX_BYTES_OF_DETAIL : allowance);
		roster->describe(detail, rank, roster->context);
		pack(packed, detail->is_cut ? DETAIL_IS_CUT : DETAIL_ENDS);
	}
	*vec_push(packed) = '\0';
	return xstrdup(packed->items);
}

/*
 * The hosts that matter most are packed first, so that they have their details and their place
 * whatever comes after. The other ranks each get an equal part of the room for details.
 */
static void pack_hosts(const struct roster *roster, map_host_list *hosts,
		       struct rank_detail *detail)
{
	struct html_document *document = detail->document;
	double share = MIN(1, (double)roster->ranks.len / MAX(document->ranks, 1));
	size_t end = MIN(document->map_bytes + SPARE_BYTES + share * MAX_MAP_BYTES, MAX_MAP_BYTES);
	size_t ranks_left = roster->ranks.len, names_left = 0;

	detail->line_bytes_end = MIN(
		document->detail_bytes + SPARE_BYTES + share * MAX_DETAIL_BYTES, MAX_DETAIL_BYTES);
	vec_for_each (host, hosts)
		names_left += bytes_in_page(host->name) + bytes_in_page("");
	for (enum map_state state = 0; state < MAP_STATE_COUNT; state++) {
		vec_for_each (host, hosts) {
			/* Even on a full page, a job shows its first host. */
			if (host->state != state ||
			    (document->map_bytes >= end && ranks_left < roster->ranks.len))
				continue;

			size_t needed = document->map_bytes + names_left +
					ranks_left * BYTES_WITHOUT_DETAIL;
			size_t allowance = (end - MIN(end, needed)) / MAX(ranks_left, 1);

			host->packed = pack_host(roster, host, detail,
						 MIN(allowance, MAX_BYTES_OF_DETAIL));
			document->map_bytes +=
				bytes_in_page(host->name) + bytes_in_page(host->packed);
			names_left -= bytes_in_page(host->name) + bytes_in_page("");
			ranks_left -= host->count;
		}
	}
}

/* ---- The section ---- */

static int compare_ranks(const void *left, const void *right)
{
	const struct map_rank *a = left, *b = right;
	int by_host = a->host == b->host ? 0 : strverscmp(a->host ?: "", b->host ?: "");

	return COMPARE(!a->host, !b->host) ?: by_host ?: COMPARE((unsigned)a->number, (unsigned)b->number) ?: COMPARE(a->gpu, b->gpu) ?: COMPARE(a->pid, b->pid);
}

static map_host_list list_hosts(struct roster *roster, const struct input *input, bool lacks_ranks)
{
	map_host_list hosts = { 0 };
	struct hashmap names = { 0 };
	struct map_host *host = NULL;

	vec_sort(&roster->ranks, compare_ranks);
	vec_for_each (rank, &roster->ranks) {
		if (!host || strcmp(rank->host ?: "", host->ranks->host ?: "") != 0 ||
		    host->count == (rank->host ? MAX_RANKS_A_HOST : RANKS_IN_A_ROW)) {
			host = vec_push(&hosts);
			*host = (struct map_host){ .ranks = rank, .state = rank->state };
			text_clean_into(host->name, sizeof(host->name), rank->host ?: "");
			hashmap_add(&names, TEXT_KEY(host->name));
		}
		host->count++;
		host->state = MIN(host->state, rank->state);
	}
	/* Which job a silent host has is not known, so it is shown only where ranks are lacking. */
	vec_for_each (rank, &roster->ranks)
		lacks_ranks |= !rank->host;
	for (size_t i = 0; input && lacks_ranks && i < MIN(input->failed.len, MAX_ABSENT); i++) {
		struct map_host silent = { .state = MAP_ABSENT };

		text_clean_into(silent.name, sizeof(silent.name), input->failed.items[i].host);
		if (hashmap_add(&names, TEXT_KEY(silent.name)))
			*vec_push(&hosts) = silent;
	}
	hashmap_free(&names, NULL);
	return hosts;
}

/* The legend is markup, so that the counts can be read where scripts are blocked. */
static void write_legend(FILE *stream, const struct roster *roster, size_t more_absent)
{
	size_t counts[MAP_STATE_COUNT] = { [MAP_ABSENT] = more_absent };

	vec_for_each (rank, &roster->ranks)
		counts[rank->state]++;
	markup(stream, "<ul class=\"legend\">");
	for (size_t i = 0; i < MAP_STATE_COUNT; i++) {
		if (counts[i])
			markup(stream,
			       "<li data-state=\"%zu\"><i class=\"sign %s\"></i><b>%s</b> %s%s</li>",
			       i, states[i].name, text_grouped(counts[i], 0).text, states[i].label,
			       i <= MAP_CANDIDATE ? plural(counts[i]) : "");
	}
	markup(stream, "</ul>\n");
}

/* Without a "<", nothing in it can end the element or begin a comment. */
static void write_data(FILE *stream, struct json *data)
{
	size_t length;
	const char *text = json_finish(data, &length);

	markup(stream, "<script type=\"application/json\">");
	for (size_t i = 0; i < length; i++) {
		if (text[i] == '<')
			fputs("\\u003c", stream);
		else
			fputc(text[i], stream);
	}
	markup(stream, "</script>\n");
	json_free(data);
}

static void write_map(struct roster *roster, struct html_document *document,
		      const struct input *input)
{
	size_t more_absent = add_absent(roster), left_out = 0;
	map_host_list hosts = list_hosts(roster, input, more_absent);
	struct json *data = json_new();
	struct rank_detail detail = { document, .data = data };
	FILE *stream = document->stream;

	json_begin_array(data, "states");
	for (size_t i = 0; i < MAP_STATE_COUNT; i++) {
		json_begin_object(data, NULL);
		json_put_text(data, "name", states[i].name);
		json_put_text(data, "label", states[i].label);
		json_end(data);
	}
	json_end(data);
	json_begin_array(data, "lines");
	pack_hosts(roster, &hosts, &detail);
	json_end(data);
	json_begin_array(data, "hosts");
	vec_for_each (host, &hosts) {
		if (host->packed) {
			json_put_text(data, NULL, host->name);
			json_put_text(data, NULL, host->packed);
		}
		left_out += host->packed ? 0 : host->count;
		free(host->packed);
	}
	json_end(data);

	section_begin(stream, "map", "Hosts and GPUs");
	write_legend(stream, roster, more_absent);
	markup(stream,
	       "<p class=\"needs-script\">The map and a rank's detail need scripts, which are blocked here.</p>\n");
	write_data(stream, data);
	if (roster->caption)
		markup(stream, "<p class=\"caption\">%s</p>\n", roster->caption);
	if (more_absent)
		markup(stream,
		       "<p class=\"left-out\">Not drawn: %s of which there is no data.</p>\n",
		       count_phrase(more_absent, "rank").text);
	markup_left_out(stream, left_out, "rank");
	section_end(stream);
	hashmap_free(&detail.lines, NULL);
	vec_free(&detail.packed);
	vec_free(&hosts);
}

void roster_finish(struct roster *roster, struct html_document *document, const struct input *input)
{
	if (roster->ranks.len)
		write_map(roster, document, input);
	else
		section_empty(document->stream, "map", "Hosts and GPUs",
			      "No rank of a communicator was seen.");
	vec_free(&roster->ranks);
	hashmap_free(&roster->by_process, NULL);
	hashmap_free(&roster->by_number, NULL);
}
