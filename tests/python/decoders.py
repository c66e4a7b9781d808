"""Tiny language models in the forms that exporters write, and the loop that a Session needs."""

import io
import warnings

import numpy as np
import onnx
import torch

from graphs import make_model, normal
from model_zoo.llama import LlamaConfig, llama_model, seeded_weights

TINY = LlamaConfig(2, heads=4, key_heads=2, head_size=16, hidden=96, vocabulary=101, positions=400)
VOCABULARY = TINY.vocabulary


def fused_llama():
    return llama_model(TINY, seeded_weights())


class UnfusedLayer(torch.nn.Module):
    """As the transformers library spells it, with repeated key heads and an additive mask."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (torch.nn.Linear(64, n) for n in (64, 32, 32, 64))

    def forward(self, x, cos, sin, mask, past):
        batch, tokens, _ = x.shape
        q, k, v = (
            f(x).view(batch, tokens, -1, 16).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        q, k = (t * cos + torch.cat([-t[..., 8:], t[..., :8]], -1) * sin for t in (q, k))
        present = [torch.cat([old, new], 2) for old, new in zip(past, (k, v), strict=True)]
        k, v = (
            t[:, :, None].expand(batch, 2, 2, t.shape[2], 16).reshape(batch, 4, t.shape[2], 16)
            for t in present
        )
        weights = (q @ k.transpose(2, 3) / 4 + mask).softmax(-1)
        return x + self.o((weights @ v).transpose(1, 2).reshape(batch, tokens, 64)), present


class Unfused(torch.nn.Module):
    def __init__(self, window):
        super().__init__()
        self.window = window
        self.embed, self.head = torch.nn.Embedding(VOCABULARY, 64), torch.nn.Linear(64, VOCABULARY)
        self.layers = torch.nn.ModuleList([UnfusedLayer(), UnfusedLayer()])

    def forward(self, input_ids, attention_mask, position_ids, *past):
        angles = position_ids[:, None, :, None] * 0.5 ** torch.arange(8).repeat(2)
        age = position_ids[:, None, :, None] - torch.arange(attention_mask.shape[1])
        seen = (age >= 0) & (age < self.window) & (attention_mask[:, None, None, :] != 0)
        mask = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
        x, presents = self.embed(input_ids), []
        for i, layer in enumerate(self.layers):
            x, present = layer(x, angles.cos(), angles.sin(), mask, past[2 * i : 2 * i + 2])
            presents += present
        return self.head(x), *presents


def unfused_export(window=1000):
    torch.manual_seed(0)
    pasts, presents = ([f"{kind}.{i}" for i in range(4)] for kind in ("past", "present"))
    names = ["input_ids", "attention_mask", "position_ids"]
    example = [torch.ones(2, n, dtype=torch.int64) for n in (3, 8, 3)]
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Unfused(window).eval(),
            (*example, *(torch.zeros(2, 2, 5, 16) for _ in pasts)),
            file,
            input_names=names + pasts,
            output_names=["logits", *presents],
            dynamic_axes={n: [0, 1] for n in names} | {n: [0, 2] for n in pasts},
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def one_layer(attention, dtype="float", head_size="16", opset=23):
    """`attention` makes y, pk and pv from q, k, v [1,S,32] and the pasts k0 and v0."""
    past = f"{dtype}[1,2,P,{head_size}]"
    stored = np.float32 if dtype == "float" else np.float16
    tables = {name: normal(VOCABULARY, 32, seed=i) for i, name in enumerate(["qs", "ks", "vs"])}
    return make_model(
        f"""(int64[1,S] input_ids, {past} k0, {past} v0) => ({dtype} logits, {dtype} pk, {dtype} pv)
        {{ q = Gather(qs, input_ids) k = Gather(ks, input_ids) v = Gather(vs, input_ids)
           {attention}
           logits = MatMul(y, head) }}""",
        opset,
        **{name: x.astype(stored) for name, x in [*tables.items(), ("head", normal(32, 101))]},
    )


STANDARD = """y, pk, pv = Attention<q_num_heads=2, kv_num_heads=2, is_causal=1>(
    q, k, v, "", k0, v0)"""
MULTI_HEAD = """y, pk, pv = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(
    q, k, v, "", "", "", k0, v0)"""


class PastAndPresent:
    """Steps through a sequence with `session.run`, feeding each present back as the past."""

    def __init__(self, session):
        self.session, self.length = session, 0
        self.names = {x.name for x in session.get_inputs()}
        self.past = {
            x.name: np.zeros(
                (1, x.shape[1], 0, x.shape[3] if isinstance(x.shape[3], int) else 16),
                np.float16 if "16" in x.type else np.float32,
            )
            for x in session.get_inputs()
            if len(x.shape) == 4
        }

    def step(self, tokens):
        """The logits after each token."""
        total = self.length + len(tokens)
        feeds = {
            "input_ids": np.int64([tokens]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.length, total)[None],
        }
        feeds = {name: x for name, x in feeds.items() if name in self.names}
        logits, *presents = self.session.run(None, feeds | self.past)
        self.past, self.length = dict(zip(self.past, presents, strict=True)), total
        return logits[0].astype(np.float32)
