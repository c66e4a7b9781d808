"""Runs the examples of README.md and docs/, each page in a folder of small stand-in files.

`sh` blocks run line by line, a page's `python` blocks are one script, and `c` and `cpp` blocks are
built against the installed library. A comment on the line before a fence changes that:
`<!-- slow -->` needs NYBBLE_TEST_ALL=1, `<!-- gpu -->` needs a GPU, and `<!-- not run: WHY -->`
is skipped.
"""

import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import numpy as np
import onnx
import pytest

import nybble
from decoders import fused_llama
from graphs import make_model, normal
from installed import ROOT, RUNS_SLOW_TESTS, classifier, output_of

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r"^(?: *<!-- ([^\n]*?) -->\n)? *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL
)
# These build, test or rewrite the checkout, so only the files that they name are looked for.
DEVELOPMENT = re.compile(r"\./dev (?!exec)|-m pytest|python (bench|tools)/")
SLOW = re.compile(r"nybble (bench .*--(suite|case)|check(?! \S+\.onnx| --cases))")
PRELUDE = """
import numpy as np
import nybble
array = np.load("photo.npy")
images = [array, -array]
"""


@dataclass
class Example:
    line: int
    note: str
    language: str
    code: str

    def is_due(self):
        if self.note == "gpu":
            return any(device["kind"] == "gpu" for device in nybble.devices())
        return not self.note or (self.note == "slow" and RUNS_SLOW_TESTS)


def examples_of(page):
    text = page.read_text()
    return [
        Example(text.count("\n", 0, m.start(3)) + 1, m[1] or "", m[2], textwrap.dedent(m[3]))
        for m in FENCE.finditer(text)
        if m[2] in ("sh", "python", "c", "cpp")
    ]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand_ins")
    for name in ("model.onnx", "resnet50.onnx"):
        onnx.save(classifier(), folder / name)
    encoder = "(float[1,64] x) => (float y) { y = MatMul(x, w) }"
    onnx.save(make_model(encoder, w=normal(64, 64)), folder / "minilm.onnx")
    onnx.save(fused_llama(), folder / "llm.onnx")
    np.save(folder / "photo.npy", normal(1, 3, 224, 224))
    (folder / "photographs").mkdir()
    for seed in range(2):
        np.save(folder / "photographs" / f"{seed}.npy", normal(1, 3, 224, 224, seed=seed))
    (folder / "mine.txt").write_text("add: Add(f32[2,3], f32[3])\n")
    (folder / "onnx").symlink_to(os.path.dirname(onnx.__file__))
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@functools.cache
def options_of(subcommand):
    return set(re.findall(r"--[\w-]+", output_of("nybble", subcommand, "--help")))


def run_shell(example, folder):
    for line in example.code.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if DEVELOPMENT.search(line):
            assert all((ROOT / word).exists() for word in words if word.endswith(".py")), line
        elif example.is_due() and (RUNS_SLOW_TESTS or not SLOW.search(line)):
            command = line.replace("./dev exec ", "")
            result = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
            allowed = (0, 1) if "exits with 1" in line else (0,)
            assert result.returncode in allowed, f"{line}\n{result.stdout}\n{result.stderr}"
        elif "nybble" in words[:-1]:
            subcommand, *rest = words[words.index("nybble") + 1 :]
            assert {word for word in rest if word.startswith("--")} <= options_of(subcommand), line


def run_python(page, examples, folder):
    # Blank lines in front keep a traceback's line numbers those of the page.
    sources = ["\n" * (example.line - 1) + example.code for example in examples]
    for source in sources:
        compile(source, page, "exec")
    due = [source for source, example in zip(sources, examples, strict=True) if example.is_due()]
    if due:
        steps = [f"exec(compile({source!r}, {str(page)!r}, 'exec'))" for source in due]
        output_of(sys.executable, "-c", PRELUDE + "\n".join(steps), cwd=folder)


def run_compiled(example, folder, prefix):
    compiler, standard = ("cc", "c11") if example.language == "c" else ("c++", "c++17")
    source = folder / f"example.{example.language}"
    source.write_text(f"#line {example.line}\n{example.code}")
    command = [compiler, f"-std={standard}", "-Wall", "-Werror", f"-I{prefix}/include", source]
    if "main(" not in example.code or not example.is_due():
        output_of(*command, "-fsyntax-only")
        return
    [library] = prefix.rglob("libnybble.so")
    output_of(*command, library, f"-Wl,-rpath,{library.parent}", "-o", folder / "example")
    output_of(folder / "example", cwd=folder)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_of(page)], ids=lambda page: page.name
)
def test_examples(page, stand_ins, prefix, tmp_path):
    folder = shutil.copytree(stand_ins, tmp_path / "page", symlinks=True)
    examples = [
        example for example in examples_of(page) if not example.note.startswith("not run: ")
    ]
    for example in examples:
        assert example.note in ("", "slow", "gpu"), f"line {example.line}: unknown note"
        if example.language == "sh":
            run_shell(example, folder)
        elif example.language != "python":
            run_compiled(example, folder, prefix)
    run_python(page, [example for example in examples if example.language == "python"], folder)
    if left := [f"line {e.line} ({e.note})" for e in examples_of(page) if not e.is_due()]:
        pytest.skip(f"{page.name} passed, but for {', '.join(left)}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, heading in re.findall(
        r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
