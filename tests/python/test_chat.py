"""nybble.Chat and `nybble chat`, on a folder with a seeded model and a tokenizer of words."""

import codecs
import json
import subprocess
import sys

import onnx
import pytest
import tokenizers

import nybble
from decoders import VOCABULARY, fused_llama

TEMPLATE = """{% for m in messages %}
{% if m.content == 'w99' %}{{ raise_exception('not that') }}{% endif %}
{{ {'system': 'w3', 'user': 'w4', 'assistant': 'w5'}[m.role] }}
{{ m.content.strip() }} {{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}w5{% endif %}"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(fused_llama(), tmp_path / "onnx" / "model.onnx")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, "w0")
    tokenizer = tokenizers.Tokenizer(words)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    for name, settings in {
        "tokenizer_config": {"chat_template": TEMPLATE, "eos_token": {"content": "w2"}},
        "generation_config": {"max_new_tokens": 6},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(settings))
    return tmp_path


def continuation(prompt):
    decoder = nybble.Decoder(fused_llama().SerializeToString(), "cpu")
    return list(decoder.generate(prompt, 6, temperature=0, stop=[2]))


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def test_turns_follow_the_template_and_reuse_the_cache(folder, monkeypatch):
    chat = nybble.Chat(folder, "cpu", system="w30")
    first = [3, 30, 2, 4, 41, 42, 2, 5]
    answer = continuation(first)
    assert answer and "".join(chat.reply("w41 w42")) == words(answer)
    fed, generate = [], chat.decoder.generate
    monkeypatch.setattr(
        chat.decoder, "generate", lambda x, **more: fed.append(x) or generate(x, **more)
    )
    second = [2, 4, 50, 2, 5]
    assert "".join(chat.reply("w50")) == words(continuation(first + answer + second))
    assert fed == [second]


def test_old_turns_make_room(folder):
    chat = nybble.Chat(folder, "cpu", 48, system="w30")
    for turn in range(10):
        assert "".join(chat.reply(f"w{40 + turn}"))
    roles = [message["role"] for message in chat.messages]
    assert roles[:2] == ["system", "user"] and len(roles) < 10
    before = list(chat.messages)
    with pytest.raises(nybble.InvalidArgumentError, match="max_length is 48"):
        chat.reply("w9 " * 60)
    with pytest.raises(nybble.Error, match="not that"):
        chat.reply("w99")
    assert chat.messages == before


def test_settings_saved_on_windows(folder):
    expected = "".join(nybble.Chat(folder, "cpu").reply("w41"))
    for path in folder.glob("*.json"):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "".join(nybble.Chat(folder, "cpu").reply("w41")) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tokenizer.json", "has no tokenizer.json"),
        ("tokenizer_config.json", "has no chat template"),
        ("onnx/model.onnx", "has no ONNX file"),
    ],
)
def test_a_missing_file_is_named(folder, name, message):
    (folder / name).unlink()
    with pytest.raises(nybble.Error, match=message):
        nybble.Chat(folder, "cpu")


def test_a_missing_extra_says_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "minijinja", None)
    with pytest.raises(ImportError, match=r"needs minijinja: pip install 'nybble\[text\]'"):
        nybble.Chat(folder, "cpu")


def test_the_command_answers_each_line(folder):
    chat = nybble.Chat(folder, "cpu")
    expected = ["".join(chat.reply(text)) for text in ("w41", "w42")]
    command = [sys.executable, "-m", "nybble", "chat", folder, "--backend", "cpu"]
    output = subprocess.check_output(command, input="w41\nw42\n", text=True)
    assert output.splitlines() == expected
