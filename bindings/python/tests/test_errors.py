import multiprocessing
import re

import pytest
import torch
from references import call_of, check

import warpweft

# The call, the argument that is spoilt and how, and what the error says.
CASES = [
    ("linear", 0, torch.Tensor.double, TypeError, "x is f64, but must be f16, bf16 or f32"),
    ("linear", 0, torch.Tensor.tolist, TypeError, "x is a list"),
    ("linear", 0, torch.Tensor.sum, ValueError, "x is [], but must be [..., K]"),
    ("linear", 1, torch.Tensor.half, TypeError, "weight is f16, but x is f32"),
    ("linear", 1, torch.Tensor.t, ValueError, "weight is [64, 40], but must be [64, 64]"),
    ("linear", 1, torch.Tensor.numpy, RuntimeError, "argument 'weight'"),
    ("linear", 1, torch.Tensor.to_sparse, TypeError, "weight cannot be used"),
    ("linear", 1, lambda weight: weight.to("meta"), ValueError, "weight is on meta, but x is on cpu"),
    ("moe", 3, lambda weights: weights.to("meta"), ValueError, "weights is on meta"),
    ("linear", 1, lambda _: None, TypeError, "weight cannot be used"),
    ("linear", 2, lambda bias: bias[1:], ValueError, "bias is [39], but must be [40]"),
    ("grouped_mm", 1, lambda b: b[:, 1:], ValueError, "b is [3, 63, 40], but must be [3, 64, 40]"),
    ("grouped_mm", 2, lambda _: None, ValueError, "offs must be given"),
    ("grouped_mm", 2, torch.Tensor.float, TypeError, "offs is f32, but must be i32 or i64"),
    ("grouped_mm", 2, lambda offs: offs[1:], ValueError, "offs is [2], but must be [3]"),
    ("grouped_mm", 2, lambda offs: offs.flip(0), ValueError, "offs: "),
    ("grouped_mm", 2, lambda offs: offs.long() + 2**32, ValueError, "offs: "),
    ("softmax_mm", 1, lambda b: b[:1], ValueError, "b is [1, 16, 24], but must be [2, 16, 24]"),
    ("moe", 1, lambda gate_up: gate_up[:, 1:], ValueError, "gate_up is [4, 95, 64], but must be [4, 96, 64]"),
    ("moe", 2, lambda down: down.mT, ValueError, "down is [4, 48, 64], but must be [4, 64, 48]"),
    ("moe", 3, torch.Tensor.int, TypeError, "weights is i32"),
    ("moe", 4, lambda ids: ids[1:], ValueError, "ids is [8, 2], but must be [9, 2]"),
    ("moe", 4, lambda ids: ids + 4, ValueError, "ids: "),
    ("moe", 4, lambda ids: ids.long() - 2**32, ValueError, "ids: "),
    ("attention", 0, lambda q: q[0], ValueError, "q is [4, 9, 32], but must be [B, H, M, D]"),
    ("attention", 0, lambda q: q[:, :3], ValueError, "q has 3 heads, which the 2 of k cannot share"),
    ("attention", 2, lambda v: v[:, :, 1:], ValueError, "v is [2, 2, 19, 32], but must be [2, 2, 20, 32]"),
]


@pytest.mark.parametrize("name, index, spoil, kind, message", CASES)
def test_an_error_names_the_argument(name, index, spoil, kind, message):
    arguments = call_of(name)
    arguments[index] = spoil(arguments[index])
    with pytest.raises(kind, match=re.escape(message)):
        getattr(warpweft, name)(*arguments)


def test_bad_options():
    for name, options, message in [
        ("moe", {"activation": "tanh"}, "activation is 'tanh'"),
        ("softmax_mm", {"scale": torch.nan}, "scale"),
        ("attention", {"scale": torch.inf}, "scale"),
        ("attention", {"softcap": 0.0}, "softcap"),
        ("attention", {"mask": torch.zeros(2, 3, 9, 20)}, "mask is"),
        ("attention", {"sinks": torch.zeros(2)}, "sinks is"),
        ("linear", {"device": "wgpu"}, "device is for NumPy"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            getattr(warpweft, name)(*call_of(name), **options)


def test_forward_mode_derivatives_are_refused():
    a, *rest = call_of("grouped_mm")
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda a: warpweft.grouped_mm(a, *rest), (a,), (a,))


@pytest.mark.cuda
def test_tensors_must_share_a_device():
    x, weight, _ = call_of("linear")
    with pytest.raises(ValueError, match="weight is on cpu, but x is on cuda:0"):
        warpweft.linear(x.cuda(), weight)


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["grouped_mm", "moe"])
def test_a_bad_index_on_a_gpu_is_raised_later_and_once(name):
    *floats, indices = call_of(name, "cuda")
    for next_call in (warpweft.synchronize, lambda: getattr(warpweft, name)(*floats, indices)):
        getattr(warpweft, name)(*floats, indices + 100)
        torch.cuda.synchronize()
        with pytest.raises(ValueError):
            next_call()
        check(name, *floats, indices)
    warpweft.synchronize()


def is_refused(arrays):
    with pytest.raises(RuntimeError, match="forked"):
        warpweft.linear(*arrays)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_is_refused_and_does_not_hang():
    arrays = [each.numpy() for each in call_of("linear", tokens=4000)]
    warpweft.linear(*arrays)
    child = multiprocessing.get_context("fork").Process(target=is_refused, args=(arrays,), daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
