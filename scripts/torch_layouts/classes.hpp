// The classes that user/backends/torch/fields.h names. One that a release lacks has no members.
#include <cstddef>

#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/profiler/combined_traceback.h>

#define USE_C10D_GLOO
#include <torch/csrc/distributed/c10d/ProcessGroupWrapper.hpp>

struct Absent;

using Group = c10d::ProcessGroup;
using Backend = c10d::Backend;
using Wrapper = c10d::ProcessGroupWrapper;
using Tensor = c10::TensorImpl;
using Traceback = torch::CapturedTraceback;

#if RELEASE >= 208
using Recorder = c10d::FlightRecorder<c10::Event>;
#else
using Recorder = c10d::FlightRecorder;
#endif
using Entry = Recorder::Entry;

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using Old = c10d::ProcessGroupNCCL;
using OldWork = Old::WorkNCCL;
using OldComm = c10d::NCCLComm;
using Status = c10d::ProcessGroupStatus;
#else
using Old = Absent;
using OldWork = Absent;
using OldComm = Absent;
using Status = Absent;
#endif

#if RELEASE >= 214
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCLLazy.hpp>
using New = c10d::nccl2::ProcessGroupNCCL;
using Lazy = c10d::nccl2::ProcessGroupNCCLLazy;
using NewQueued = decltype(c10d::nccl2::WorkNCCLQueue::stream_work_queues_)::mapped_type::value_type;
#else
using New = Absent;
using Lazy = Absent;
using NewQueued = Absent;
#endif

#if RELEASE >= 215
using NewWork = c10d::nccl2::WorkNCCL::State;
using NewShelf = c10d::nccl2::WorkNCCL::InputTensorShelf;
#elif RELEASE >= 214
using NewWork = c10d::nccl2::WorkNCCL;
using NewShelf = Absent;
#else
using NewWork = Absent;
using NewShelf = Absent;
#endif
