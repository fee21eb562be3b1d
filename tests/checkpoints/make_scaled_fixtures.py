#!/usr/bin/env python3
"""Rewrites the layers of fp8, fp4 and unpacked integers in data/, as make_fixtures.py does the others.

It needs torch, safetensors, transformers, compressed-tensors, nvidia-modelopt and auto-round.
"""

from types import SimpleNamespace
from typing import Any

import torch
from make_fixtures import run, save
from torch import Tensor


def random_weights(n: int, k: int) -> Tensor:
    """Each row, and each 16 inputs, has its own size, so that a misplaced scale shows."""
    return torch.randn(n, k) * torch.rand(n, 1) * torch.rand(k // 16).repeat_interleave(16)


def transformers() -> None:
    from transformers import FineGrainedFP8Config, Mxfp4Config
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    for name, block, scale in [
        ("tensor", None, "float"),
        ("block", (4, 32), "float"),
        ("ue8m0", (4, 32), "ue8m0"),
    ]:
        config = FineGrainedFP8Config(weight_block_size=block, scale_fmt=scale)
        quantizer = SimpleNamespace(quantization_config=config)
        codes, scales = Fp8Quantize(quantizer).convert({"layer.weight": random_weights(8, 96)}).values()
        expected = Fp8Dequantize(quantizer)._dequantize_one(codes, scales, torch.float32)
        tensors = {"weight": codes, "weight_scale_inv": scales}
        save(f"fp8-{name}", "transformers", tensors, expected, {"quantization_config": config.to_dict()})

    blocks = torch.randint(0, 256, (3, 4, 2, 16), dtype=torch.uint8)
    scales = torch.randint(120, 130, (3, 4, 2), dtype=torch.uint8)
    expected = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)
    settings = {"quantization_config": Mxfp4Config().to_dict()}
    save("gpt-oss", "transformers", {"blocks": blocks, "scales": scales}, expected, settings)


def compressed_tensors() -> None:
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme

    fp8, fp4 = {"type": "float", "num_bits": 8}, {"type": "float", "num_bits": 4}
    # Each with the shape of its scales. The last blocks are partial.
    cases: list[tuple[str, str, tuple[int, ...], dict[str, Any]]] = [
        ("fp8-tensor", "float-quantized", (1,), fp8),
        ("fp8-channel", "float-quantized", (6, 1), fp8 | {"strategy": "channel"}),
        ("fp8-block", "float-quantized", (2, 2), fp8 | {"strategy": "block", "block_structure": [4, 64]}),
        ("int8", "int-quantized", (6, 1), {"strategy": "channel", "symmetric": False}),
        ("nvfp4", "nvfp4-pack-quantized", (6, 6), fp4 | {"strategy": "tensor_group", "group_size": 16}),
        ("mxfp4", "mxfp4-pack-quantized", (6, 3), fp4 | {"group_size": 32, "scale_dtype": torch.uint8}),
    ]
    for name, kind, shape, settings in cases:
        scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(**settings))
        # The maker dequantises fp4 to bf16, in which these scales leave every weight exact.
        steps = 2.0 ** torch.randint(-3, 0, shape) if name == "mxfp4" else torch.randint(2, 16, shape) / 64
        state = {"weight": torch.randn(6, 96), "weight_scale": steps}
        if name == "nvfp4":
            state |= {"weight_scale": steps * 32, "weight_global_scale": torch.tensor([32.0])}
        if name == "int8":
            state["weight_zero_point"] = torch.randint(-100, 100, shape, dtype=torch.int8)
        compressor = BaseCompressor.get_value_from_registry(kind)
        packed = compressor.compress(state, scheme)
        expected = compressor.decompress(packed, scheme)["weight"].float()
        config = QuantizationConfig(config_groups={"group_0": scheme}, format=kind)
        settings = {"quantization_config": config.model_dump(mode="json")}
        save(f"compressed-tensors-{name}", "compressed-tensors", packed, expected, settings)


def modelopt() -> None:
    from modelopt.torch.export.convert_hf_config import convert_hf_quant_config_format
    from modelopt.torch.quantization.qtensor import FP8QTensor, MXFP4QTensor, MXFP8QTensor, NVFP4QTensor

    def keep(name: str, algorithm: str, size: int | None, codes: Any, scales: Tensor, **more: Any) -> None:
        expected = codes.dequantize(torch.float32, scale=scales, **more)
        tensors = {"weight": codes._quantized_data, "weight_scale": scales, "input_scale": torch.tensor(0.5)}
        if "double_scale" in more:
            tensors["weight_scale_2"] = more["double_scale"]
        settings = {"quant_algo": algorithm, "group_size": size, "exclude_modules": ["lm_head"]}
        config = {"producer": {"name": "modelopt"}, "quantization": settings}
        # Some get the form of hf_quant_config.json, and some that of config.json.
        if name in ("fp8-channel", "mxfp4"):
            config = {"quantization_config": convert_hf_quant_config_format(config)}
        save(f"modelopt-{name}", "nvidia-modelopt", tensors, expected, config)

    keep("fp8", "FP8", None, *FP8QTensor.quantize(random_weights(6, 64)))
    keep(
        "fp8-channel", "FP8_PER_CHANNEL_PER_TOKEN", None, *FP8QTensor.quantize(random_weights(6, 64), axis=0)
    )
    block = {-1: 16, -2: 16}
    keep(
        "fp8-block",
        "FP8_PB_WO",
        16,
        *FP8QTensor.quantize(random_weights(32, 32), block_sizes=block),
        block_sizes=block,
    )
    codes, scales, overall = NVFP4QTensor.quantize(random_weights(6, 64), 16)
    keep("nvfp4", "NVFP4", 16, codes, scales, double_scale=overall, block_sizes={-1: 16})
    codes, scales = MXFP4QTensor.quantize(random_weights(6, 64), 32)
    keep("mxfp4", "MXFP4", 32, codes, scales.reshape(6, 2), block_sizes={-1: 32})
    keep("mxfp8", "MXFP8", 32, *MXFP8QTensor.quantize(random_weights(6, 64)))


def auto_round() -> None:
    from auto_round.export.export_to_autoround.qlinear_fp import QuantLinear

    # Its packer is given weights that lie on the grid already, so they are what it must mean.
    levels = torch.tensor([0, 0.5, -1, 1.5, -2, 3, -4, 6])
    scales, overall = torch.randint(2, 16, (32, 2)).float(), torch.tensor([64.0])
    linear = torch.nn.Linear(32, 32, bias=False)
    linear.weight.data = levels[torch.randint(0, 8, (32, 32))] * scales.repeat_interleave(16, 1) / overall
    layer = QuantLinear(4, 16, 32, 32, bias=False, data_type="nv_fp", act_bits=16)
    layer.pack(linear, scales, global_scale=overall, device="cpu")
    config = {"quant_method": "auto-round", "packing_format": "auto_round:llm_compressor", "bits": 4}
    config |= {"group_size": 16, "sym": True, "data_type": "nv_fp"}
    save("auto-round-nvfp4", "auto-round", layer.state_dict(), linear.weight, config)


if __name__ == "__main__":
    run([transformers, compressed_tensors, modelopt, auto_round])
