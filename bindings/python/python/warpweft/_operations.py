"""The five operations. Each takes PyTorch's tensors or NumPy's arrays, and returns the same kind.

Floats are f16, bf16 or f32, and indices are i32 or i64. `device` sends NumPy's arrays to a backend, such as "wgpu".
"""

import sys
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from . import _numpy
from ._checkpoint import Layer

if TYPE_CHECKING:
    import torch

Tensor = TypeVar("Tensor", "torch.Tensor", np.ndarray)
Activation = Literal["silu", "gelu", "gelu_tanh", "relu"]


def _framework(name: str, first: object, device: str | None) -> Any:
    """What runs an operation whose first argument this is."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(first, torch.Tensor):
        if device is not None:
            raise TypeError("device is for NumPy's arrays; PyTorch's tensors are used where they lie")
        return _load_torch() if _torch is None else _torch
    if isinstance(first, np.ndarray):
        return _numpy.Operations(device)
    raise TypeError(f"{name} is a {type(first).__name__}, but must be a PyTorch tensor or a NumPy array")


def _load_torch() -> Any:
    global _torch
    from . import _operators

    _torch = _operators
    return _operators


_torch: Any = None
if "torch" in sys.modules:
    _load_torch()


def linear(
    x: Tensor, weight: Tensor | Layer, bias: Tensor | None = None, *, device: str | None = None
) -> Tensor:
    """`x @ weight.T + bias`, for `x` `[..., K]` and a `weight` `[N, K]` that may be a layer of a checkpoint."""
    return _framework("x", x, device).linear(x, weight, bias)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None = None, *, device: str | None = None) -> Tensor:
    """A product for each of G groups, as PyTorch's. `offs` has one past each group's last index. It has gradients.

    With `a` `[M, K]` and `b` `[G, K, N]` the groups cut M, with `[M, K]` and `[K, N]` they cut K, and with
    `[G, M, K]` and `[K, N]` they cut N. What lies past the last group of M or N becomes zeros.
    """
    return _framework("a", a, device).grouped_mm(a, b, offs)


def softmax_mm(
    a: Tensor, b: Tensor, scale: float = 1.0, causal: bool = False, *, device: str | None = None
) -> Tensor:
    """`softmax(scale * a @ b)` along each row, for `a` `[..., M, K]` and `b` `[..., K, N]` or `[K, N]`.

    If it is `causal`, row i has only the columns up to `i + N - M`.
    """
    return _framework("a", a, device).softmax_mm(a, b, scale, causal)


def moe(
    x: Tensor,
    gate_up: Tensor | Layer,
    down: Tensor | Layer,
    weights: Tensor,
    ids: Tensor,
    *,
    activation: Activation = "silu",
    device: str | None = None,
) -> Tensor:
    """Sends each token of `x` `[..., H]` through the experts in `ids` `[..., top]`, and adds them by `weights`.

    `gate_up` is `[E, 2I, H]` with the gates first, and `down` is `[E, H, I]`. An id of -1 is an empty slot.
    """
    return _framework("x", x, device).moe(x, gate_up, down, weights, ids, activation)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool = False,
    scale: float | None = None,
    *,
    mask: Tensor | None = None,
    softcap: float | None = None,
    sinks: Tensor | None = None,
    device: str | None = None,
) -> Tensor:
    """`softmax(scale * q @ k.T) @ v` for `q` `[B, H, M, D]`, and `k` and `v` `[B, G, N, D]`, where G divides H.

    If it is `causal`, the queries are the last tokens, so query i sees the keys up to `i + N - M`. A `mask`
    `[B, H, M, N]`, in which B, H and M may be 1, is added to the logits or is true where a key is seen. `softcap`
    bounds the logits by a tanh, and `sinks` `[H]` gives each row one more. A query that sees no key gets zeros.
    """
    return _framework("q", q, device).attention(q, k, v, causal, scale, mask, softcap, sinks).swapaxes(1, 2)
