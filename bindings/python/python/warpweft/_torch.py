"""The kit by which the compiled module handles PyTorch's tensors."""

import torch
import torch.utils.dlpack

from ._nvrtc import load_nvrtc

export = torch.utils.dlpack.to_dlpack
empty = torch.Tensor.new_empty


def dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def to_int32(indices: torch.Tensor) -> torch.Tensor:
    return indices.clamp(-(2**31), 2**31 - 1).int()


def stream(device: int) -> tuple[int, bool]:
    """The current one, and whether it is being captured."""
    load_nvrtc()
    # The public call builds an object, which takes as long as a launch. Triton asks in this way too.
    return torch._C._cuda_getCurrentRawStream(device), torch.cuda.is_current_stream_capturing()
