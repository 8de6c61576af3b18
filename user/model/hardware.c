#include "model/hardware.h"
#include "base/text.h"
#include <ctype.h>
#include <stdio.h>
#include <string.h>

const char *const logical_state_names[LOGICAL_STATE_COUNT] = {
	"unknown", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER",
};

const char *const physical_state_names[PHYSICAL_STATE_COUNT] = {
	"unknown",
	"Sleep",
	"Polling",
	"Disabled",
	"PortConfigurationTraining",
	"LinkUp",
	"LinkErrorRecovery",
	"Phy Test",
};

const char *const queue_pair_state_names[QUEUE_PAIR_STATE_COUNT] = {
	"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR",
};

const char *const port_counter_names[PORT_COUNTER_COUNT] = {
	/* InfiniBand's own. */
	"link_downed",
	"link_error_recovery",
	"symbol_error",
	"port_rcv_errors",
	"port_rcv_remote_physical_errors",
	"port_xmit_discards",
	"local_link_integrity_errors",
	"excessive_buffer_overrun_errors",
	/* Of mlx5. */
	"local_ack_timeout_err",
	"packet_seq_err",
	"out_of_sequence",
	"req_transport_retries_exceeded",
	"req_cqe_error",
	"resp_cqe_error",
	/* Of soft-RoCE. */
	"retry_exceeded_err",
	"send_err",
};

bool is_adapter_name(const char *text)
{
	size_t length = 0;

	while (isalnum((unsigned char)text[length]) ||
	       (length && text[length] && strchr("_-.", text[length])))
		length++;
	return length && length < ADAPTER_NAME_SIZE && !text[length];
}

uint32_t port_list_add(port_list *ports, const char *adapter, int number)
{
	vec_for_each (port, ports) {
		if (port->number == number && !strcmp(port->adapter, adapter))
			return UINT32_C(1) << (port - ports->items);
	}
	if (ports->len == MAX_PORTS)
		return 0;

	struct port_state *added = vec_push(ports);
	snprintf(added->adapter, sizeof(added->adapter), "%s", adapter);
	added->number = number;
	return UINT32_C(1) << (ports->len - 1);
}

struct phrase port_phrase(const struct port_state *port)
{
	return port->number ? phrase("%s:%d", port->adapter, port->number)
			    : phrase("%s", port->adapter);
}

void warning_clean(char warning[WARNING_SIZE], char *raw)
{
	for (size_t length = strlen(raw); length && raw[length - 1] == '\n';)
		raw[--length] = '\0';
	text_clean_into(warning, WARNING_SIZE, raw);
}
