"""Mixture-of-experts layers, attention and quantised models, on PyTorch's tensors or NumPy's arrays.

Import `warpweft.transformers` for its `experts_implementation` and `attn_implementation`, and
`warpweft.distributed` for expert parallelism.
"""

from ._checkpoint import Checkpoint, Layer, open
from ._native import synchronize
from ._operations import attention, grouped_mm, linear, moe, softmax_mm

__all__ = [
    "Checkpoint",
    "Layer",
    "attention",
    "grouped_mm",
    "linear",
    "moe",
    "open",
    "softmax_mm",
    "synchronize",
]
