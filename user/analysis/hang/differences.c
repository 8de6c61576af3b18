#include "analysis/hang/differences.h"
#include "analysis/hang/warning.h"
#include <assert.h>
#include <string.h>

enum { MEMBERS_OF_VALUE = 8 };

#define SETTING_ADVICE \
	"Make it the same on every rank. Look at the job's environment and container, ~/.nccl.conf and /etc/nccl.conf on {host}."

/* ---- Comparing ---- */

/* As NCCL would take it; NULL if it is not known. */
static const char *effective_value(const struct seen_process *process, enum setting setting)
{
	const char *value = process_setting(&process->state, setting);

	return value && !*value ? setting_types[setting].fallback ?: value : value;
}

/* NCCL reads its names in any letter case. */
static int compare_values(const char *a, const char *b)
{
	return a == b ? 0 : strcasecmp(a, b);
}

static bool pair_differs(const struct seen_process *a, const struct seen_process *b,
			 enum setting setting)
{
	const char *one = effective_value(a, setting), *other = effective_value(b, setting);

	return one && other && compare_values(one, other);
}

bool setting_differs(const party_list *parties, enum setting setting)
{
	const char *first = NULL;

	vec_for_each (party, parties) {
		const char *value = effective_value(party->process, setting);

		if (value && first && compare_values(value, first))
			return true;
		first = first ?: value;
	}
	return false;
}

/* A job has few distinct sets of values, so one process of each is enough to compare. */
static void find_differing(const party_list *parties, bool differs[SETTING_COUNT])
{
	struct hashmap seen = { 0 };
	party_list samples = { 0 };

	vec_for_each (party, parties) {
		/* Texts are shared between the processes of a shard, so their addresses serve. */
		const void *set[FIRST_VARIABLE + 1] = {
			[FIRST_VARIABLE] = party->process->state.setup.settings
		};

		for (enum setting i = 0; i < FIRST_VARIABLE; i++)
			set[i] = process_setting(&party->process->state, i);
		if (hashmap_add(&seen, KEY(set)))
			*vec_push(&samples) = *party;
	}
	for (enum setting i = 0; i < SETTING_COUNT; i++)
		differs[i] = i < FIRST_OWN_VARIABLE && setting_differs(&samples, i);
	hashmap_free(&seen, NULL);
	vec_free(&samples);
}

/* The parties that have one value. */
struct faction {
	const char *value;
	party_list parties;
	size_t order; /* of its first party */
};

typedef VEC(struct faction) faction_list;

static int compare_factions(const void *left, const void *right)
{
	const struct faction *a = left, *b = right;

	return COMPARE(a->parties.len, b->parties.len) ?: COMPARE(a->order, b->order);
}

/* The smallest comes first. Parties for which the setting is not known are in none. */
static faction_list divide(const party_list *parties, enum setting setting)
{
	struct hashmap places = { 0 };
	faction_list factions = { 0 };

	vec_for_each (party, parties) {
		const char *value = effective_value(party->process, setting);
		char key[SETTING_VALUE_SIZE] = "";

		if (!value)
			continue;
		for (size_t i = 0; value[i] && i < sizeof(key) - 1; i++)
			key[i] = value[i] >= 'A' && value[i] <= 'Z' ? value[i] - 'A' + 'a'
								    : value[i];

		uintptr_t *place = (uintptr_t *)hashmap_slot(&places, TEXT_KEY(key));
		if (!*place) {
			*vec_push(&factions) =
				(struct faction){ process_setting(&party->process->state, setting),
						  .order = places.len };
			*place = factions.len;
		}
		*vec_push(&factions.items[*place - 1].parties) = *party;
	}
	hashmap_free(&places, NULL);
	vec_sort(&factions, compare_factions);
	return factions;
}

static void factions_free(faction_list *factions)
{
	vec_for_each (faction, factions)
		vec_free(&faction->parties);
	vec_free(factions);
}

/* ---- Listing ---- */

static void add_difference(struct verdict *verdict, enum setting setting,
			   const faction_list *factions, bool is_cause)
{
	struct difference *difference = vec_push(&verdict->finding.hang.setup.differences);

	*difference = (struct difference){ setting, is_cause, .value_count = factions->len };
	for (size_t i = 0; i < factions->len; i++) {
		const struct faction *faction = &factions->items[i];

		if (i < MAX_SHOWN_VALUES - 1 || i + 1 == factions->len)
			*vec_push(&difference->values) = party_group(
				verdict, xstrdup(faction->value), faction->parties.items,
				faction->parties.len, MEMBERS_OF_VALUE);
	}
}

/* The cause, then those that can hang a job, and of each kind the one that fewest ranks have. */
static int compare_differences(const void *left, const void *right)
{
	const struct difference *a = left, *b = right;

	return COMPARE(b->is_cause, a->is_cause) ?: COMPARE(!setting_types[a->setting].effects, !setting_types[b->setting].effects) ?:
	       COMPARE(a->values.items->count, b->values.items->count) ?: COMPARE(a->setting, b->setting);
}

void list_differences(struct verdict *verdict, const party_list *parties)
{
	struct job_setup *setup = &verdict->finding.hang.setup;
	bool differs[SETTING_COUNT];

	find_differing(parties, differs);
	vec_for_each (listed, &setup->differences)
		differs[listed->setting] = false;
	for (enum setting i = 0; i < SETTING_COUNT; i++) {
		if (!differs[i])
			continue;

		faction_list factions = divide(parties, i);
		add_difference(verdict, i, &factions, false);
		factions_free(&factions);
	}
	vec_sort(&setup->differences, compare_differences);
}

/* ---- Blaming ---- */

static struct phrase having_phrase(enum setting setting, const char *value)
{
	const char *name = setting_types[setting].name;

	if (setting == SETTING_NETWORK)
		return phrase("the network %s", value);
	if (!*value)
		return phrase("no %s", name);
	return phrase(setting < FIRST_VARIABLE ? "%s %s" : "%s=%s", name, value);
}

/* Those outside the largest faction are the culprits. If that has an equal, all are candidates. */
static void conclude_setting(struct verdict *verdict, enum finding_kind kind,
			     const party_list *parties, enum setting setting, const char *outcome)
{
	faction_list factions = divide(parties, setting);

	assert(factions.items && factions.len > 1); /* the setting differs */

	const struct faction *rarest = factions.items, *most = &factions.items[factions.len - 1];
	bool is_tie = most[-1].parties.len == most->parties.len;
	struct finding *finding = &verdict->finding;
	struct rank_list *list =
		is_tie || kind == FINDING_INCONCLUSIVE ? &finding->candidates : &finding->culprits;

	vec_for_each (faction, &factions) {
		if (is_tie || faction != most)
			name_parties(verdict, list, &faction->parties);
	}
	add_difference(verdict, setting, &factions, true);
	finding->action = ACTION_FIX_CONFIGURATION;
	if (is_tie || factions.len > 2)
		conclude(verdict, kind, SETTING_ADVICE, "some ranks have %s and others %s, %s",
			 having_phrase(setting, rarest->value).text,
			 having_phrase(setting, most->value).text, outcome);
	else
		conclude(verdict, kind, SETTING_ADVICE, "%s %s %s and the other ranks %s, %s",
			 ranks_phrase(list).text, list->count == 1 ? "has" : "have",
			 having_phrase(setting, rarest->value).text,
			 having_phrase(setting, most->value).text, outcome);
	factions_free(&factions);
}

/* Before 2.26.2, each rank could tune by its own CPU. */
static unsigned effects_of(enum setting setting, const struct seen_process *process)
{
	if (setting == SETTING_CPU && strverscmp(process->state.version ?: "", "2.26.2") < 0)
		return AFFECTS_ALGORITHM | AFFECTS_PROTOCOL;
	return setting_types[setting].effects;
}

static bool explains(enum setting setting, const dispute_list *disputes)
{
	bool has_effect = false;

	vec_for_each (dispute, disputes) {
		if (!pair_differs(dispute->a, dispute->b, setting))
			return false;
		has_effect |= effects_of(setting, dispute->a) & dispute->effects;
	}
	return has_effect;
}

bool blame_setting(struct verdict *verdict, const struct communicator *comm,
		   const dispute_list *disputes)
{
	/* A variable says more than a version or a CPU does, so those come last. */
	for (int i = 0; i < SETTING_COUNT; i++) {
		enum setting setting = (FIRST_VARIABLE + i) % SETTING_COUNT;

		if (!explains(setting, disputes))
			continue;

		party_list parties = comm_parties(comm);
		conclude_setting(verdict, FINDING_HUNG_MISMATCH, &parties, setting,
				 "so they do not agree on how to run a call");
		vec_free(&parties);
		return true;
	}
	return false;
}

/*
 * Its members and those whose set-up has failed, if it stands still after every rank has joined. A
 * process's first communicator has no network that shows before then.
 */
static party_list stalled_parties(const struct cluster *cluster, const struct job_view *job,
				  const struct communicator *comm)
{
	bool is_stalled = false, is_whole = comm->member_count == (size_t)comm->size;
	bool is_past_bootstrap = false;

	for_each_member (member, comm) {
		is_stalled |= member_is_setting_up(member);
		is_past_bootstrap |= member->state->phase == PHASE_READY;
		is_past_bootstrap |= member->gpu->member_count == 1 &&
				     member->state->phase == PHASE_INITIALIZING &&
				     process_setting(&member->process->state, SETTING_NETWORK);
	}
	if (!is_stalled || comm->ambiguous || !(is_whole || is_past_bootstrap))
		return (party_list){ 0 };

	party_list parties = comm_parties(comm);
	if (!is_whole && comm == job->comms.items[0])
		add_outsiders(&parties, cluster, job, OUTSIDER_LEFT);
	return parties;
}

/* SETTING_COUNT if there is none. */
static enum setting first_differing(const party_list *parties, enum setting_effect effect)
{
	bool differs[SETTING_COUNT];

	find_differing(parties, differs);
	for (enum setting i = 0; i < SETTING_COUNT; i++) {
		if (differs[i] && setting_types[i].effects & effect)
			return i;
	}
	return SETTING_COUNT;
}

/* A rank whose initialisation has failed has lost its network, so what chose that must tell. */
static enum setting unlike_network(const party_list *parties)
{
	bool has_failed = false;

	vec_for_each (party, parties)
		has_failed |= !party->gpu && warning_is_trouble(party->process->state.warning);

	enum setting chooser =
		has_failed ? first_differing(parties, AFFECTS_NETWORK) : SETTING_COUNT;
	if (chooser == SETTING_COUNT && setting_differs(parties, SETTING_NETWORK))
		return SETTING_NETWORK;
	return chooser;
}

/* Ranks with different networks cannot connect, whatever errors that gives them. */
bool rule_unlike_networks(const struct cluster *cluster, struct verdict *verdict)
{
	for (size_t i = 0; i < verdict->job->comms.len && !verdict->finding.summary; i++) {
		const struct communicator *comm = verdict->job->comms.items[i];
		party_list parties = stalled_parties(cluster, verdict->job, comm);
		enum setting setting = parties.len && !comm_is_one_node(comm)
					       ? unlike_network(&parties)
					       : SETTING_COUNT;

		if (setting != SETTING_COUNT) {
			verdict->comm = comm;
			conclude_setting(verdict, FINDING_MISCONFIGURED, &parties, setting,
					 "so they cannot connect");
		}
		vec_free(&parties);
	}
	return verdict->finding.summary;
}

bool suspect_unlike_variable(struct verdict *verdict, const party_list *parties)
{
	bool differs[SETTING_COUNT];

	find_differing(parties, differs);
	for (enum setting i = FIRST_VARIABLE; i < SETTING_COUNT; i++) {
		if (differs[i] &&
		    setting_types[i].effects & (AFFECTS_CONNECTIONS | AFFECTS_NETWORK)) {
			conclude_setting(verdict, FINDING_INCONCLUSIVE, parties, i,
					 "which may be why the job is stuck");
			verdict->finding.action = ACTION_INVESTIGATE;
			return true;
		}
	}
	return false;
}

/* Applies if every rank is setting up, so that none is late, and no earlier rule has a cause. */
bool rule_unlike_settings(UNUSED const struct cluster *cluster, struct verdict *verdict)
{
	for (size_t i = 0; i < verdict->job->comms.len && !verdict->finding.summary; i++) {
		const struct communicator *comm = verdict->job->comms.items[i];
		bool all = !comm->ambiguous && comm->member_count == (size_t)comm->size;

		for_each_member (member, comm)
			all &= member_is_setting_up(member) || member->has_stuck_end;
		party_list parties =
			all ? stalled_parties(cluster, verdict->job, comm) : (party_list){ 0 };
		enum setting setting = parties.len ? first_differing(&parties, AFFECTS_CONNECTIONS)
						   : SETTING_COUNT;

		if (setting != SETTING_COUNT && setting != SETTING_NETWORK) {
			verdict->comm = comm;
			add_evidence(
				verdict,
				"every rank has made the call, and no connection is seen to be blocked");
			conclude_setting(verdict, FINDING_MISCONFIGURED, &parties, setting,
					 "and they do not finish connecting");
		}
		vec_free(&parties);
	}
	return verdict->finding.summary;
}
