/* RDMA ports, from /sys/class/infiniband. All but the listing ask the adapter, and so can block. */
#pragma once
#include "model/hardware.h"

/* Adds every port of the host, with only its adapter and number. 0 or -errno. */
int ports_list(port_list *ports);
/* Each fills in its part of the port, and gives 0 or -errno. */
int port_read_state(struct port_state *port);
int port_read_counters(struct port_state *port);
