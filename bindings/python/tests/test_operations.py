import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
import references
import torch
from references import NAMES, TINY, call_of, check, expect_near, widened
from torch.nn.functional import gelu, relu

import warpweft


def in_wider(tensor):
    """The same values, at an odd place among NaNs."""
    wider = tensor.new_full(
        [extent + 3 for extent in tensor.shape], torch.nan if tensor.is_floating_point() else 99
    )
    return wider[tuple(slice(1, 1 + extent) for extent in tensor.shape)].copy_(tensor)


LAYOUTS = {
    "sliced": in_wider,
    "transposed": lambda tensor: tensor.mT.contiguous().mT if tensor.ndim > 1 else tensor,
    "reversed axes": lambda tensor: tensor.transpose(0, -1).contiguous().transpose(0, -1),
    "every other": lambda tensor: tensor.repeat_interleave(2, -1)[..., ::2],
    "expanded": lambda tensor: tensor[:1].expand(tensor.shape),
    "int64": lambda tensor: tensor if tensor.is_floating_point() else tensor.long(),
}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("tokens", [0, 1, 150])
def test_each_matches_its_reference(name, tokens, device, dtype):
    check(name, *call_of(name, device, dtype, tokens))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_and_either_type_of_index(name, layout, device):
    check(name, *map(LAYOUTS[layout], call_of(name, device, torch.float16)))


def test_leading_axes_and_empty_ones(device):
    random = partial(torch.randn, device=device)
    for shape in [[8], [2, 3, 8], [2, 0, 8], [3, 0]]:
        check("linear", random(shape), random(5, shape[-1]), random(5))
    check("linear", random(3, 8), random(0, 8))
    check("linear", random(3, 8).half(), random(5, 8).half(), random(5))
    check("softmax_mm", random(2, 3, 5, 8), random(8, 7), scale=-0.5, causal=True)
    check("softmax_mm", random(0, 5, 8), random(0, 8, 7))
    x, gate_up, down, weights, ids = call_of("moe", device, tokens=6)
    check("moe", x.view(2, 3, -1), gate_up, down, weights.view(2, 3, -1), ids.view(2, 3, -1))
    check("moe", x, gate_up, down, weights[:, :0], ids[:, :0])
    q, k, v = call_of("attention", device)
    check("attention", q[:0], k[:0], v[:0])
    check("attention", q, k[:, :, :0], v[:, :, :0])


@pytest.mark.parametrize(
    "name, function", [("gelu", gelu), ("gelu_tanh", partial(gelu, approximate="tanh")), ("relu", relu)]
)
def test_activations_of_experts(name, function, device):
    arguments = call_of("moe", device)
    expect_near(warpweft.moe(*arguments, activation=name), references.moe(*map(widened, arguments), function))


def test_options_of_attention(device):
    q, k, v = call_of("attention", device, torch.bfloat16)
    seen = torch.rand(2, 1, 9, 20, device=device) > 0.5
    seen[0, 0, 3] = False
    for options in [
        {"causal": True, "scale": 0.3},
        {"mask": seen},
        {"mask": torch.randn(1, 4, 1, 20, device=device), "causal": True},
        {"mask": torch.randn(1, 1, 9, 20, device=device).expand(2, 4, 9, 20)},
        {"softcap": 1.5, "sinks": torch.randn(4, device=device)},
    ]:
        check("attention", q, k, v, **options)
    for keys in range(1, 20, 6):
        check("attention", q[:, :, :1], k[:, :, :keys], v[:, :, :keys])


@pytest.mark.parametrize(
    "shapes",
    [[(20, 16), (3, 16, 8)], [(8, 20), (20, 16)], [(3, 8, 16), (16, 20)], [(3, 8, 16)] + [(3, 16, 5)]],
)
def test_grouped_mm_has_gradients_in_every_form(shapes, device, dtype):
    offs = None if len(shapes[0]) + len(shapes[1]) == 6 else torch.tensor([7, 7, 18], device=device)
    ours = [torch.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]
    theirs = [widened(each.detach()).requires_grad_() for each in ours]
    found, expected = check("grouped_mm", *ours, offs), references.grouped_mm(*theirs, widened(offs))
    gradient = torch.randn_like(found)
    for own, other in zip(
        torch.autograd.grad(found, ours, gradient), torch.autograd.grad(expected, theirs, widened(gradient))
    ):
        expect_near(own, other)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "grouped_mm"])
def test_the_others_refuse_a_backward_pass(name):
    first, *rest = call_of(name)
    result = getattr(warpweft, name)(first.requires_grad_(), *rest)
    with pytest.raises(NotImplementedError, match=f"warpweft.{name} has no backward pass"):
        result.sum().backward()


def test_layers_of_checkpoints(device, dtype):
    model = warpweft.open(TINY / "model.gguf")
    layer, down = model["blk.0.attn_q"], model["blk.0.ffn_down_exps.weight"]
    gate_up = model["blk.0.ffn_gate_exps"].join(model["blk.0.ffn_up_exps"])
    x = torch.randn(5, layer.shape[1]).to(device, dtype)
    check("linear", x, layer, torch.randn(layer.shape[0], device=device))
    check(
        "moe",
        x,
        gate_up,
        down,
        torch.rand(5, 2, device=device),
        torch.randint(down.shape[0], (5, 2), device=device),
    )


def test_some_experts_of_a_layer():
    model = warpweft.open(TINY / "model.gguf")
    gate_up, down = (
        model["blk.0.ffn_gate_exps"].join(model["blk.0.ffn_up_exps"]),
        model["blk.0.ffn_down_exps"],
    )
    x, weights, ids = torch.randn(5, 64), torch.rand(5, 1), torch.zeros(5, 1, dtype=torch.int32)
    for own in (slice(2, None), slice(2, 3)):
        found = warpweft.moe(x, gate_up[own], down[own], weights, ids)
        expect_near(found, warpweft.moe(x, gate_up, down, weights, ids + 2))


def test_a_checkpoint_is_a_mapping(tmp_path):
    from safetensors.torch import save_file

    weight, bias, x = torch.randn(6, 16), torch.randn(6), torch.randn(2, 16)
    save_file({"mlp.up_proj.weight": weight, "mlp.up_proj.bias": bias}, tmp_path / "model.safetensors")
    model = warpweft.open(str(tmp_path))
    assert list(model) == ["mlp.up_proj"] and len(model) == 1 and model.get("mlp.gate") is None
    expect_near(warpweft.linear(x, model["mlp.up_proj"], bias), x @ weight.T + 2 * bias)
    with pytest.raises(KeyError, match="mlp.gate"):
        model["mlp.gate"]
    with pytest.raises(FileNotFoundError, match="missing.gguf"):
        warpweft.open(tmp_path / "missing.gguf")


def test_threads_run_side_by_side(device):
    calls, failures = [(name, call_of(name, device)) for name in NAMES], []

    def work():
        try:
            for name, arguments in calls * 5:
                check(name, *arguments)
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    assert failures == []


def test_the_gil_is_released():
    x, ticks = torch.randn(2500, 2500), []
    worker = threading.Thread(target=warpweft.linear, args=(x, x))
    start = time.monotonic()
    worker.start()
    while worker.is_alive():
        ticks.append(time.monotonic())
        time.sleep(0.001)
    gaps = [later - earlier for earlier, later in zip([start, *ticks], [*ticks, time.monotonic()])]
    assert max(gaps) < sum(gaps) / 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's count of pages")
def test_many_shapes_do_not_pile_up_plans():
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    x, gate_up, down, weights, ids = call_of("moe", tokens=12_000)
    warpweft.moe(x, gate_up, down, weights, ids)
    before = resident_bytes()
    # Each plan has 10 MB of temporaries.
    for fewer in range(1, 30):
        warpweft.moe(x[fewer:], gate_up, down, weights[fewer:], ids[fewer:])
    assert resident_bytes() - before < 100e6
