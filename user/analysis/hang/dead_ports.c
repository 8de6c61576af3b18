/*
 * A port that is down at a side of a broken link. Sysfs says so, or else NCCL's last warning does.
 * No other port is looked at, so one that the job does not use can convict nobody.
 */
#include "analysis/hang/broken_links.h"
#include "analysis/hang/warning.h"
#include "base/text.h"

/* What the processes of one machine last heard of one adapter. Each hears of all its adapters. */
struct port_news {
	const struct seen_process *down; /* one whose last warning is that a port went down */
	int port;
	bool up; /* another heard that it came up, and which was later is not known */
};

struct dead_port {
	const struct port_state *port;
	const struct seen_process *witness; /* whose warning says so, or NULL */
	struct gpu *user;		    /* the first whose proxy was seen to use it */
	struct gpu *receiver;
	bool has_other_users, has_other_receivers;
};

struct port_search {
	struct hashmap news;	 /* by adapter_key() */
	struct hashmap place_of; /* by the same; the place in `dead`, from 1 */
	VEC(struct dead_port) dead;
};

/* Equal where share_adapters() holds. */
static struct phrase adapter_key(struct gpu *gpu, const char *adapter)
{
	return phrase("%p %s %s", (void *)gpu_nvlink_group(gpu), adapter,
		      process_host(gpu->process));
}

static void gather_news(struct port_search *search, const struct job_view *job)
{
	vec_for_each (gpu, &job->gpus) {
		struct warning warning = warning_parse((*gpu)->process->state.warning);

		if (warning.kind != WARNING_PORT_DOWN && warning.kind != WARNING_PORT_UP)
			continue;

		struct phrase key = adapter_key(*gpu, warning.adapter);
		void **slot = hashmap_slot(&search->news, TEXT_KEY(key.text));
		struct port_news *news = *slot = *slot ?: xcalloc(1, sizeof(*news));
		if (warning.kind == WARNING_PORT_UP) {
			news->up = true;
		} else if (!news->down) {
			news->down = (*gpu)->process;
			news->port = warning.port;
		}
	}
}

/* NULL if it is not known to be down. */
static struct dead_port *check_port(struct port_search *search, struct side side,
				    const struct port_state *port)
{
	/* A warning has no time, so it cannot overrule what sysfs says now. */
	if (!port_is_down(port) && (port->logical || !search->news.len))
		return NULL;

	struct phrase key = adapter_key(side.owner->gpu, port->adapter);
	const struct port_news *news = hashmap_get(&search->news, TEXT_KEY(key.text));
	bool warned =
		news && news->down && !news->up && (!port->number || port->number == news->port);
	if (!port_is_down(port) && !warned)
		return NULL;

	uintptr_t *place = (uintptr_t *)hashmap_slot(&search->place_of, TEXT_KEY(key.text));
	if (!*place) {
		*vec_push(&search->dead) = (struct dead_port){ port, warned ? news->down : NULL,
							       .user = side.owner->gpu };
		*place = search->dead.len;
	}
	return &search->dead.items[*place - 1];
}

/* The first of its ports that is down, or NULL. */
static struct dead_port *check_side(struct port_search *search, struct side side)
{
	for (uint32_t left = side_ports(side); left; left &= left - 1) {
		struct dead_port *dead = check_port(
			search, side, &side.owner->process->state.ports.items[__builtin_ctz(left)]);

		if (dead)
			return dead;
	}
	return NULL;
}

static void count_user(struct port_search *search, const struct end *end)
{
	struct side side = side_of(end);

	for (uint32_t left = side_ports(side); left; left &= left - 1) {
		struct gpu *gpu = side.owner->gpu;
		struct phrase key = adapter_key(
			gpu, gpu->process->state.ports.items[__builtin_ctz(left)].adapter);
		uintptr_t place = (uintptr_t)hashmap_get(&search->place_of, TEXT_KEY(key.text));

		if (!place)
			continue;

		struct dead_port *dead = &search->dead.items[place - 1];
		dead->has_other_users |= dead->user != gpu;
		if (!end->op->send) {
			dead->receiver = dead->receiver ?: gpu;
			dead->has_other_receivers |= dead->receiver != gpu;
		}
	}
}

/*
 * Any GPU of a node may send through an adapter, but NCCL lets data in at the GPU beside it. So a
 * port belongs to the one that receives through it. NULL if it belongs only to the host.
 */
static struct gpu *port_owner(const struct dead_port *dead)
{
	if (dead->receiver)
		return dead->has_other_receivers ? NULL : dead->receiver;
	return dead->has_other_users ? NULL : dead->user;
}

/* Without sysfs, only the warning has the port's number. */
static struct phrase dead_port_phrase(const struct dead_port *dead)
{
	struct port_state port = *dead->port;

	if (dead->witness)
		port.number = warning_parse(dead->witness->state.warning).port;
	return port_phrase(&port);
}

static void name_port(struct verdict *verdict, const struct dead_port *dead)
{
	struct gpu *owner = port_owner(dead);
	const char *host = process_host(dead->user->process);
	struct rank_id who = owner ? gpu_id(verdict, owner) : rank_id_of(host, 0);

	who.port = dead->port;
	if (!owner || !owner->named)
		list_rank(&verdict->finding.culprits, who);
	if (owner)
		owner->named = true;
	if (port_is_down(dead->port))
		add_evidence(verdict, "sysfs on %s says that %s is %s", host,
			     port_phrase(dead->port).text,
			     logical_state_names[dead->port->logical]);
	if (dead->witness)
		add_evidence(verdict, "NCCL's last warning in pid %d on %s is \"%s\"",
			     dead->witness->state.pid, host, dead->witness->state.warning);
}

static void conclude_dead_ports(struct verdict *verdict, enum finding_kind kind,
				const struct port_search *search)
{
	const struct rank_list *culprits = &verdict->finding.culprits;

	verdict->finding.action = ACTION_DRAIN;
	if (search->dead.len == 1)
		conclude(verdict, kind, PLACE_ADVICE, "port %s of %s is down",
			 dead_port_phrase(search->dead.items).text, ranks_phrase(culprits).text);
	else
		conclude(
			verdict, kind,
			"Look first for what these ports have in common, such as a switch; then check each NIC and its cable.",
			"%zu ports that the job uses are down", search->dead.len);
}

bool blame_dead_ports(struct verdict *verdict, enum finding_kind kind,
		      const broken_link_list *links)
{
	struct port_search search = { 0 };
	size_t elsewhere = 0;

	gather_news(&search, verdict->job);
	vec_for_each (link, links) {
		bool near = check_side(&search, link->near), far = check_side(&search, link->far);

		elsewhere += !near && !far && link->end &&
			     (!link->is_alternative || link->end->op->failed);
	}

	bool found = search.dead.len;
	for (size_t i = 0; found && i < verdict->job->comms.len; i++) {
		for_each_end (end, verdict->job->comms.items[i])
			count_user(&search, end);
	}
	vec_for_each (dead, &search.dead)
		name_port(verdict, dead);
	for (size_t i = 0; found && i < 2 * links->len; i++) {
		struct side side = i % 2 ? links->items[i / 2].far : links->items[i / 2].near;
		const struct dead_port *dead = check_side(&search, side);

		if (dead && !port_owner(dead))
			name_side(verdict, &verdict->finding.candidates, side);
	}
	if (found && elsewhere)
		add_evidence(verdict,
			     "%zu more connection%s may be broken, away from any port that is down",
			     elsewhere, plural(elsewhere));
	if (found)
		conclude_dead_ports(verdict, kind, &search);
	hashmap_free(&search.news, free);
	hashmap_free(&search.place_of, NULL);
	vec_free(&search.dead);
	return found;
}
