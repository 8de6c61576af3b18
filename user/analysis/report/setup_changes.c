/* What two runs were set up with differently: their transport, algorithm, settings and versions. */
#include "analysis/report/comparison.h"
#include "model/nccl.h"
#include "model/nccl_rows.h"

/* NCCL picks an algorithm for each size, so the mix counts as changed only if its bulk has moved.
 */
static const double MIN_MOVED = 0.3;

static void add_change(run_change_list *changes, const char *name, const char *subject,
		       const char *before, const char *after)
{
	if (!before || !after || !strcmp(before, after))
		return;
	*vec_push(changes) =
		(struct run_change){ name, xstrdup(subject), .before_text = xstrdup(before),
				     .after_text = xstrdup(after),
				     .summary = xasprintf("%s was %s, and is %s.", subject,
							  *before ? before : "not set",
							  *after ? after : "not set") };
}

/* ---- Settings ---- */

/* NULL if it is not known; "" for what is not set. */
static const char *value_in(const struct settings *settings, enum setting setting)
{
	bool may_be_unset = setting == SETTING_NET_PLUGIN || setting == SETTING_TUNER_PLUGIN ||
			    (setting >= FIRST_VARIABLE && settings->has_variables);

	if (!settings->parts || settings->parts != settings->parts_seen)
		return NULL;
	return settings->values[setting] ?: may_be_unset ? "" : NULL;
}

/* That of most hosts, found by letting unequal values cancel. Settings such as a host's HCA vary.
 */
static const char *usual_value(const struct fleet *fleet, enum setting setting)
{
	const char *usual = NULL;
	size_t lead = 0, votes = 0, all = 0;

	for (int checks = 0; checks <= 1; checks++) {
		vec_for_each (run, &fleet->runs) {
			vec_for_each (each, &(*run)->reading.settings) {
				const char *value = value_in(each->settings, setting);

				if (!value)
					continue;
				usual = checks || lead ? usual : value;

				bool agrees = !strcmp(value, usual ?: "");
				lead += checks ? 0 : agrees ? 1 : -1;
				votes += checks && agrees;
				all += checks;
			}
		}
	}
	return 2 * votes > all ? usual : NULL;
}

static void compare_settings(const struct compared_run *before, const struct compared_run *after,
			     enum setting first, enum setting end, const char *name,
			     run_change_list *changes)
{
	for (enum setting setting = first; setting < end; setting++)
		add_change(changes, name,
			   setting == SETTING_NETWORK ? "NCCL's network"
						      : setting_types[setting].name,
			   usual_value(before->fleet, setting), usual_value(after->fleet, setting));
}

/* ---- Algorithms ---- */

static double volume_of(const struct row *row, bool by_bytes)
{
	return row->type == &peer_rows && row->tags[PEER_DIRECTION] &&
			       row->tags[PEER_ALGORITHM] != ALGORITHM_SEND_RECV
		       ? row_value(row, by_bytes ? TOTAL_BYTES : TOTAL_COUNT)
		       : 0;
}

/* NCCL keeps no size for some algorithms. */
static bool has_all_sizes(const struct report *report)
{
	vec_for_each (row, &report->reading.rows) {
		if (volume_of(row, false) && !volume_of(row, true))
			return false;
	}
	return true;
}

static double share_of(const struct report *report, const struct row *like, bool by_bytes)
{
	double own = 0, all = 0;

	vec_for_each (row, &report->reading.rows) {
		all += volume_of(row, by_bytes);
		own += row->type == like->type && !row_compare_tags(row, like)
			       ? volume_of(row, by_bytes)
			       : 0;
	}
	return all ? own / all : 0;
}

/* The one whose share is the most above what it has in the other run, by enough; or NULL. */
static const struct row *gained_most(const struct report *own, const struct report *other,
				     bool by_bytes)
{
	enum { MAX_KINDS = 64 };
	const struct row *best = NULL;
	double most = MIN_MOVED;
	size_t kinds = 0;

	vec_for_each (row, &own->reading.rows) {
		double gain =
			volume_of(row, by_bytes) > 0 && kinds++ < MAX_KINDS
				? share_of(own, row, by_bytes) - share_of(other, row, by_bytes)
				: 0;

		best = gain >= most ? row : best;
		most = MAX(most, gain);
	}
	return best;
}

static struct label algorithm_label(const struct row *row)
{
	return text_label("%s %s", nccl_algorithm_name(row->tags[PEER_ALGORITHM]),
			  nccl_protocol_name(row->tags[PEER_PROTOCOL]));
}

static void compare_algorithms(const struct report *before, const struct report *after,
			       run_change_list *changes)
{
	bool by_bytes = has_all_sizes(before) && has_all_sizes(after);
	const struct row *left = gained_most(before, after, by_bytes),
			 *taken = gained_most(after, before, by_bytes);

	if (left && taken)
		add_change(changes, "algorithm", "NCCL's algorithm", algorithm_label(left).text,
			   algorithm_label(taken).text);
}

/* ---- Versions ---- */

/* That of the first rank; or NULL. */
static const struct library *main_library(const struct fleet *fleet)
{
	vec_for_each (run, &fleet->runs) {
		const struct reading *reading = &(*run)->reading;

		vec_for_each (row, &reading->rows) {
			if (row->type == &library_rows && reading->timings.len &&
			    row->parent == reading->timings.items->parent)
				return row->library;
		}
	}
	return NULL;
}

void find_setup_changes(const struct compared_run *before, const struct compared_run *after,
			run_change_list *changes)
{
	const struct library *old = main_library(before->fleet), *new = main_library(after->fleet);

	compare_settings(before, after, SETTING_NETWORK, SETTING_NETWORK + 1, "transport", changes);
	compare_algorithms(before->report, after->report, changes);
	compare_settings(before, after, FIRST_VARIABLE, FIRST_OWN_VARIABLE, "setting", changes);
	if (old && new)
		add_change(changes, "version", new->type->name, old->version, new->version);
	compare_settings(before, after, SETTING_TORCH, SETTING_CPU, "version", changes);
	compare_settings(before, after, SETTING_CPU, FIRST_VARIABLE, "setting", changes);
}
