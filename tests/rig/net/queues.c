/*
 * The stand-in libibverbs's reliable connections. Receive and completion queues lie in memory that
 * all ranks share, and an RDMA write is process_vm_writev(). So, as with a real adapter, a stopped
 * process still receives. Sends advance when they are posted and when they are polled for.
 */
#include "base/base.h"
#include "common/fail.h"
#include "net/verbs.h"
#include <stdatomic.h>
#include <string.h>

enum { DEPTH = 1024, FIRST_QP = 0x100, MAX_INLINE = 512, MAX_QPS_OF_CQ = 16 };
enum { VENDOR_RETRY_EXCEEDED = 0x81, PENDING = -1 };

/* The part of a queue pair that its peer uses. */
struct endpoint {
	_Atomic pid_t pid; /* 0 once destroyed or in the error state */
	struct port *port;
	int cq;
	_Atomic uint64_t posted, consumed;
	uint64_t receives[DEPTH];
};

struct completions {
	_Atomic uint64_t claimed, polled;
	struct {
		_Atomic uint64_t turn; /* 1 + its place in the sequence, once it is written */
		struct ibv_wc wc;
	} entries[DEPTH];
};

/* Numbers are never used again, and untouched pages cost nothing. */
static struct fabric {
	_Atomic int qp_count, cq_count;
	struct endpoint qps[MAX_QUEUES];
	struct completions cqs[MAX_QUEUES];
} * fabric;

struct cq {
	struct ibv_cq public;
	struct qp *_Atomic qps[MAX_QPS_OF_CQ];
};

struct send {
	struct ibv_send_wr wr;
	struct iovec data;
	char *copy; /* of inline data */
	uint64_t posted_ns;
};

struct qp {
	struct ibv_qp public;
	struct endpoint *own, *peer;
	struct route route;
	pthread_mutex_t lock;
	uint64_t posted, finished;
	struct send sends[DEPTH];
};

/* The launcher loads this library before it forks. */
__attribute__((constructor)) static void create_fabric(void)
{
	fabric = control_share(sizeof(*fabric));
}

static int claim(_Atomic int *count)
{
	int index = (*count)++;
	if (index >= MAX_QUEUES)
		die("more than %d queues in one job", MAX_QUEUES);
	return index;
}

/* The data path */

static void complete(const struct endpoint *endpoint, struct ibv_wc wc)
{
	struct completions *cq = &fabric->cqs[endpoint->cq];
	uint64_t at = cq->claimed++;
	if (at - cq->polled >= DEPTH)
		die("a completion queue overflowed");
	wc.qp_num = FIRST_QP + (endpoint - fabric->qps);
	cq->entries[at % DEPTH].wc = wc;
	cq->entries[at % DEPTH].turn = at + 1;
}

/* Completes the oldest receive, if there is one. */
static bool complete_receive(struct endpoint *endpoint, struct ibv_wc wc)
{
	uint64_t at = endpoint->consumed;
	if (at == endpoint->posted)
		return false;
	wc.wr_id = endpoint->receives[at % DEPTH];
	if (atomic_compare_exchange_strong(&endpoint->consumed, &at, at + 1))
		complete(endpoint, wc);
	return true;
}

static int status_of(enum delivery delivery)
{
	if (delivery == DELIVERY_PENDING)
		return PENDING;
	return delivery == DELIVERY_FAILED ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
}

/* Gives the status of the send's completion, or PENDING. */
static int transmit(struct qp *qp, const struct send *send)
{
	const struct ibv_send_wr *wr = &send->wr;
	bool notifies = wr->opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
	pid_t peer = qp->peer->pid;

	if (qp->public.state == IBV_QPS_ERR)
		return IBV_WC_WR_FLUSH_ERR;
	enum delivery delivery = route_try(&qp->route, send->data.iov_base, peer);
	if (delivery != DELIVERY_POSSIBLE)
		return status_of(delivery);
	if (notifies && qp->peer->consumed == qp->peer->posted)
		return PENDING; /* NCCL asks for endless retries of "receiver not ready" */
	if (!route_has_crossed(&qp->route, send->data.iov_len, send->posted_ns))
		return PENDING;

	if (!route_copy(&qp->route, send->data, peer, (void *)wr->wr.rdma.remote_addr,
			wr->opcode == IBV_WR_RDMA_READ))
		return errno == ESRCH ? status_of(route_wait(&qp->route)) : IBV_WC_REM_ACCESS_ERR;
	if (notifies)
		complete_receive(qp->peer, (struct ibv_wc){ .opcode = IBV_WC_RECV_RDMA_WITH_IMM,
							    .byte_len = send->data.iov_len,
							    .imm_data = wr->imm_data,
							    .wc_flags = IBV_WC_WITH_IMM });
	return IBV_WC_SUCCESS;
}

/* An error is reported even for an unsignalled send, and puts the pair in the error state. */
static void finish_send(struct qp *qp, const struct send *send, enum ibv_wc_status status)
{
	struct ibv_wc wc = { .wr_id = send->wr.wr_id, .status = status };
	struct port *port = qp->own->port;

	free(send->copy);
	if (status) {
		wc.vendor_err = status == IBV_WC_RETRY_EXC_ERR ? VENDOR_RETRY_EXCEEDED : 0;
		qp->public.state = IBV_QPS_ERR;
		qp->own->pid = 0;
		port->failed_sends++;
		port->retries_exceeded += status == IBV_WC_RETRY_EXC_ERR;
		port->flushed_sends += status == IBV_WC_WR_FLUSH_ERR;
	} else {
		wc.opcode =
			send->wr.opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
	}
	if (status || send->wr.send_flags & IBV_SEND_SIGNALED)
		complete(qp->own, wc);
}

static void advance(struct qp *qp)
{
	pthread_mutex_lock(&qp->lock);
	for (; qp->finished < qp->posted; qp->finished++) {
		const struct send *send = &qp->sends[qp->finished % DEPTH];
		int status = transmit(qp, send);
		if (status == PENDING)
			break;
		finish_send(qp, send, status);
	}
	while (qp->public.state == IBV_QPS_ERR &&
	       complete_receive(qp->own, (struct ibv_wc){ .status = IBV_WC_WR_FLUSH_ERR }))
		qp->own->port->flushed_receives++;
	pthread_mutex_unlock(&qp->lock);
}

static int post_send(struct ibv_qp *public, struct ibv_send_wr *wr, UNUSED struct ibv_send_wr **bad)
{
	struct qp *qp = (struct qp *)public;

	pthread_mutex_lock(&qp->lock);
	for (; wr; wr = wr->next) {
		if (wr->num_sge > 1 || qp->posted - qp->finished == DEPTH ||
		    (wr->opcode > IBV_WR_RDMA_WRITE_WITH_IMM && wr->opcode != IBV_WR_RDMA_READ))
			die("a send with opcode %d is not modelled, or its queue is full",
			    wr->opcode);
		struct send *send = &qp->sends[qp->posted++ % DEPTH];
		*send = (struct send){ .wr = *wr, .posted_ns = now_ns() };
		if (wr->num_sge)
			send->data =
				(struct iovec){ (void *)wr->sg_list->addr, wr->sg_list->length };
		if (wr->send_flags & IBV_SEND_INLINE && send->data.iov_len)
			send->data.iov_base = send->copy =
				memcpy(xcalloc(1, send->data.iov_len), send->data.iov_base,
				       send->data.iov_len);
	}
	pthread_mutex_unlock(&qp->lock);
	advance(qp);
	return 0;
}

static int post_recv(struct ibv_qp *public, struct ibv_recv_wr *wr, UNUSED struct ibv_recv_wr **bad)
{
	struct endpoint *own = ((struct qp *)public)->own;

	for (; wr; wr = wr->next) {
		if (own->posted - own->consumed == DEPTH)
			die("a receive queue overflowed");
		own->receives[own->posted % DEPTH] = wr->wr_id;
		own->posted++;
	}
	return 0;
}

static int poll_cq(struct ibv_cq *public, int room, struct ibv_wc *wc)
{
	struct completions *cq = &fabric->cqs[public->handle];
	int count = 0;

	for (int i = 0; i < MAX_QPS_OF_CQ; i++) {
		struct qp *qp = ((struct cq *)public)->qps[i];
		if (qp)
			advance(qp);
	}
	for (; count < room && cq->entries[cq->polled % DEPTH].turn == cq->polled + 1; cq->polled++)
		wc[count++] = cq->entries[cq->polled % DEPTH].wc;
	return count;
}

const struct ibv_context_ops queue_operations = { .post_send = post_send,
						  .post_recv = post_recv,
						  .poll_cq = poll_cq };

/* Set-up */

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user,
			     UNUSED struct ibv_comp_channel *channel, UNUSED int vector)
{
	struct cq *cq = xcalloc(1, sizeof(*cq));
	cq->public = (struct ibv_cq){ .context = context,
				      .cq_context = user,
				      .handle = claim(&fabric->cq_count),
				      .cqe = depth };
	return &cq->public;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
	free(cq);
	return 0;
}

/* Finds `wanted` among the pairs whose sends complete in this queue. */
static struct qp *_Atomic *place_in(struct ibv_cq *public, const struct qp *wanted)
{
	for (int i = 0; i < MAX_QPS_OF_CQ; i++)
		if (((struct cq *)public)->qps[i] == wanted)
			return &((struct cq *)public)->qps[i];
	die("more than %d queue pairs share a completion queue", MAX_QPS_OF_CQ);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
	struct qp *qp = xcalloc(1, sizeof(*qp));
	int index = claim(&fabric->qp_count);

	if (attributes->qp_type != IBV_QPT_RC || attributes->send_cq != attributes->recv_cq)
		die("only reliable connections with one completion queue are modelled");
	qp->public = (struct ibv_qp){ .context = pd->context,
				      .qp_context = attributes->qp_context,
				      .pd = pd,
				      .send_cq = attributes->send_cq,
				      .recv_cq = attributes->recv_cq,
				      .qp_num = FIRST_QP + index,
				      .qp_type = IBV_QPT_RC };
	qp->own = &fabric->qps[index];
	qp->own->port = adapter_of(pd->context)->port;
	qp->own->cq = attributes->send_cq->handle;
	qp->own->pid = getpid();
	*place_in(attributes->send_cq, NULL) = qp;
	return &qp->public;
}

int ibv_modify_qp(struct ibv_qp *public, struct ibv_qp_attr *attributes, int mask)
{
	struct qp *qp = (struct qp *)public;

	if (mask & IBV_QP_DEST_QPN) {
		qp->peer = &fabric->qps[attributes->dest_qp_num - FIRST_QP];
		qp->route = (struct route){ .from = qp->own->port, .to = qp->peer->port };
	}
	if (mask & IBV_QP_STATE)
		qp->public.state = attributes->qp_state;
	return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attributes, UNUSED int mask,
		 struct ibv_qp_init_attr *initial)
{
	attributes->qp_state = qp->state;
	initial->cap.max_inline_data = MAX_INLINE;
	return 0;
}

int ibv_destroy_qp(struct ibv_qp *public)
{
	struct qp *qp = (struct qp *)public;
	qp->own->pid = 0;
	*place_in(public->send_cq, qp) = NULL;
	free(qp);
	return 0;
}
