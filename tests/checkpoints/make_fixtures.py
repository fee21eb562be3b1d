#!/usr/bin/env python3
"""Rewrites data/ with each checkpoint format's own packer. It runs on a CPU.

It needs torch, safetensors, gptqmodel, auto-gptq, autoawq, auto-round, compressed-tensors, gguf, onnx, onnx-ir
and onnxruntime. A fixture holds one layer under the prefix `layer.`, and `expected` [N, K], which the
maker's own code dequantised. Its metadata names the maker's version. A config may lie beside it.
"""

import json
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

DATA = Path(__file__).resolve().parent / "data"


def save(name: str, maker: str, tensors: dict[str, Tensor], expected: Tensor, config: object = None) -> None:
    contents = {f"layer.{key}": value for key, value in tensors.items()} | {"expected": expected}
    contents = {key: value.detach().clone().contiguous() for key, value in contents.items()}
    save_file(contents, DATA / f"{name}.safetensors", {"maker": f"{maker} {version(maker)}"})
    if config is not None:
        (DATA / f"{name}.json").write_text(json.dumps(config, indent=2) + "\n")


def random_layer(
    n: int, groups: Tensor, least_zero: int = 0, bits: int = 4
) -> tuple[torch.nn.Linear, Tensor, Tensor]:
    """A layer that lies on a grid of integers, with its scales and zeros [N, G]. Every weight is exact in f16."""
    count, k = int(groups.max()) + 1, len(groups)
    scales = torch.randint(1, 64 if bits <= 4 else 8, (n, count)) / 256
    zeros = torch.randint(least_zero, 2**bits, (n, count)).float()
    linear = torch.nn.Linear(k, n, bias=False, dtype=torch.float16)
    linear.weight.data = ((torch.randint(0, 2**bits, (n, k)) - zeros[:, groups]) * scales[:, groups]).half()
    return linear, scales, zeros


def groups_of(k: int, size: int, shuffled: bool = False) -> Tensor:
    inputs = torch.randperm(k) if shuffled else torch.arange(k)
    return (inputs // (k if size == -1 else size)).int()


def gptqmodel() -> None:
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.quantization import FORMAT, QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    for name, kind, bits, k, size, shuffled in [
        ("gptq", FORMAT.GPTQ, 4, 96, 32, True),
        ("gptq_v2", FORMAT.GPTQ_V2, 4, 64, 32, False),
        ("gptq-8", FORMAT.GPTQ, 8, 64, 32, True),
        ("gptq-2", FORMAT.GPTQ, 2, 64, 32, False),
    ]:
        groups = groups_of(k, size, shuffled)
        linear, scales, zeros = random_layer(32, groups, bits=bits)
        config = QuantizeConfig(bits=bits, group_size=size, sym=False, desc_act=shuffled, format=kind)
        layer = TorchLinear(bits, size, sym=False, desc_act=shuffled, in_features=k, out_features=32)
        layer.pack_original(linear, scales, zeros, groups)
        layer.optimize = lambda *_, **__: None
        layer.post_init()
        expected = layer.dequantize_weight().T
        assert torch.equal(expected, linear.weight) and (bits == 8 or (zeros == 0).any())
        if kind == FORMAT.GPTQ:
            convert_gptq_v2_to_v1_format_module(layer, config)
        tensors = {key: getattr(layer, key) for key in ("qweight", "qzeros", "scales", "g_idx")}
        settings = {key: value for key, value in config.to_dict().items() if key != "meta"}
        save(name, "gptqmodel", tensors, expected, settings)


def auto_gptq() -> None:
    bare_package("auto_gptq")
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    groups = groups_of(32, -1)
    # This packer cannot store a zero point of 0.
    linear, scales, zeros = random_layer(32, groups, least_zero=1)
    layer = QuantLinear(4, -1, 32, 32, bias=False)
    layer.pack(linear, scales, zeros, groups)
    layer.autogptq_cuda_available = False
    expected = layer(torch.eye(32, dtype=torch.float16)).T
    assert torch.equal(expected, linear.weight)
    save("gptq-channel", "auto-gptq", layer.state_dict(), expected)


def autoawq() -> None:
    bare_package("awq")
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm
    from transformers import AwqConfig

    linear, scales, zeros = random_layer(32, groups_of(96, 32))
    layer = WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T)
    expected = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, 32).T
    assert torch.equal(expected, linear.weight)
    config = {"quantization_config": AwqConfig(bits=4, group_size=32).to_dict()}
    save("awq", "autoawq", layer.state_dict(), expected, config)


def auto_round() -> None:
    from auto_round.export.export_to_awq.utils import WQLinear_GEMM
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    for name, packing, module, bits in [
        ("auto-round", "auto_round", qlinear_torch, 8),
        ("auto-round-gptq", "auto_round:auto_gptq", qlinear_torch_zp, 4),
        ("auto-round-awq", "auto_round:auto_awq", None, 4),
    ]:
        linear, scales, zeros = random_layer(32, groups_of(64, 32), least_zero=1, bits=bits)
        if module:
            layer = module.QuantLinear(bits, 32, 64, 32, bias=False)
            layer.device = "cpu"
            layer.pack(linear, scales, zeros, device="cpu")
        else:
            layer = WQLinear_GEMM.from_linear(linear, bits, 32, scales=scales.T, zeros=zeros.T, device="cpu")
        expected = layer(torch.eye(64, dtype=torch.float16)[None])[0].T
        assert torch.equal(expected, linear.weight)
        config = {"quant_method": "auto-round", "packing_format": packing, "bits": 4, "group_size": 32}
        config |= {"sym": False, "data_type": "int", "extra_config": {"layer": {"bits": bits}}}
        save(name, "auto-round", layer.state_dict(), expected, config)


def bare_package(name: str) -> None:
    """Skips a package's __init__, which loads model classes that only an old transformers has."""
    from importlib.util import find_spec, module_from_spec

    spec = find_spec(name)
    assert spec, f"{name} is not installed"
    sys.modules[name] = module_from_spec(spec)


def compressed_tensors() -> None:
    from compressed_tensors.compressors import PackedQuantizationCompressor as Compressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme

    cases: list[tuple[str, int, dict[str, Any]]] = [
        ("compressed-tensors", 96, {"strategy": "group", "group_size": 32, "symmetric": False}),
        ("compressed-tensors-channel", 45, {"strategy": "channel", "symmetric": True}),
        ("compressed-tensors-8", 64, {"num_bits": 8, "group_size": 32, "symmetric": False}),
    ]
    for name, k, settings in cases:
        bits = settings.setdefault("num_bits", 4)
        linear, scales, zeros = random_layer(11, groups_of(k, settings.get("group_size", -1)), bits=bits)
        scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**settings))
        state = {"weight": linear.weight.data.bfloat16(), "weight_scale": scales.bfloat16()}
        if not settings["symmetric"]:
            state["weight_zero_point"] = (zeros - 2 ** (bits - 1)).to(torch.int8)
        packed = Compressor.compress(state, scheme)
        # With wider scales, the maker's dequantiser does not round.
        wide = packed | {"weight_scale": scales}
        config = QuantizationConfig(config_groups={"group_0": scheme}, format="pack-quantized")
        settings = {"quantization_config": config.model_dump(mode="json")}
        save(name, "compressed-tensors", packed, Compressor.decompress(wide, scheme)["weight"], settings)


def gguf() -> None:
    from gguf import GGMLQuantizationType, quants

    for kind in (GGMLQuantizationType.Q4_0, GGMLQuantizationType.Q4_1):
        blocks = quants.quantize(torch.randn(5, 96).numpy(), kind)
        expected = torch.from_numpy(quants.dequantize(blocks, kind))
        save(kind.name.lower(), "gguf", {"blocks": torch.from_numpy(blocks)}, expected)


def onnxruntime() -> None:
    from onnx import TensorProto, helper, numpy_helper
    from onnxruntime import InferenceSession
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    for name, bits, k, block, symmetric in [
        ("matmulnbits", 4, 77, 32, False),
        ("matmulnbits-symmetric", 4, 64, 32, True),
        ("matmulnbits-8", 8, 77, 32, False),
        # These two have the same shapes.
        ("matmulnbits-8-one-block", 8, 32, 32, True),
        ("matmulnbits-padded-block", 4, 32, 64, True),
    ]:
        x, y = (helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in "xy")
        weight = numpy_helper.from_array(torch.randn(k, 5).numpy(), "w")
        graph = helper.make_graph([helper.make_node("MatMul", ["x", "w"], ["y"])], name, [x], [y], [weight])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        quantizer = MatMulNBitsQuantizer(model, bits=bits, block_size=block, is_symmetric=symmetric)
        quantizer.process()
        model = quantizer.model.model
        stored = {item.name: torch.tensor(numpy_helper.to_array(item)) for item in model.graph.initializer}
        inputs = model.graph.node[0].input[1:]
        tensors = {key: stored[source] for key, source in zip(("B", "scales", "zero_points"), inputs)}
        [product] = InferenceSession(model.SerializeToString()).run(None, {"x": torch.eye(k).numpy()})
        save(name, "onnxruntime", tensors, torch.from_numpy(product).T)


def run(makers: list[Callable[[], None]]) -> None:
    """Runs the makers that the arguments name, or all."""
    for make in makers:
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            torch.manual_seed(0)
            make()


if __name__ == "__main__":
    run([gguf, onnxruntime, compressed_tensors, autoawq, auto_gptq, gptqmodel, auto_round])
