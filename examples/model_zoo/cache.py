"""Downloads, exports and the folder that keeps them."""

from __future__ import annotations

import hashlib
import logging
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nybble" / "models"


class HubUnreachableError(Exception):
    """A pretrained model cannot be fetched."""


def download(repository: str, file: str) -> Path:
    import huggingface_hub

    if isinstance(kept := huggingface_hub.try_to_load_from_cache(repository, file), str):
        return Path(kept)
    print(f"Fetching {file} of {repository} from Hugging Face", file=sys.stderr)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # The hub's client raises the errors of several HTTP libraries.
        raise HubUnreachableError(f"cannot fetch {repository} ({type(error).__name__})") from error


def installed_apart(listing: str, description: str) -> Path:
    """A folder with the packages that the file `listing` in tools/ names, installed once."""
    packages = Path(__file__).resolve().parents[2] / "tools" / listing
    digest = hashlib.sha256(packages.read_bytes()).hexdigest()[:10]
    folder = FOLDER.parent / f"{listing.removesuffix('-packages.txt')}-{digest}"
    if not folder.exists():
        print(f"Installing {description} into {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            target = Path(scratch) / "packages"
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--root-user-action=ignore"]
            options = ["--no-deps", "--no-compile", f"--target={target}", f"-r{packages}"]
            subprocess.run([*pip, *options], check=True)
            target.replace(folder)
    return folder


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The path of the model `name`, which `make` writes if it is not there yet."""
    path = FOLDER / f"{name}.onnx"
    if path.exists():
        return path
    print(f"Making {path}", file=sys.stderr)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        silenced = logging.root.manager.disable
        logging.disable(logging.WARNING)  # The exporter and the quantizers narrate every node.
        try:
            make(Path(scratch) / path.name)
        finally:
            logging.disable(silenced)
        (Path(scratch) / path.name).replace(path)
    return path


def export(module: Any, inputs: dict[str, Any], output: str, axes: list[str], path: Path) -> None:
    """Writes a PyTorch module whose inputs and output have the varying leading `axes`."""
    import torch

    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(array) for array in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes={name: dict(enumerate(axes)) for name in [*inputs, output]},
        opset_version=17,
        dynamo=False,
    )
