"""Makes PyTorch's operators compute on the rig, so that a model's results can be checked.

Device memory is host memory. So an operator waits for its stream, and then its CPU version runs on
the same bytes. The CPU then never runs ahead of its GPU, which is why this is not always on.
"""

import ctypes

import torch
from torch._guards import active_fake_mode
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

WITHOUT_KERNEL = ("empty", "new_empty", "record_stream", "set_", "resize_", "is_pinned", "_pin")


def _on_cpu(tensor):
    storage = tensor.untyped_storage()
    if not storage.nbytes():
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    memory = (ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=torch.uint8).view(tensor.dtype)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _on_gpu(result, twins, device):
    """A result that lies in an argument's memory is a view of that argument."""
    for tensor, twin in twins:
        if result is twin:
            return tensor
    for tensor, _ in twins:
        if result.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr():
            return tensor.as_strided(result.shape, result.stride(), result.storage_offset())
    return result.to(device)


class CpuKernels(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if DTensor in types:
            return NotImplemented  # it comes back with its local tensors
        keywords = keywords or {}
        if active_fake_mode():  # DTensor tries each operator out on tensors without data
            return operator(*arguments, **keywords)
        leaves = tree_leaves((arguments, keywords))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor) and each.is_cuda]
        device = keywords.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
        computes = operator.namespace in ("aten", "fsdp") and not operator.is_view
        computes &= not operator.__name__.startswith(WITHOUT_KERNEL)
        if not computes or not (tensors or device.type == "cuda"):
            return operator(*arguments, **keywords)

        torch.cuda.current_stream().synchronize()
        twins = {id(tensor): (tensor, _on_cpu(tensor)) for tensor in tensors}
        arguments, keywords = tree_map_only(
            torch.Tensor,
            lambda each: twins[id(each)][1] if each.is_cuda else each,
            (arguments, keywords),
        )
        if "device" in keywords:
            keywords["device"] = torch.device("cpu")
        results = operator(*arguments, **keywords)
        return tree_map_only(
            torch.Tensor, lambda each: _on_gpu(each, twins.values(), device), results
        )
