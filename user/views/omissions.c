#include "views/omissions.h"
#include "model/nccl_rows.h"

/* A proxy without work still wakes for a moment as it starts. */
static const double MIN_SLEEP_SHARE = 0.99;
/* A smaller share of a thread's time is printed as 0.0 %. */
static const double MIN_SHOWN_SHARE = 0.0005;

bool has_no_network_work(const struct row *row)
{
	uint64_t asleep = row_value(row, TOTAL_SLEEP);

	return row->type == &proxy_rows && asleep &&
	       asleep >= MIN_SLEEP_SHARE * row_sum(row, THREAD_TIME, false) &&
	       !row_sum(row, BIT(COUNT) | BIT(WAIT_GPU) | BIT(WAIT_NETWORK), false);
}

/* A zero in proxy.active or proxy.ops tells of a hang, so only the lesser counters go. */
static bool is_negligible(const struct figure *figure)
{
	uint64_t of = figure->counter->of;

	if (figure->reason || figure->counter->formula != FORMULA_SUM)
		return false;
	if (of == BIT(UNKNOWN) || of == BIT(APPEND))
		return figure->value <= MIN_SHOWN_SHARE * row_sum(figure->row, THREAD_TIME, false);
	return !figure->value && (of == BIT(ACTIVATIONS) || of == BIT(SLEEPS) || of == BIT(PHASES));
}

/* Equal for the figures of one row, or of the sums of the same rows, that have one reason. */
static uint64_t reason_key(const struct figure *figure, uint64_t row_id)
{
	const struct row *row = figure->row;
	uint64_t key = scramble((uintptr_t)row->type) ^ row_id;

	for (size_t i = 0; i < MAX_TAGS; i++)
		key = scramble(key) ^ (row->type->tags[i].detail ? 0 : row->tags[i]);
	return scramble_text(scramble_text(key, row->name), figure->reason);
}

/* The totals come first. What they lack, each of their threads need not lack again. */
static bool repeats_reason(const struct figure *figure, struct hashmap *said)
{
	if (!figure->reason)
		return false;

	uint64_t of_total = reason_key(figure, 0), own = reason_key(figure, figure->row->id);
	return hashmap_get(said, KEY(of_total)) || !hashmap_add(said, KEY(own));
}

/* Whether the line of the proxies' total will say that the network was not used. */
static bool says_no_network(const struct figure *figure)
{
	return figure->row->type == &proxy_rows && !figure->row->who.pid &&
	       (figure->reason == proxy_rows.if_absent || has_no_network_work(figure->row));
}

/* What is worked out from calls and operations is absent when they are, which their lines show. */
static bool is_absence_known(const struct figure *figure, bool no_network)
{
	const struct row_type *type = figure->row->type;

	return figure->reason && figure->reason == type->if_absent &&
	       (type->is_given || (no_network && type == &peer_rows));
}

void omit_empty_figures(struct figures *figures)
{
	struct hashmap said = { 0 };
	bool no_network = false;
	size_t kept = 0;

	if (figures->named)
		return;
	vec_for_each (figure, &figures->list) {
		bool is_empty;

		no_network |= says_no_network(figure);
		if (has_no_network_work(figure->row))
			is_empty = figure->counter->of != BIT(SLEEP);
		else if (is_absence_known(figure, no_network))
			is_empty = true;
		else
			is_empty = is_negligible(figure) || repeats_reason(figure, &said);
		if (!is_empty)
			figures->list.items[kept++] = *figure;
	}
	figures->list.len = kept;
	hashmap_free(&said, NULL);
}
