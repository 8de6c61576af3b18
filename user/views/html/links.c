/* Links by rate, and the bandwidth of the groups that use them. */
#include "views/html/sections.h"

enum { MAX_LINKS = 12, MAX_CLASSES = 8, HISTOGRAM_BINS = 48 };

static const char title[] = "Links by rate";

static void write_end(FILE *stream, const struct rank_id *who, const char *adapter)
{
	int number = number_in_job(who);

	markup(stream, "<td>");
	markup_rank(stream, who,
		    number != NOT_KNOWN ? phrase("rank %d", number).text : rank_phrase(who).text);
	markup(stream, " <small>%.100s %.64s</small></td>",
	       number != NOT_KNOWN && who->host ? who->host : "", adapter);
}

void write_hang_links(FILE *stream, const struct finding *verdict)
{
	const struct hang_evidence *hang = &verdict->hang;

	if (!hang->links.len) {
		section_empty(
			stream, "links", title,
			"Snapshots and records have no link rates, and the verdict names no stalled link. ncclbpf attach times the links.");
		return;
	}
	section_begin(stream, "links", title);
	markup(stream,
	       "<div class=\"scroll\"><table><tr><th>From<th>To<th>Through<th class=\"number\">Channels<th>Rate</tr>\n");
	for (size_t i = 0; i < MIN(hang->links.len, MAX_LINKS); i++) {
		const struct stalled_link *link = &hang->links.items[i];

		markup(stream, "<tr class=\"blamed\">");
		write_end(stream, &link->from, link->from.port ? link->from.port->adapter : "");
		write_end(stream, &link->to, link->to.port ? link->to.port->adapter : "");
		if (link->via.pid)
			write_end(stream, &link->via,
				  link->via.port ? link->via.port->adapter : "");
		else
			markup(stream, "<td></td>");
		markup(stream,
		       "<td class=\"number\">%s</td><td><i class=\"sign culprit\"></i>stalled</td></tr>\n",
		       link->channels ? text_label("%d", __builtin_popcountll(link->channels)).text
				      : "");
	}
	markup(stream,
	       "</table></div><p class=\"caption\">A snapshot shows only the links that stand still, and has no rates for the others.</p>");
	markup_left_out(stream, hang->links.len - MIN(hang->links.len, MAX_LINKS), "link");
	section_end(stream);
}

typedef VEC(const struct judged_link *) judged_link_refs;

/* The slow ones keep their order, which is by cost. Those without a rate are last. */
static int compare_rates(const void *left, const void *right)
{
	const struct judged_link *a = *(const struct judged_link *const *)left,
				 *b = *(const struct judged_link *const *)right;

	if (a->is_slow || b->is_slow)
		return COMPARE(a, b);
	return COMPARE(!a->rate, !b->rate) ?: COMPARE(a->rate, b->rate) ?: COMPARE(a, b);
}

/* One link among thousands must show, so a bin that has any is never lower than a sliver. */
static void write_histogram(FILE *stream, const judged_link_refs *links, double top)
{
	size_t counts[HISTOGRAM_BINS] = { 0 }, slow[HISTOGRAM_BINS] = { 0 }, most = 1;

	vec_for_each (link, links) {
		size_t bin = MIN((*link)->rate / top * HISTOGRAM_BINS, HISTOGRAM_BINS - 1);

		counts[bin] += (*link)->rate > 0;
		slow[bin] += (*link)->rate > 0 && (*link)->is_slow;
		most = MAX(most, counts[bin]);
	}
	markup(stream, "<div class=\"histogram\" role=\"img\" aria-label=\"Links by rate\">");
	for (size_t i = 0; i < HISTOGRAM_BINS; i++)
		markup(stream, "<i%s style=\"height:%.0f%%\" title=\"%s from %s\"></i>",
		       slow[i] ? " class=blamed" : "", counts[i] ? 5 + 95.0 * counts[i] / most : 0,
		       count_phrase(counts[i], "link").text,
		       text_bandwidth(top * i / HISTOGRAM_BINS).text);
	markup(stream, "</div><p class=\"axis\"><span>0</span><span>%s</span><span>%s</span></p>\n",
	       text_bandwidth(top / 2).text, text_bandwidth(top).text);
}

static void write_link(FILE *stream, const struct judged_link *link, double top)
{
	markup(stream, "<tr%s>", link->is_slow ? " class=blamed" : "");
	write_end(stream, &link->from->who, link->sender->adapter);
	if (link->to)
		write_end(stream, &link->to->who, link->receiver ? link->receiver->adapter : "");
	else if (link->sender->peer == NOT_KNOWN)
		markup(stream, "<td>further peers</td>");
	else
		markup(stream, "<td>peer %d <small>not traced</small></td>", link->sender->peer);
	markup(stream, "<td>%.64s</td><td class=\"number\">%s</td><td>",
	       comm_name_of(&link->from->who).text,
	       link->rate ? text_bandwidth(link->rate).text : "not known");
	if (link->rate)
		markup_bar(stream, link->rate / top, link->peers_rate / top);
	markup(stream, "</td><td class=\"number\">%.0f %%</td><td class=\"whole\">",
	       MIN(100, 100 * link->busy_ns / link->sender->sampled_ns));
	if (link->is_slow)
		markup(stream, "<i class=\"sign culprit\"></i>%.1f times as slow", link->slowness);
	markup(stream, "</td></tr>\n");
}

static void write_classes(FILE *stream, const struct measured_job *job)
{
	size_t count = 0;

	markup(stream, "<dl class=\"figures\">");
	vec_for_each (each, &job->performance->classes) {
		const struct comm_class *class = *each;

		if (class->job != job->job || count++ >= MAX_CLASSES)
			continue;
		markup(stream, "<div><dt>Bus bandwidth of %.64s%s</dt>",
		       comm_class_phrase(class).text,
		       class->comms > 1 ? text_label(", median of %zu", class->comms).text : "");
		if (class->why_no_busbw)
			markup(stream, "<dd><small>not known: %s</small></dd></div>",
			       class->why_no_busbw);
		else
			markup(stream, "<dd>%s</dd></div>", text_bandwidth(class->busbw).text);
	}
	markup(stream, "</dl>\n");
	markup_left_out(stream, count - MIN(count, MAX_CLASSES), "group");
}

void write_trace_links(FILE *stream, const struct measured_job *job)
{
	judged_link_refs links = { 0 };
	double top = 1;

	vec_for_each (link, &job->performance->links) {
		if (link->proxy->job == job->job) {
			*vec_push(&links) = link;
			top = MAX(top, link->rate);
		}
	}
	if (!links.len) {
		section_empty(
			stream, "links", title,
			"No link was seen to carry data. Traffic over NVLink does not show, and release 0.1.0 timed no links.");
		return;
	}
	vec_sort(&links, compare_rates);
	section_begin(stream, "links", title);
	write_classes(stream, job);
	if (links.len > MAX_LINKS)
		write_histogram(stream, &links, top);
	markup(stream,
	       "<div class=\"scroll\"><table><tr><th>From<th>To<th>Group<th class=\"number\">Rate<th><th class=\"number\">Busy<th></tr>\n");
	for (size_t i = 0; i < MIN(links.len, MAX_LINKS); i++)
		write_link(stream, links.items[i], top);
	markup(stream,
	       "</table></div><p class=\"caption\">The slowest are first. The bar is a link's rate while it is busy, and the tick that of its like. A link that is seldom busy has only a rough rate.</p>");
	markup_left_out(stream, links.len - MIN(links.len, MAX_LINKS), "link");
	section_end(stream);
	vec_free(&links);
}
