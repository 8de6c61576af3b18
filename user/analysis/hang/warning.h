/*
 * What NCCL's last warning says of the network. NCCL keeps one for the whole process, with no time,
 * so it can be old. It is the process's own memory, and so can hold anything.
 */
#pragma once
#include "model/hardware.h"
#include "model/setup.h"

enum warning_kind {
	WARNING_OTHER,
	WARNING_PORT_DOWN, /* or the whole adapter has failed */
	WARNING_PORT_UP,
	WARNING_FAILED_REQUEST, /* a completion with an error, which does not say whose fault it is
				 */
};

struct warning {
	enum warning_kind kind;
	char adapter[ADAPTER_NAME_SIZE]; /* these two only for a port's event */
	int port;
};

/* Takes NULL. */
struct warning warning_parse(const char *text);
/* The address of a TCP connection that NCCL has given up; false for any other warning, or NULL. */
bool warning_parse_connect(const char *text, char ip[IP_TEXT_SIZE], int *port);
/* False for NULL, and for the notices that NCCL gives as warnings in a job that runs well. */
bool warning_is_trouble(const char *text);
