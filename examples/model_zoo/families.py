"""Tiny seeded language models of each family, as the two common exporters write them."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cache import FOLDER, installed_apart

VOCABULARY = 96
TOKENS = [(37 * i * i + 11 * i + 5) % (VOCABULARY - 4) + 4 for i in range(40)]
# The builder's precision and execution provider.
GENAI_FORMS = ("fp32 cpu", "int4 cpu", "int4 webgpu", "fp16 cuda")
OPTIMUM = "optimum"
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass(frozen=True)
class Family:
    name: str
    architecture: str  # A class of transformers.
    trait: str
    forms: Sequence[str]
    config: Mapping[str, Any] = field(default_factory=dict)
    has_encoder: bool = False

    def folder(self, form: str) -> Path:
        """Once it is written, it has the model, and PyTorch's logits for TOKENS in logits.npy."""
        writer = Path(__file__).with_name("family_writer.py").read_bytes()
        digest = hashlib.sha256(repr((self, SIZES, TOKENS)).encode() + writer).hexdigest()[:8]
        return FOLDER / "families" / f"{self.name} {form} {digest}".replace(" ", "-")


BOTH = (*GENAI_FORMS, OPTIMUM)
WINDOWED = {
    "sliding_window": 8,
    "layer_types": ["sliding_attention", "full_attention"],
    "query_pre_attn_scalar": 16,
}
LONG_ROPE = {
    "original_max_position_embeddings": 24,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + i / 8 for i in range(8)],
        "long_factor": [2.0 + i for i in range(8)],
    },
}
DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "head_dim": 64,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "partial_rotary_factor": 0.25,
        "mrope_section": [3, 3, 2],
        "mrope_interleaved": True,
    },
}
THREE_AXES = {
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10000.0,
        "mrope_section": [4, 2, 2],
        "mrope_interleaved": True,
    }
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
WHISPER = {
    "d_model": 64,
    "num_mel_bins": 8,
    "max_source_positions": 20,
    "max_target_positions": 64,
    "decoder_start_token_id": 1,
    "begin_suppress_tokens": None,
    "init_std": 0.1,
    **{
        f"{side}_{key}": value
        for side in ("encoder", "decoder")
        for key, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 128}.items()
    },
}
T5 = {"d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2, "num_heads": 4}

FAMILIES = [
    Family("Llama", "LlamaForCausalLM", "Grouped heads", BOTH),
    Family("Qwen3", "Qwen3ForCausalLM", "Norms of queries and keys", BOTH),
    Family(
        "Gemma 2",
        "Gemma2ForCausalLM",
        "Softcap, sliding windows",
        BOTH,
        WINDOWED | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    ),
    Family(
        "Gemma 3",
        "Gemma3ForCausalLM",
        "Sliding windows, two rotations",
        BOTH,
        WINDOWED,
    ),
    Family("Phi-3", "Phi3ForCausalLM", "LongRope", GENAI_FORMS, LONG_ROPE),
    Family(
        "LFM2",
        "Lfm2ForCausalLM",
        "Convolutions with state",
        GENAI_FORMS,
        {"layer_types": ["conv", "full_attention"], "block_auto_adjust_ff_dim": False},
    ),
    Family(
        "Qwen3.5", "Qwen3_5ForConditionalGeneration", "Linear attention", GENAI_FORMS, DELTA_NET
    ),
    Family(
        "Qwen3-VL",
        "Qwen3VLForConditionalGeneration",
        "Embeddings as input, positions on three axes",
        GENAI_FORMS,
        THREE_AXES,
    ),
    Family(
        "Qwen3.5-MoE",
        "Qwen3_5MoeForConditionalGeneration",
        "Linear attention, experts",
        GENAI_FORMS,
        DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 64},
    ),
    Family("Qwen3-MoE", "Qwen3MoeForCausalLM", "Spelled-out experts", [OPTIMUM], EXPERTS),
    Family("Whisper", "WhisperForConditionalGeneration", "An encoder", [OPTIMUM], WHISPER, True),
    Family(
        "T5",
        "T5ForConditionalGeneration",
        "An encoder, relative positions",
        [OPTIMUM],
        T5 | {"decoder_start_token_id": 0},
        True,
    ),
]


def run_exporter(is_optimum: bool, module: str, *arguments: str) -> None:
    """In a process of its own, since the two exporters need different releases of transformers."""
    if is_optimum:
        paths = [installed_apart("optimum-packages.txt", "optimum")]
    else:
        paths = [
            installed_apart("genai-packages.txt", "onnxruntime-genai") / "onnxruntime_genai/models",
            installed_apart("export-packages.txt", "transformers, diffusers and onnxscript"),
        ]
    path = os.pathsep.join(map(str, [*paths, Path(__file__).parents[1]]))
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{module} failed:\n{done.stderr[-4000:]}")


def write_missing(wanted: Sequence[tuple[Family, str]]) -> None:
    for is_optimum in (False, True):
        missing = [
            f"{family.name}:{form}"
            for family, form in wanted
            if (form == OPTIMUM) == is_optimum and not family.folder(form).exists()
        ]
        if missing:
            run_exporter(is_optimum, "model_zoo.family_writer", *missing)
