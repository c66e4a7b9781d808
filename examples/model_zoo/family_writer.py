"""Writes the folders of families.py. Each argument is FAMILY:FORM."""

from __future__ import annotations

import contextlib
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch
import transformers

from .families import FAMILIES, OPTIMUM, SIZES, TOKENS, VOCABULARY, Family

VISION = {
    "depth": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_heads": 1,
    "out_hidden_size": 64,
    "deepstack_visual_indexes": [],
}


def seeded_model(family: Family) -> Any:
    kind = getattr(transformers, family.architecture)
    config = SIZES | dict(family.config)
    if family.has_encoder:
        config = {key: SIZES[key] for key in SIZES if "token" in key or "vocab" in key}
        config |= family.config
    elif family.architecture.endswith("ForConditionalGeneration"):
        config = {"text_config": config, "vision_config": VISION}
    torch.manual_seed(0)
    model = kind._from_config(kind.config_class(**config), attn_implementation="eager").eval()
    for name, weights in model.named_parameters():
        if "norm" in name:  # They start at exactly 0 or 1, which would hide a mistake.
            weights.data += 0.2 * torch.randn_like(weights)
    return model.requires_grad_(False)


def save_tokenizer(folder: Path) -> None:
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w3")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", bos_token="w1", eos_token="w2"
    )
    tokenizer.save_pretrained(folder)


def save_truth(family: Family, model: Any, folder: Path) -> None:
    tokens = torch.tensor([TOKENS])
    if family.has_encoder:
        source = torch.randn(1, 8, 40) if family.name == "Whisper" else tokens[:, 3:14]
        np.save(folder / "source.npy", source.numpy())
        logits = model(source, decoder_input_ids=tokens).logits
    else:
        np.save(folder / "embeddings.npy", model.get_input_embeddings().weight.numpy())
        logits = model(input_ids=tokens).logits
    np.save(folder / "logits.npy", logits[0].numpy())


def write(family: Family, form: str, scratch: Path) -> Path:
    model, source, folder = seeded_model(family), scratch / "source", scratch / "model"
    model.save_pretrained(source)
    if form == OPTIMUM:
        from optimum.exporters.onnx import main_export

        task = "text2text-generation" if family.has_encoder else "text-generation"
        task = "automatic-speech-recognition" if family.name == "Whisper" else task
        main_export(
            str(source), folder, task=f"{task}-with-past", do_validation=False, nb_max_frames=40
        )
    else:
        import builder

        save_tokenizer(source)
        arguments = ("", str(source), str(folder), *form.split(), str(scratch / "cache"))
        # With int8 activations, the runtimes' different roundings would choose different experts.
        level = ["accuracy_level=1"] * ("num_experts" in family.config)
        options = builder.parse_extra_options(*arguments, ["hf_token=false", *level])
        if family.name == "Gemma 3":  # The builder knows only the layout of transformers 4.
            config = options["hf_details"]["hf_config"]
            config.rope_local_base_freq = config.rope_parameters["sliding_attention"]["rope_theta"]
            config.rope_parameters = config.rope_parameters["full_attention"]
        builder.create_model(*arguments, **options)
    save_truth(family, model, folder)
    return folder


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        family_name, form = argument.split(":")
        [family] = (each for each in FAMILIES if each.name == family_name)
        target = family.folder(form)
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            written = write(family, form, Path(scratch))
            with contextlib.suppress(OSError):  # Another process was faster.
                written.rename(target)
