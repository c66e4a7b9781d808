"""Llama-style decoders, in the form that onnxruntime-genai's builder gives them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from .cache import cached, download

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"

Weights = Callable[[str, tuple[int, ...]], NDArray[np.float32]]  # From a name and its shape.


@dataclass(frozen=True)
class LlamaConfig:
    """The defaults are SmolLM2-135M's."""

    layers: int = 30
    heads: int = 9
    key_heads: int = 3
    head_size: int = 64
    hidden: int = 1536
    vocabulary: int = 49152
    positions: int = 8192
    rotary_base: float = 1e5

    @property
    def width(self) -> int:
        return self.heads * self.head_size


class _Writer:
    def __init__(self, config: LlamaConfig, weights: Weights) -> None:
        self.config, self.weights = config, weights
        self.graph = helper.make_graph([], "llama", [], [])

    def constant(self, name: str, value: Any) -> str:
        self.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        return name

    def node(self, operator: str, inputs: list[str], *outputs: str, **attributes: Any) -> str:
        domain, _, operator = operator.rpartition(".")
        node = helper.make_node(operator, inputs, outputs, outputs[0], None, domain, **attributes)
        self.graph.node.append(node)
        return outputs[0]

    def linear(self, x: str, name: str, depth: int, columns: int, output: str = "") -> str:
        weights = self.weights(f"{name}.weight", (columns, depth)).T
        return self.node("MatMul", [x, self.constant(f"{name}.weight", weights)], output or name)

    def norm(self, x: str, skip: str, name: str) -> tuple[str, str]:
        """The normalised sum of `x` and `skip`, and the sum itself."""
        scale = self.constant(
            f"{name}.weight", self.weights(f"{name}.weight", (self.config.width,))
        )
        if not skip:
            return self.node("SimplifiedLayerNormalization", [x, scale], name, epsilon=1e-5), x
        operator = "com.microsoft.SkipSimplifiedLayerNormalization"
        self.node(operator, [x, skip, scale], name, "", "", f"{name}.sum", epsilon=1e-5)
        return name, f"{name}.sum"

    def attention(self, x: str, name: str, layer: int) -> str:
        config = self.config
        projected = [
            self.linear(x, f"{name}.{part}_proj", config.width, heads * config.head_size)
            for part, heads in zip("qkv", [config.heads, *2 * [config.key_heads]], strict=True)
        ]
        pasts = [f"past_key_values.{layer}.{part}" for part in ("key", "value")]
        presents = [f"present.{layer}.{part}" for part in ("key", "value")]
        for infos, names, length in [
            (self.graph.input, pasts, "past"),
            (self.graph.output, presents, "total"),
        ]:
            shape = ["batch", config.key_heads, length, config.head_size]
            infos.extend(helper.make_tensor_value_info(n, TensorProto.FLOAT, shape) for n in names)
        mixed = self.node(
            "com.microsoft.GroupQueryAttention",
            [*projected, *pasts, "last_positions", "total_length", "cos", "sin"],
            name,
            *presents,
            num_heads=config.heads,
            kv_num_heads=config.key_heads,
            do_rotary=1,
        )
        return self.linear(mixed, f"{name}.o_proj", config.width, config.width)

    def mlp(self, x: str, name: str) -> str:
        width, hidden = self.config.width, self.config.hidden
        gate, up = (self.linear(x, f"{name}.{p}_proj", width, hidden) for p in ("gate", "up"))
        silu = self.node("Mul", [gate, self.node("Sigmoid", [gate], f"{name}.sigmoid")], name)
        gated = self.node("Mul", [silu, up], f"{name}.gated")
        return self.linear(gated, f"{name}.down_proj", hidden, width)

    def positions(self) -> None:
        config, one = self.config, self.constant("one", np.array([1], np.int64))
        rates = config.rotary_base ** -(np.arange(0, config.head_size, 2) / config.head_size)
        angles = np.outer(np.arange(config.positions), rates)
        self.constant("cos", np.cos(angles).astype(np.float32))
        self.constant("sin", np.sin(angles).astype(np.float32))
        lengths = self.node("ReduceSum", ["attention_mask", one], "lengths", keepdims=0)
        last = self.node("Sub", [lengths, one], "last")
        self.node("Cast", [last], "last_positions", to=TensorProto.INT32)
        shape = self.node("Shape", ["attention_mask"], "mask_shape")
        total = self.node("Gather", [shape, self.constant("axis", np.int64(1))], "total")
        self.node("Cast", [total], "total_length", to=TensorProto.INT32)


def llama_model(config: LlamaConfig, weights: Weights) -> Any:
    """In float32. `weights` is asked by the names that Hugging Face's checkpoints use."""
    writer = _Writer(config, weights)
    graph, describe = writer.graph, helper.make_tensor_value_info
    graph.input.append(describe("input_ids", TensorProto.INT64, ["batch", "tokens"]))
    graph.input.append(describe("attention_mask", TensorProto.INT64, ["batch", "total"]))
    graph.output.append(
        describe("logits", TensorProto.FLOAT, ["batch", "tokens", config.vocabulary])
    )
    writer.positions()
    name = "model.embed_tokens.weight"
    table = writer.constant(name, weights(name, (config.vocabulary, config.width)))
    stream, update = writer.node("Gather", [table, "input_ids"], "embedded"), ""
    for layer in range(config.layers):
        name = f"model.layers.{layer}"
        x, stream = writer.norm(stream, update, f"{name}.input_layernorm")
        update = writer.attention(x, f"{name}.self_attn", layer)
        x, stream = writer.norm(stream, update, f"{name}.post_attention_layernorm")
        update = writer.mlp(x, f"{name}.mlp")
    x, _ = writer.norm(stream, update, "model.norm")
    writer.linear(x, "lm_head", config.width, config.vocabulary, "logits")
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def seeded_weights(seed: int = 0) -> Weights:
    random = np.random.default_rng(seed)

    def draw(name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
        values = random.standard_normal(shape, np.float32)
        scaled = 1 + values / 10 if len(shape) == 1 else values / shape[1] ** 0.5
        return np.asarray(scaled, np.float32)

    return draw


def _smollm2_weights() -> Weights:
    from safetensors.torch import load_file

    stored = load_file(download(SMOLLM2, "model.safetensors"))
    stored["lm_head.weight"] = stored["model.embed_tokens.weight"]
    return lambda name, shape: stored[name].float().numpy()


def smollm2(int8_activations: bool = False, pretrained: bool = True) -> Path:
    """SmolLM2-135M-Instruct as `nybble quantize` writes int4, in groups of 32."""

    def quantize(path: Path) -> None:
        import nybble

        weights = _smollm2_weights() if pretrained else seeded_weights()
        source = path.with_name("float.onnx")
        onnx.save(llama_model(LlamaConfig(), weights), source)
        nybble.quantize(
            source, path, "int4", group_size=32, int8_activations=int8_activations, quick=True
        )

    stem = "smollm2" if pretrained else "smollm2-seeded"
    return cached(f"{stem}-int4-level{4 * int8_activations}", quantize)
