/* Versions 8 and 9 of the interface between NCCL and a net plugin. The wheels have no header. */
#pragma once
#include <nccl.h>
#include <stdint.h>

enum { LOG_WARN = 2, POINTER_HOST = 1, POINTER_CUDA = 2 };
/* From version 9, NCCL puts this in a receive's request if the GPU watches the data's flags. */
#define COMPLETION_IS_OPTIONAL ((void *)1)

typedef void logger(int level, unsigned long subsystems, const char *file, int line,
		    const char *format, ...);

struct properties_v8 {
	char *name, *pci_path;
	uint64_t guid;
	int pointer_types, registers_globally, mbits, port;
	float latency;
	int max_connections, max_receives, device_type, device_version;
};

struct properties_v9 {
	char *name, *pci_path;
	uint64_t guid;
	int pointer_types, registers_globally, forces_flush, mbits, port;
	float latency;
	int max_connections, max_receives, device_type, device_version;
	int part_count, parts[4];
	size_t max_p2p_bytes, max_collective_bytes;
};

/* The versions differ in their properties, and in the type of a transfer's size. */
struct net_plugin {
	const char *name;
	ncclResult_t (*init)(logger *log);
	ncclResult_t (*devices)(int *count);
	void *get_properties;
	ncclResult_t (*listen)(int device, void *handle, void **listener);
	ncclResult_t (*connect)(int device, void *handle, void **sender, void **offload);
	ncclResult_t (*accept)(void *listener, void **receiver, void **offload);
	ncclResult_t (*register_memory)(void *end, void *data, size_t size, int type, void **key);
	void *register_dma_buf;
	ncclResult_t (*deregister_memory)(void *end, void *key);
	void *send, *receive;
	ncclResult_t (*flush)(void *receiver, int count, void **data, int *sizes, void **keys,
			      void **request);
	ncclResult_t (*test)(void *request, int *done, int *sizes);
	ncclResult_t (*close_sender)(void *sender);
	ncclResult_t (*close_receiver)(void *receiver);
	ncclResult_t (*close_listener)(void *listener);
	void *get_device_key, *receive_consumed, *merge_devices; /* all optional */
};
