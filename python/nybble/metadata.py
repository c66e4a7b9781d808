"""What a model file says of itself."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(eq=False, repr=False)
class Metadata(dict[str, str]):
    """A dict of `producer`, `description` and the file's custom keys, which win over those two.

    The attributes hold each field of the file apart.
    """

    producer: str
    producer_version: str
    domain: str
    description: str
    graph_name: str
    graph_description: str
    version: int
    custom: dict[str, str]

    def __post_init__(self) -> None:
        self.update({"producer": self.producer, "description": self.description} | self.custom)
