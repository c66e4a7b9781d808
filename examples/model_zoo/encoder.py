"""Encoders with seeded weights: a BERT of MiniLM's size, and pre-norm ones of any size."""

from __future__ import annotations

from typing import Any

import torch

WIDTH, HEADS, LAYERS = 384, 12, 6


class Layer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (
            torch.nn.Linear(WIDTH, WIDTH) for _ in range(4)
        )
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = torch.nn.LayerNorm(WIDTH), torch.nn.LayerNorm(WIDTH)

    def forward(self, x: Any, mask: Any) -> Any:
        q, k, v = (
            project(x).view(x.shape[0], x.shape[1], HEADS, WIDTH // HEADS).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.down(torch.nn.functional.gelu(self.up(x))))


class Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.words, self.types, self.positions = (
            torch.nn.Embedding(count, WIDTH) for count in (30522, 2, 512)
        )
        self.norm = torch.nn.LayerNorm(WIDTH)
        self.layers = torch.nn.ModuleList(Layer() for _ in range(LAYERS))

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        positions = self.positions(torch.arange(input_ids.shape[1]))
        x = self.norm(self.words(input_ids) + self.types(token_type_ids) + positions)
        mask = (1.0 - attention_mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, mask)
        return x


def make_encoder() -> Encoder:
    torch.manual_seed(0)
    return Encoder()


class PreNormLayer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.mix = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.up, self.down = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)
        self.first_norm, self.second_norm = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)

    def forward(self, x: Any) -> Any:
        size = self.mix.in_features // self.heads
        q, k, v = (
            part.view(x.shape[0], x.shape[1], self.heads, size).transpose(1, 2)
            for part in self.project(self.first_norm(x)).split(self.mix.in_features, 2)
        )
        attended = torch.nn.functional.scaled_dot_product_attention(q, k, v)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.down(torch.nn.functional.gelu(self.up(self.second_norm(x))))


class PreNormEncoder(torch.nn.Module):  # type: ignore[misc]
    """Token ids below 1,000 in, and the mean of the last layer out."""

    def __init__(self, layers: int, width: int, heads: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.words, self.norm = torch.nn.Embedding(1000, width), torch.nn.LayerNorm(width)
        self.layers = torch.nn.Sequential(*(PreNormLayer(width, heads) for _ in range(layers)))

    def forward(self, input_ids: Any) -> Any:
        return self.norm(self.layers(self.words(input_ids))).mean(1)
