"""The operations on PyTorch's tensors."""

from typing import Any

import torch
from torch import Tensor

from . import _native, _torch
from ._checkpoint import LAYERS, Layer, unwrapped
from ._library import forward_only, needs_dispatcher, operator

_KIT = _native.Kit(_torch, Tensor, None)


def _split(weight: Tensor | Layer) -> tuple[Tensor | None, int]:
    """As operators take it: a tensor, or else the number of a layer."""
    return (None, weight._number) if isinstance(weight, Layer) else (weight, 0)


def _joined(tensor: Tensor | None, number: int) -> Any:
    if number and number not in LAYERS:
        raise ValueError("the graph was traced with a Layer that is gone, or that another process held")
    return LAYERS[number] if number else tensor


_linear = forward_only(
    "linear",
    "Tensor x, Tensor? weight, SymInt layer, Tensor? bias, SymInt outputs",
    lambda x, weight, layer, bias, outputs: _native.linear(_KIT, x, _joined(weight, layer), bias),
    lambda x, weight, layer, bias, outputs: x.new_empty(
        *x.shape[:-1], outputs if weight is None else weight.shape[0]
    ),
)


def linear(x: Tensor, weight: Tensor | Layer, bias: Tensor | None) -> Tensor:
    if needs_dispatcher(x, weight, bias):
        return _linear(x, *_split(weight), bias, weight.shape[0] if isinstance(weight, Layer) else 0)
    return _native.linear(_KIT, x, unwrapped(weight), bias)


def _fake_grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None) -> Tensor:
    groups = [] if a.ndim != b.ndim else [(a if offs is None else offs).shape[0]]
    return a.new_empty(*groups, a.shape[-2], b.shape[-1])


def _remember_groups(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor | None], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _grouped_gradients(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
    """Whichever axis the groups cut, each gradient is a grouped product with the same cuts."""
    (a, b, offs), (for_a, for_b, _) = ctx.saved_tensors, ctx.needs_input_grad
    return (
        grouped_mm(gradient, b.mT, offs) if for_a else None,
        grouped_mm(a.mT, gradient, offs) if for_b else None,
        None,
    )


_grouped_mm = operator(
    "grouped_mm",
    "Tensor a, Tensor b, Tensor? offs",
    lambda a, b, offs: _native.grouped_mm(_KIT, a, b, offs),
    _fake_grouped_mm,
    _remember_groups,
    _grouped_gradients,
)


def grouped_mm(a: Tensor, b: Tensor, offs: Tensor | None) -> Tensor:
    if needs_dispatcher(a, b, offs):
        return _grouped_mm(a, b, offs)
    return _native.grouped_mm(_KIT, a, b, offs)


_softmax_mm = forward_only(
    "softmax_mm",
    "Tensor a, Tensor b, float scale, bool causal",
    lambda a, b, scale, causal: _native.softmax_mm(_KIT, a, b, scale, causal),
    lambda a, b, *_: a.new_empty(*a.shape[:-1], b.shape[-1]),
)


def softmax_mm(a: Tensor, b: Tensor, scale: float, causal: bool) -> Tensor:
    if needs_dispatcher(a, b):
        return _softmax_mm(a, b, scale, causal)
    return _native.softmax_mm(_KIT, a, b, scale, causal)


_moe = forward_only(
    "moe",
    "Tensor x, Tensor? gate_up, SymInt gate_up_layer, Tensor? down, SymInt down_layer,"
    " Tensor weights, Tensor ids, str activation",
    lambda x, gate_up, gate_up_layer, down, down_layer, weights, ids, activation: _native.moe(
        _KIT, x, _joined(gate_up, gate_up_layer), _joined(down, down_layer), weights, ids, activation
    ),
    lambda x, *_: x.new_empty(x.shape),
)


def moe(
    x: Tensor, gate_up: Tensor | Layer, down: Tensor | Layer, weights: Tensor, ids: Tensor, activation: str
) -> Tensor:
    if needs_dispatcher(x, gate_up, down, weights, ids):
        return _moe(x, *_split(gate_up), *_split(down), weights, ids, activation)
    return _native.moe(_KIT, x, unwrapped(gate_up), unwrapped(down), weights, ids, activation)


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    mask: Tensor | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.full_like(mask, -torch.inf, dtype=torch.float16).masked_fill_(mask, 0)
    return _native.attention(_KIT, q, k, v, causal, scale, mask, softcap, sinks)


_attention = forward_only(
    "attention",
    "Tensor q, Tensor k, Tensor v, bool causal, float? scale, Tensor? mask, float? softcap, Tensor? sinks",
    _attend,
    lambda q, *_: q.new_empty(q.transpose(1, 2).shape),
)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    causal: bool,
    scale: float | None,
    mask: Tensor | None,
    softcap: float | None,
    sinks: Tensor | None,
) -> Tensor:
    run = _attention if needs_dispatcher(q, k, v, mask, sinks) else _attend
    return run(q, k, v, causal, scale, mask, softcap, sinks)
