"""Expert parallelism on `torch.distributed`: each rank holds some of a layer's experts, and tokens travel to them."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from . import _operations
from ._checkpoint import Layer
from ._operations import Activation

__all__ = ["moe", "own_experts"]


def _shares(experts: int, group: dist.ProcessGroup | None) -> list[slice]:
    ranks = dist.get_world_size(group)
    if experts < ranks:
        raise ValueError(f"experts is {experts}, but each of the {ranks} ranks needs one")
    return [slice(rank * experts // ranks, (rank + 1) * experts // ranks) for rank in range(ranks)]


def own_experts(experts: int, group: dist.ProcessGroup | None = None) -> slice:
    """Which of a layer's so many experts this rank is to load."""
    return _shares(experts, group)[dist.get_rank(group)]


def _all_to_all(
    rows: Tensor, sent: list[int], received: list[int], group: dist.ProcessGroup | None
) -> Tensor:
    arrived = rows.new_empty(sum(received), rows.shape[1])
    dist.all_to_all_single(arrived, rows, received, sent, group=group)
    return arrived


def _check(
    x: Tensor,
    gate_up: Tensor | Layer,
    down: Tensor | Layer,
    weights: Tensor,
    ids: Tensor,
    experts: int,
    own: slice,
    activation: Activation,
) -> None:
    if x.ndim != 2 or ids.ndim != 2 or ids.shape[0] != x.shape[0] or weights.shape != ids.shape:
        shapes = ", ".join(str(list(each.shape)) for each in (x, weights, ids))
        raise ValueError(f"x, weights and ids are {shapes}, but must be [T, H], [T, top] and [T, top]")
    if gate_up.shape[0] != own.stop - own.start:
        raise ValueError(
            f"gate_up has {gate_up.shape[0]} experts, but this rank holds {own.stop - own.start}"
        )
    _operations.moe(x[:0], gate_up, down, weights[:0], ids[:0], activation=activation)
    if ((ids < -1) | (ids >= experts)).any():
        raise ValueError(f"ids has one that is neither -1 nor below {experts}")


def moe(
    x: Tensor,
    gate_up: Tensor | Layer,
    down: Tensor | Layer,
    weights: Tensor,
    ids: Tensor,
    experts: int,
    group: dist.ProcessGroup | None = None,
    *,
    activation: Activation = "silu",
) -> Tensor:
    """`warpweft.moe` for this rank's tokens `x` `[T, H]`, where `gate_up` and `down` hold only its `own_experts`.

    `ids` counts among all the layer's `experts`. Every rank of the `group` must call it, even with no tokens, and all
    raise if one has bad arguments. A token's terms are added in f32 in the order of its slots, as in one process.
    """
    return _Exchange.apply(x, gate_up, down, weights, ids, experts, group, activation)


class _Exchange(torch.autograd.Function):
    """No gradient comes back through an all-to-all, so a backward pass is refused."""

    @staticmethod
    def forward(ctx: object, *arguments: Any) -> Tensor:
        return _exchange(*arguments)

    @staticmethod
    def backward(ctx: object, *gradients: Tensor) -> None:
        raise NotImplementedError("warpweft.distributed.moe has no backward pass")


def _exchange(
    x: Tensor,
    gate_up: Tensor | Layer,
    down: Tensor | Layer,
    weights: Tensor,
    ids: Tensor,
    experts: int,
    group: dist.ProcessGroup | None,
    activation: Activation,
) -> Tensor:
    shares, rank = _shares(experts, group), dist.get_rank(group)
    own = shares[rank]

    # A rank tells the others its slots for each expert, and the length of a row in bytes, or 0 if it has failed.
    report, failure = torch.zeros(experts + 1, dtype=torch.int64, device=x.device), None
    try:
        _check(x, gate_up, down, weights, ids, experts, own, activation)
        report[:-1], report[-1] = (
            torch.bincount(ids.flatten() + 1, minlength=experts + 1)[1:],
            x.shape[1] * x.itemsize,
        )
    except (TypeError, ValueError, RuntimeError) as error:
        failure = error
    reports = report.new_empty(len(shares) * len(report))
    dist.all_gather_into_tensor(reports, report, group=group)
    counts, lengths = reports.view(len(shares), -1).cpu().split([experts, 1], dim=1)
    if failure is not None:
        raise failure
    for other, length in enumerate(lengths.flatten().tolist()):
        if length != lengths[rank]:
            raise RuntimeError(f"rank {other} has {'tokens of another size' if length else 'bad arguments'}")

    (tokens, top), hidden = ids.shape, x.shape[1]
    sent, received = [int(counts[rank, share].sum()) for share in shares], counts[:, own].sum(1).tolist()
    # Empty slots sort first, and stay here.
    slots = ids.flatten().argsort(stable=True)[tokens * top - sum(sent) :]
    rows = _all_to_all(x[slots // top], sent, received, group)
    numbers = torch.arange(own.stop - own.start, dtype=torch.int32).repeat(len(shares))
    local_ids = numbers.repeat_interleave(counts[:, own].flatten()).to(x.device).unsqueeze(1)
    outputs = _operations.moe(
        rows, gate_up, down, rows.new_ones(local_ids.shape), local_ids, activation=activation
    )

    terms = x.new_zeros(tokens * top, hidden).index_copy_(
        0, slots, _all_to_all(outputs, received, sent, group)
    )
    total, weights = x.new_zeros(x.shape, dtype=torch.float32), weights.masked_fill(ids < 0, 0).float()
    for slot in range(top):
        total.addcmul_(terms[slot::top], weights[:, slot, None])
    return total.to(x.dtype)
