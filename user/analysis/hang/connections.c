/* TCP connections between ranks that never complete, as behind a firewall or on a wrong interface.
 */
#include "analysis/hang/life.h"
#include "analysis/hang/warning.h"
#include <string.h>

enum { ATTEMPTS_SHOWN = 4 };

struct connect_attempt {
	struct party from, to;
	struct stalled_socket socket;
	bool has_failed; /* NCCL has given it up */
};

typedef VEC(struct connect_attempt) attempt_list;

/* ---- Finding them ---- */

/* A port of 0 stands for all of a process whose ports are not known. */
static struct label address_key(const char *ip, int port)
{
	return text_label("%d %.40s", port, ip);
}

static void index_listeners(struct hashmap *listeners, struct gpu *gpu)
{
	const struct process_setup *setup = &gpu->process->state.setup;
	struct label key = address_key(setup->interface.ip, 0);
	bool is_setting_up = false;

	for (size_t i = 0; i < gpu->member_count; i++)
		is_setting_up |= member_is_setting_up(gpu->members[i]);
	if (is_setting_up && *setup->interface.ip && !setup->listening.len)
		*hashmap_slot(listeners, TEXT_KEY(key.text)) = gpu;
	vec_for_each (port, &setup->listening) {
		key = address_key(setup->interface.ip, *port);

		/* Where hosts have one private address, the port alone seldom fits two of them. */
		void **slot = hashmap_slot(listeners, TEXT_KEY(key.text));
		*slot = *slot ?: gpu;
	}
}

/* A process has other connections too. Only one to a rank's own listener is the job's. */
static void add_attempt(attempt_list *attempts, const struct hashmap *listeners,
			struct connect_attempt attempt)
{
	struct label exact = address_key(attempt.socket.to_ip, attempt.socket.to_port);
	struct label any = address_key(attempt.socket.to_ip, 0);
	struct gpu *to = hashmap_get(listeners, TEXT_KEY(exact.text));

	to = to ?: attempt.has_failed ? NULL : hashmap_get(listeners, TEXT_KEY(any.text));
	if (!to || to->process == attempt.from.process)
		return;
	attempt.to = (struct party){ to->process, to };
	*vec_push(attempts) = attempt;
}

static void add_attempts(attempt_list *attempts, const struct hashmap *listeners, struct party from)
{
	const struct process_state *state = &from.process->state;
	struct connect_attempt failed = { from, .socket.from = state->setup.interface,
					  .has_failed = true };

	vec_for_each (socket, &state->setup.stalled)
		add_attempt(attempts, listeners,
			    (struct connect_attempt){ from, .socket = *socket });
	if (warning_parse_connect(state->warning, failed.socket.to_ip, &failed.socket.to_port))
		add_attempt(attempts, listeners, failed);
}

static attempt_list find_attempts(const struct cluster *cluster, const struct job_view *job)
{
	struct hashmap listeners = { 0 };
	attempt_list attempts = { 0 };
	party_list parties = { 0 };

	vec_for_each (gpu, &job->gpus)
		index_listeners(&listeners, *gpu);
	if (listeners.len) {
		vec_for_each (gpu, &job->gpus) {
			if (gpu == job->gpus.items || gpu[-1]->process != (*gpu)->process)
				add_party(&parties, *gpu);
		}
		add_outsiders(&parties, cluster, job, OUTSIDER_LEFT);
	}
	vec_for_each (party, &parties)
		add_attempts(&attempts, &listeners, *party);
	hashmap_free(&listeners, NULL);
	vec_free(&parties);
	return attempts;
}

/* ---- Blaming ---- */

static const struct interface *interface_of(struct party party)
{
	return &party.process->state.setup.interface;
}

/* "10.0.0.3 on eth0" */
static struct phrase address_phrase(const struct interface *interface)
{
	if (!*interface->ip)
		return phrase("an address that is not known");
	return phrase("%s%s%s", interface->ip, *interface->name ? " on " : "", interface->name);
}

/* Containers on one machine can have one host name and an address each. */
static bool same_place(struct party a, struct party b)
{
	const char *one = interface_of(a)->ip, *other = interface_of(b)->ip;

	return !strcmp(process_host(a.process), process_host(b.process)) &&
	       (!*one || !*other || !strcmp(one, other));
}

static bool is_loopback(const char *ip)
{
	return !strncmp(ip, "127.", strlen("127.")) || !strcmp(ip, "::1");
}

/* Whether it listens on loopback, or on an interface whose name few of the job's ranks have. */
static bool has_odd_interface(const struct job_view *job, const struct connect_attempt *attempt)
{
	const struct interface *odd = interface_of(attempt->to);
	size_t same = 0, other = 0;

	if (is_loopback(odd->ip) && !is_loopback(attempt->socket.from.ip))
		return true;
	if (!*odd->name || !*attempt->socket.from.name ||
	    !strcmp(odd->name, attempt->socket.from.name))
		return false;
	vec_for_each (gpu, &job->gpus) {
		const char *name = (*gpu)->process->state.setup.interface.name;

		same += !strcmp(name, odd->name);
		other += !strcmp(name, attempt->socket.from.name);
	}
	return same < other;
}

static void describe_attempt(struct verdict *verdict, const struct connect_attempt *attempt)
{
	struct rank_id from = party_id(verdict, attempt->from), to = party_id(verdict, attempt->to);
	struct stalled_link *link = vec_push(&verdict->finding.hang.links);

	*link = (struct stalled_link){ .from = from, .to = to };
	if (verdict->finding.hang.links.len > ATTEMPTS_SHOWN)
		return;
	add_evidence(verdict, "%s, from %s, %s %s at %s, port %d", rank_phrase(&from).text,
		     address_phrase(&attempt->socket.from).text,
		     attempt->has_failed       ? "has given up connecting to"
		     : attempt->socket.is_open ? "gets no answer to data that it has sent to"
					       : "gets no answer in connecting to",
		     rank_phrase(&to).text, address_phrase(interface_of(attempt->to)).text,
		     attempt->socket.to_port);
}

static void name_ends(struct verdict *verdict, struct rank_list *list, const attempt_list *attempts,
		      bool sources, bool targets)
{
	party_list parties = { 0 };

	vec_for_each (attempt, attempts) {
		if (targets)
			*vec_push(&parties) = attempt->to;
		if (sources && (attempt->from.gpu || attempt == attempts->items ||
				attempt[-1].from.process != attempt->from.process))
			*vec_push(&parties) = attempt->from;
	}
	name_parties(verdict, list, &parties);
	vec_free(&parties);
}

static const char *advice_for(const struct connect_attempt *first, bool is_odd)
{
	if (is_odd)
		return "On {host}, set NCCL_SOCKET_IFNAME to an interface that the other hosts can reach.";
	if (first->socket.is_open)
		return "The connection opened and then lost its data: check the MTU on {host}, at the far end and on the switch ports between.";
	return "Check the firewall and the routes of {host}: NCCL listens on any free TCP port. If that is the wrong interface, set NCCL_SOCKET_IFNAME.";
}

/* As with links, an end is singled out only where attempts from several places meet in it. */
static void conclude_attempts(struct verdict *verdict, const attempt_list *attempts)
{
	const struct connect_attempt *first = attempts->items;
	struct finding *finding = &verdict->finding;
	bool one_source = true, one_target = true;

	vec_for_each (attempt, attempts) {
		one_source &= same_place(attempt->from, first->from);
		one_target &= same_place(attempt->to, first->to);
		if (attempt - first < MAX_LISTED)
			describe_attempt(verdict, attempt);
	}

	bool is_odd = one_target && has_odd_interface(verdict->job, first);
	const char *advice = advice_for(first, is_odd);
	struct phrase from = address_phrase(&first->socket.from);
	struct phrase to = address_phrase(interface_of(first->to));
	finding->action = ACTION_FIX_CONFIGURATION;
	if (one_target && (is_odd || !one_source)) {
		name_ends(verdict, &finding->culprits, attempts, false, true);
		conclude(verdict, FINDING_CONNECT_STALLED, advice,
			 "%s cannot be reached at %s, from %s",
			 ranks_phrase(&finding->culprits).text, to.text, from.text);
	} else if (one_source && !one_target) {
		name_ends(verdict, &finding->culprits, attempts, true, false);
		conclude(verdict, FINDING_CONNECT_STALLED, advice,
			 "%s cannot reach several other hosts from %s",
			 ranks_phrase(&finding->culprits).text, from.text);
	} else {
		name_ends(verdict, one_source ? &finding->culprits : &finding->candidates, attempts,
			  true, true);
		conclude(
			verdict, FINDING_CONNECT_STALLED, advice,
			one_source
				? "a connection from %s to %s never completes"
				: "connections between several hosts never complete, such as from %s to %s",
			from.text, to.text);
	}
}

bool rule_connect(const struct cluster *cluster, struct verdict *verdict)
{
	attempt_list attempts =
		verdict->job->stuck ? find_attempts(cluster, verdict->job) : (attempt_list){ 0 };

	if (attempts.len)
		conclude_attempts(verdict, &attempts);
	vec_free(&attempts);
	return verdict->finding.summary;
}

void describe_stalled_sockets(struct verdict *verdict)
{
	vec_for_each (gpu, &verdict->job->gpus) {
		const struct process_state *state = &(*gpu)->process->state;
		const struct stalled_socket *socket = state->setup.stalled.items;

		if (!socket)
			continue;
		add_evidence(
			verdict,
			"pid %d on %s gets no answer in connecting from %s to %s, port %d; no rank that was seen listens there",
			state->pid, process_host((*gpu)->process),
			address_phrase(&socket->from).text, socket->to_ip, socket->to_port);
		return;
	}
}
