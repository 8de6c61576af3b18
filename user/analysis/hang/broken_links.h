/*
 * Links that have stalled or failed, and which of their ends is at fault.
 *
 * The rank that reports an error is only the first to have sent into the fault, so its report names
 * a link. What can single out one end is a port that is down, or that all broken links meet there.
 */
#pragma once
#include "analysis/hang/rules.h"

/* One side of a link: a proxy and its adapter. */
struct side {
	/* The rank whose proxy it is. With PXN that is not the sender. NULL if it was not seen. */
	const struct member *owner;
	const struct nccl_op *op; /* NULL if its end of the connection was not seen */
};

/* One connection that is broken, or may be. */
struct broken_link {
	struct side near, far;
	/* An end of it that was seen. NULL where an error cannot be tied to any connection. */
	const struct end *end;
	/*
	 * It is one of those that the near side's error may be of. They are adjacent, and make one
	 * incident: some of them failed, but perhaps not all. Any other link is an incident alone.
	 */
	bool is_alternative;
};

typedef VEC(struct broken_link) broken_link_list;

struct side side_of(const struct end *end);
/* With this end as the near side. */
struct broken_link link_at(const struct end *end);

/* The ports of the owner's process that the side may use, as bits. */
uint32_t side_ports(struct side side);
/* Whether two GPUs are on one machine, and so have the same adapters under the same names. */
bool share_adapters(struct gpu *a, struct gpu *b);
/* Its owner, with the port if there is just one. */
struct rank_id side_id(const struct verdict *verdict, struct side side);
/* "rank 2 (n1, pid 811, GPU 0) on mlx5_3:1" */
struct phrase side_phrase(const struct rank_id *who);
void name_side(const struct verdict *verdict, struct rank_list *list, struct side side);
/* Fills in the verdict's `links`, and gives how many pairs of ranks those are. */
size_t list_links(struct verdict *verdict, const broken_link_list *links);

/* dead_ports.c. If a side's port is down, this concludes with its owner as the culprit. */
bool blame_dead_ports(struct verdict *verdict, enum finding_kind kind,
		      const broken_link_list *links);

enum blame {
	BLAME_UNDECIDED, /* every side is a candidate */
	BLAME_ONE_LINK,	 /* its two sides are the culprits */
	BLAME_ONE_PLACE, /* all meet in one adapter or host, which is the culprit */
};

/* Names the culprits or the candidates by where the links meet. */
enum blame blame_by_shape(struct verdict *verdict, const broken_link_list *links);
void name_all_sides(struct verdict *verdict, const broken_link_list *links);

#define LINK_ADVICE \
	"Check the NICs at both ends and the switch ports between them: link state, error counters, dmesg, and that all have the same MTU."
#define PLACE_ADVICE \
	"On {host}, check the NIC, its cable and its switch port: link state, error counters, dmesg, and that their MTU is the same as elsewhere."
