"""The operations in PyTorch's own, and a call of each."""

from pathlib import Path

import torch
from torch.nn.functional import silu

import warpweft

TINY = Path(__file__).resolve().parents[3] / "examples/granite/tiny"
TOLERANCES = {torch.float32: 1e-5, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}


def linear(x, weight, bias=None):
    return x @ weight.T + (0 if bias is None else bias)


def grouped_mm(a, b, offs=None):
    if offs is None:
        return a @ b
    cuts = [slice(*ends) for ends in zip([0, *offs.tolist()], offs.tolist())]
    if a.ndim == 3:
        return grouped_mm(b.mT, a.mT, offs).mT
    if b.ndim == 2:
        return torch.stack([a[:, cut] @ b[cut] for cut in cuts])
    return torch.cat([*(a[cut] @ each for cut, each in zip(cuts, b)), 0 * a[offs[-1] :] @ b[0]])


def hide_later(logits):
    rows, columns = logits.shape[-2:]
    return logits.masked_fill(torch.ones(rows, columns).tril(columns - rows) == 0, -torch.inf)


def softmax_mm(a, b, scale=1.0, causal=False):
    logits = scale * a @ b
    return (hide_later(logits) if causal else logits).softmax(-1)


def moe(x, gate_up, down, weights, ids, activation=silu):
    gates, ups = torch.einsum("...h,...sih->...si", x, gate_up[ids]).chunk(2, -1)
    return torch.einsum("...si,...shi,...s->...h", activation(gates) * ups, down[ids], weights * (ids >= 0))


def attention(q, k, v, causal=False, scale=None, mask=None, softcap=None, sinks=None):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    logits = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if softcap:
        logits = softcap * (logits / softcap).tanh()
    if mask is not None:
        logits = logits + (mask.double().log() if mask.dtype == torch.bool else mask)
    logits = hide_later(logits) if causal else logits
    if sinks is not None:
        logits = torch.cat([logits, sinks.view(-1, 1, 1).expand(*logits.shape[:-1], 1)], -1)
    return logits.softmax(-1).nan_to_num()[..., : k.shape[2]] @ v


def call_of(name, device="cpu", dtype=torch.float32, tokens=9):
    """The tensors of a usual call."""

    def floats(*shape, scale=1.0):
        return (scale * torch.randn(shape)).to(device, dtype)

    match name:
        case "linear":
            return [floats(tokens, 64), floats(40, 64), floats(40)]
        case "grouped_mm":
            offs = torch.tensor(
                [tokens // 3, tokens // 3, max(tokens - 1, 0)], dtype=torch.int32, device=device
            )
            return [floats(tokens, 64), floats(3, 64, 40), offs]
        case "softmax_mm":
            return [floats(2, tokens, 16), floats(2, 16, 24)]
        case "moe":
            ids = torch.randint(-1, 4, (tokens, 2), dtype=torch.int32).to(device)
            return [
                floats(tokens, 64),
                floats(4, 96, 64, scale=0.2),
                floats(4, 64, 48, scale=0.2),
                floats(tokens, 2),
                ids,
            ]
        case "attention":
            return [floats(2, 4, tokens, 32), floats(2, 2, 20, 32), floats(2, 2, 20, 32)]


NAMES = ["linear", "grouped_mm", "softmax_mm", "moe", "attention"]


def widened(argument):
    if isinstance(argument, warpweft.Layer):
        return torch.from_numpy(argument.dequantize()).double()
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.cpu().double() if argument.is_floating_point() else argument.cpu()


def expect_near(found, expected, tolerance=None):
    """To a few roundings of its type, in the length of the whole."""
    assert found.shape == expected.shape
    error = (widened(found) - widened(expected)).norm()
    assert error <= (tolerance or TOLERANCES[found.dtype]) * widened(expected).norm()


def check(name, *arguments, run=None, **options):
    """Holds a call against its reference in f64."""
    found = (run or getattr(warpweft, name))(*arguments, **options)
    assert (found.device, found.dtype) == (arguments[0].device, arguments[0].dtype)
    expect_near(
        found,
        globals()[name](*map(widened, arguments), **{key: widened(each) for key, each in options.items()}),
    )
    return found
