#include "analysis/performance/link_hardware.h"
#include "base/quantile.h"
#include <inttypes.h>

/* Congestion and retransmits come with any heavy traffic, so they count only well above the usual.
 */
static const double MANY_TIMES = 4;
enum { MIN_EVENTS = 10 };

enum measure { PORT_MBPS, ADAPTER_LANES, GPU_LANES, CONGESTION, RETRANSMITS };

static double measure_of(const struct link_end *end, enum measure measure)
{
	double seconds = (double)MAX(end->sampled_ns, 1) / NS_PER_SEC;
	const double values[] = { end->hardware.port_mbps, end->hardware.adapter_lanes,
				  end->hardware.gpu_lanes, end->port_congestion / seconds,
				  end->retransmits / seconds };

	return values[measure];
}

/* Of two, the better one. */
static double usual_of(const struct performance *performance, double *values, enum network network,
		       enum measure measure)
{
	size_t count = 0;

	vec_for_each (link, &performance->links) {
		double value = measure_of(link->sender, measure);

		if (link->sender->network == network && (value || measure >= CONGESTION))
			values[count++] = value;
	}
	return count ? select_value(values, count, (count - (measure >= CONGESTION)) / 2) : 0;
}

struct usual_hardware usual_hardware_of(const struct performance *performance)
{
	double *values = xcalloc(performance->links.len + 1, sizeof(*values));
	struct usual_hardware usual;

	for (enum network network = 0; network < NETWORK_COUNT; network++) {
		usual.port_mbps[network] = usual_of(performance, values, network, PORT_MBPS);
		usual.adapter_lanes[network] =
			usual_of(performance, values, network, ADAPTER_LANES);
		usual.gpu_lanes[network] = usual_of(performance, values, network, GPU_LANES);
		usual.congestion[network] = usual_of(performance, values, network, CONGESTION);
		usual.retransmits[network] = usual_of(performance, values, network, RETRANSMITS);
	}
	free(values);
	return usual;
}

static void add_clause(struct phrase *clauses, struct phrase clause)
{
	*clauses = phrase("%s%s%s", clauses->text, *clauses->text ? "; " : "", clause.text);
}

struct hardware_remark remark_on_hardware(const struct usual_hardware *usual,
					  const struct link_end *end, const char *host)
{
	struct hardware_remark remark = { 0 };
	struct phrase clauses = { "" };

	if (!end)
		return remark;

	const struct link_hardware *own = &end->hardware;
	enum network network = end->network;
	if (own->port_mbps && own->port_mbps < usual->port_mbps[network])
		add_clause(&clauses, phrase("%s runs at %g Gb/s, its peers at %g", end->adapter,
					    own->port_mbps / 1e3, usual->port_mbps[network] / 1e3));
	if (own->adapter_lanes && own->adapter_lanes < own->adapter_max_lanes &&
	    own->adapter_lanes < usual->adapter_lanes[network])
		add_clause(&clauses, phrase("%s has %d of its %d PCIe lanes", end->adapter,
					    own->adapter_lanes, own->adapter_max_lanes));
	if (own->gpu_lanes && own->gpu_lanes < own->gpu_max_lanes &&
	    own->gpu_lanes < usual->gpu_lanes[network])
		add_clause(&clauses, phrase("the GPU has %d of its %d PCIe lanes", own->gpu_lanes,
					    own->gpu_max_lanes));
	remark.is_defect = *clauses.text;
	if (end->port_errors)
		add_clause(&clauses, phrase("%s counted %" PRIu64 " error%s", end->adapter,
					    end->port_errors, plural(end->port_errors)));
	if (end->port_congestion >= MIN_EVENTS &&
	    measure_of(end, CONGESTION) >= MANY_TIMES * usual->congestion[network])
		add_clause(&clauses,
			   phrase("%s is congested far more than its peers", end->adapter));
	if (end->retransmits >= MIN_EVENTS &&
	    measure_of(end, RETRANSMITS) >= MANY_TIMES * usual->retransmits[network])
		add_clause(&clauses,
			   phrase("TCP retransmitted %" PRIu64 " segments", end->retransmits));
	if (*clauses.text)
		remark.text = phrase("On %s, %s. ", host ?: "its host", clauses.text);
	return remark;
}
