"""Defining PyTorch's operators, `torch.ops.warpweft`, which `torch.compile` keeps whole."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._checkpoint import Layer

Function = Callable[..., Tensor]

_LIBRARY = torch.library.Library("warpweft", "DEF")


def _define(name: str, parameters: str, run: Function, fake: Function) -> Function:
    """`fake` makes a result of the right shape, for tracing."""
    names = re.findall(r"(\w+)(?:,|$)", parameters)

    def run_checked(*arguments: object) -> Tensor:
        # PyTorch would give a tangent of zeros.
        if forward_ad._current_level >= 0:
            raise NotImplementedError("warpweft has no forward-mode derivatives")
        return run(*arguments)

    def fake_checked(first: Tensor, *others: object) -> Tensor:
        # A single meta tensor brings a call here, whose result is then not computed.
        for other_name, other in zip(names[1:], others):
            if isinstance(other, Tensor) and other.device != first.device:
                raise ValueError(f"{other_name} is on {other.device}, but {names[0]} is on {first.device}")
        return fake(first, *others)

    _LIBRARY.define(f"{name}({parameters}) -> Tensor")
    _LIBRARY.impl(name, run_checked, "CompositeExplicitAutograd")
    torch.library.register_fake(f"warpweft::{name}", fake_checked, lib=_LIBRARY)
    return getattr(torch.ops.warpweft, name).default


# Each says whether calls are being traced, transformed or profiled. A PyTorch that lacks one always dispatches.
_WATCHERS = [
    getattr(owner, name, lambda: True)
    for owner, name in [
        (torch._C, "_len_torch_dispatch_stack"),
        (torch._C, "_is_torch_function_mode_enabled"),
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_is_tracing"),
        (torch.autograd, "_profiler_enabled"),
    ]
]
_PARAMETER = torch.nn.Parameter


def needs_dispatcher(*operands: Any) -> bool:
    """Whether anything would notice a call that went round the dispatcher, which takes longer than a launch."""
    if torch.compiler.is_compiling() or forward_ad._current_level >= 0:
        return True
    tracks_gradients = torch.is_grad_enabled()
    for each in operands:
        kind = type(each)
        if kind is Tensor or kind is _PARAMETER:
            if tracks_gradients and each.requires_grad or each.is_meta or each.is_neg():
                return True
        elif each is not None and kind is not Layer:
            return True
    for is_watching in _WATCHERS:
        if is_watching():
            return True
    return False


def operator(
    name: str,
    parameters: str,
    run: Function,
    fake: Function,
    remember: Callable[..., None],
    backward: Callable[..., tuple[Tensor | None, ...]],
) -> Function:
    defined = _define(name, parameters, run, fake)
    torch.library.register_autograd(f"warpweft::{name}", backward, setup_context=remember, lib=_LIBRARY)
    return defined


def _refuse(gradient: Tensor, shape: list[int], name: str) -> Tensor:
    raise NotImplementedError(f"warpweft.{name} has no backward pass; only grouped_mm has")


# As an operator it refuses when the backward pass runs, and not when torch.compile traces it.
_no_gradient = _define(
    "no_gradient",
    "Tensor gradient, SymInt[] shape, str name",
    _refuse,
    lambda gradient, shape, name: gradient.new_empty(shape),
)


def forward_only(name: str, parameters: str, run: Function, fake: Function) -> Function:
    def remember(ctx: Any, inputs: tuple[object, ...], output: Tensor) -> None:
        ctx.shapes = [each.shape if isinstance(each, Tensor) else None for each in inputs]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        needs = zip(ctx.shapes, ctx.needs_input_grad)
        return tuple(_no_gradient(gradient, shape, name) if is_needed else None for shape, is_needed in needs)

    return operator(name, parameters, run, fake, remember, backward)
