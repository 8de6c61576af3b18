/*
 * The members of PyTorch's classes that are read. scripts/torch_layouts makes the table of their
 * offsets from this list, and says which C++ class each short name stands for.
 *
 * Members are divided into parts, each of which lies together in one class, and is proven against
 * live memory as a whole. Some are listed only for that proof.
 */
#pragma once

/* X(name, part, class, member). A member's other names follow a bar, and "" is the whole class. */
#define TORCH_FIELDS(X)                                                               \
	X(GROUP_BY_DEVICE, GROUP, Group, "deviceTypeToBackend_")                      \
	X(GROUP_BY_TYPE, GROUP, Group, "backendTypeToBackend_")                       \
	X(BACKEND_RANK, BACKEND, Backend, "rank_")                                    \
	X(BACKEND_SIZE, BACKEND, Backend, "size_")                                    \
	X(BACKEND_NAME, BACKEND, Backend, "pg_uid_")                                  \
	X(BACKEND_DESCRIPTION, BACKEND, Backend, "pg_desc_")                          \
	X(WRAPPER_BACKEND, WRAPPER, Wrapper, "backend_")                              \
	X(LAZY_PRIMARY, LAZY, Lazy, "primary_")                                       \
	X(LAZY_PAIRS, LAZY, Lazy, "pair_comms_")                                      \
	X(OLD_FIRST_RANK, OLD_COMMS, Old, "globalRankStart_|globalRankStart")         \
	X(OLD_OPTIONS, OLD_COMMS, Old, "options_")                                    \
	X(OLD_COMMS, OLD_COMMS, Old, "devNCCLCommMap_")                               \
	X(OLD_STARTING_COMMS, OLD_COMMS, Old, "inInitializationCommMap_")             \
	X(OLD_PENDING, OLD_LISTS, Old, "workMetaList_")                               \
	X(OLD_COMPLETED, OLD_LISTS, Old, "completedWorkList_")                        \
	X(OLD_STREAMS, OLD_LISTS, Old, "ncclStreams_")                                \
	X(OLD_DEVICES, OLD_COUNTS, Old, "usedDeviceIdxs_")                            \
	X(OLD_BLOCKING, OLD_COUNTS, Old, "blockingWait_")                             \
	X(OLD_HANDLING, OLD_COUNTS, Old, "asyncErrorHandling_")                       \
	X(OLD_ERROR, OLD_COUNTS, Old, "error_")                                       \
	X(OLD_COLLECTIVES, OLD_COUNTS, Old, "seqCollective_")                         \
	X(OLD_P2PS, OLD_COUNTS, Old, "seqP2P_")                                       \
	X(OLD_ID, OLD_COUNTS, Old, "local_id_")                                       \
	X(OLD_LOG_PREFIX, OLD_COUNTS, Old, "logPrefix_")                              \
	X(OLD_STATUS, OLD_COUNTS, Old, "pgStatus_")                                   \
	X(STATUS_ENQUEUED, STATUS, Status, "lastEnqueuedSeq")                         \
	X(STATUS_STARTED, STATUS, Status, "lastStartedSeq")                           \
	X(STATUS_COMPLETED, STATUS, Status, "lastCompletedSeq")                       \
	X(STATUS_NAME, STATUS, Status, "lastEnqueuedWorkName")                        \
	X(STATUS_ELEMENTS, STATUS, Status, "lastEnqueuedNumelIn")                     \
	X(OLD_COMM_ERROR, OLD_COMM, OldComm, "ncclAsyncErr_")                         \
	X(OLD_COMM_RANK, OLD_COMM, OldComm, "rank_")                                  \
	X(OLD_COMM_HANDLE, OLD_COMM, OldComm, "ncclComm_")                            \
	X(OLD_WORK_EXCEPTION, OLD_WORK, OldWork, "exception_")                        \
	X(OLD_WORK_TYPE, OLD_WORK, OldWork, "opType_")                                \
	X(OLD_WORK_GROUP, OLD_WORK, OldWork, "pgUID_")                                \
	X(OLD_WORK_START_EVENT, OLD_WORK, OldWork, "ncclStartEvent_")                 \
	X(OLD_WORK_COMM, OLD_WORK, OldWork, "ncclComm_")                              \
	X(OLD_WORK_TIMEOUT, OLD_WORK, OldWork, "opTimeout_")                          \
	X(OLD_WORK_MADE, OLD_WORK, OldWork, "workStartTime_")                         \
	X(OLD_WORK_NUMBER, OLD_WORK, OldWork, "seq_")                                 \
	X(OLD_WORK_P2P, OLD_WORK, OldWork, "isP2P_")                                  \
	X(OLD_WORK_ELEMENTS, OLD_WORK, OldWork, "numelIn_")                           \
	X(OLD_WORK_ENTRY, OLD_WORK, OldWork, "trace_id_")                             \
	X(NEW_STATE, NEW_COMM, New, "comm_state_")                                    \
	X(NEW_HANDLE, NEW_COMM, New, "nccl_comm_")                                    \
	X(NEW_COMM_SIZE, NEW_COMM, New, "comm_size_")                                 \
	X(NEW_STORE, NEW_QUEUES, New, "store_")                                       \
	X(NEW_COLLECTIVES, NEW_QUEUES, New, "sequence_number_")                       \
	X(NEW_QUEUES, NEW_QUEUES, New, "workq_.stream_work_queues_")                  \
	X(NEW_HANDLING, NEW_QUEUES, New, "async_error_handling_")                     \
	X(NEW_BLOCKING, NEW_QUEUES, New, "blocking_wait_")                            \
	X(NEW_OPTIONS, NEW_QUEUES, New, "options_c10d_")                              \
	X(NEW_QUEUED, NEW_WORK, NewQueued, "")                                        \
	X(NEW_QUEUED_SHELF, NEW_WORK, NewQueued, "inputTensors")                      \
	X(NEW_SHELF_TENSORS, NEW_WORK, NewShelf, "tensors")                           \
	X(NEW_WORK_TENSORS, NEW_WORK, NewWork, "inputTensors_")                       \
	X(NEW_WORK_TENSOR, NEW_WORK, NewWork, "inputTensor_")                         \
	X(NEW_WORK_BACKEND, NEW_WORK, NewWork, "comm|comm_")                          \
	X(NEW_WORK_MADE, NEW_WORK, NewWork, "workStartTime|work_start_time_")         \
	X(NEW_WORK_TIMEOUT, NEW_WORK, NewWork, "timeout|timeout_ms_")                 \
	X(NEW_WORK_NUMBER, NEW_WORK, NewWork, "seq|seq_")                             \
	X(NEW_WORK_STATUS, NEW_WORK, NewWork, "workStatus|status_")                   \
	X(NEW_WORK_FUTURE, NEW_WORK, NewWork, "futureWorkResult|future_work_result_") \
	X(TENSOR_SIZES, TENSOR, Tensor, "sizes_and_strides_")                         \
	X(TENSOR_ELEMENTS, TENSOR, Tensor, "numel_")                                  \
	X(TENSOR_TYPE, TENSOR, Tensor, "data_type_")                                  \
	X(RECORDER_ENTRIES, RECORDER, Recorder, "entries_")                           \
	X(RECORDER_CAPACITY, RECORDER, Recorder, "max_entries_")                      \
	X(RECORDER_NEXT, RECORDER, Recorder, "next_")                                 \
	X(RECORDER_NEXT_ID, RECORDER, Recorder, "id_")                                \
	X(ENTRY, ENTRY, Entry, "")                                                    \
	X(ENTRY_ID, ENTRY, Entry, "id_")                                              \
	X(ENTRY_GROUP_ID, ENTRY, Entry, "pg_id_")                                     \
	X(ENTRY_GROUP_NAMES, ENTRY, Entry, "pg_name_")                                \
	X(ENTRY_COLLECTIVES, ENTRY, Entry, "collective_seq_id_")                      \
	X(ENTRY_P2PS, ENTRY, Entry, "p2p_seq_id_")                                    \
	X(ENTRY_NAME, ENTRY, Entry, "profiling_name_")                                \
	X(ENTRY_TRACEBACK, ENTRY, Entry, "traceback_")                                \
	X(ENTRY_MADE, ENTRY, Entry, "time_created_")                                  \
	X(ENTRY_P2P, ENTRY, Entry, "isP2P_")                                          \
	X(ENTRY_DIMENSIONS, ENTRY, Entry, "input_dims_")                              \
	X(ENTRY_TYPES, ENTRY, Entry, "input_dtypes_")                                 \
	X(ENTRY_SIZES, ENTRY, Entry, "sizes_")                                        \
	X(ENTRY_RETIRED, ENTRY, Entry, "retired_")                                    \
	X(TRACEBACK_FRAMES, TRACEBACK, Traceback, "frames_")

enum torch_field {
#define X(name, part, class, member) TORCH_##name,
	TORCH_FIELDS(X)
#undef X
		TORCH_FIELD_COUNT
};

/* "Old" is c10d::ProcessGroupNCCL, and "new" its rewrite in c10d::nccl2. */
enum torch_part {
	PART_GROUP,
	PART_BACKEND,
	PART_WRAPPER,
	PART_LAZY,
	PART_OLD_COMMS,
	PART_OLD_LISTS,
	PART_OLD_COUNTS,
	PART_STATUS,
	PART_OLD_COMM,
	PART_OLD_WORK,
	PART_NEW_COMM,
	PART_NEW_QUEUES,
	PART_NEW_WORK,
	PART_TENSOR,
	PART_RECORDER,
	PART_ENTRY,
	PART_TRACEBACK,
	PART_COUNT
};
