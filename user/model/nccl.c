#include "model/nccl.h"

#define NAME_OF(names, number) ((number) < ARRAY_LEN(names) ? (names)[number] : "unknown")

const char *nccl_function_name(unsigned function)
{
	static const char *const names[] = {
		"Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "SendRecv",
		"Send",	     "Recv",   "AlltoAll",  "Scatter",	     "Gather",	  "AllGatherV",
	};

	return NAME_OF(names, function);
}

const char *nccl_algorithm_name(unsigned algorithm)
{
	static const char *const names[] = {
		"Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT",
	};

	return algorithm == ALGORITHM_SEND_RECV ? "SendRecv" : NAME_OF(names, algorithm);
}

const char *nccl_protocol_name(unsigned protocol)
{
	static const char *const names[] = { "LL", "LL128", "Simple" };

	return NAME_OF(names, protocol);
}

const char *nccl_type_name(unsigned type)
{
	static const char *const names[] = {
		"int8",	   "uint8",   "int32",	 "uint32",   "int64",	   "uint64",
		"float16", "float32", "float64", "bfloat16", "float8e4m3", "float8e5m2",
	};

	return NAME_OF(names, type);
}

const char *nccl_result_name(unsigned result)
{
	static const char *const names[] = {
		"ncclSuccess",	     "ncclUnhandledCudaError", "ncclSystemError",
		"ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
		"ncclRemoteError",   "ncclInProgress",	       "ncclTimeout",
	};

	return NAME_OF(names, result);
}

const char *collective_name(unsigned collective)
{
	static const char *const names[] = {
#define X(id, name, ...) name,
		COLLECTIVES(X)
#undef X
	};

	return NAME_OF(names, collective);
}
