"""The user's choice of decoder, and nvImageCodec's settings."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, ClassVar

DECODERS = ("auto", "nvimgcodec", "builtin")


@dataclasses.dataclass(frozen=True)
class DecoderOptions:
    decoder: str = "auto"
    hw_decoder_load: float = 0.65
    hybrid_huffman_threshold: int = 1_000_000
    preallocate_width_hint: int = 0
    preallocate_height_hint: int = 0

    default: ClassVar[DecoderOptions]

    def __post_init__(self) -> None:
        if self.decoder not in DECODERS:
            raise ValueError(f"decoder must be 'auto', 'nvimgcodec' or 'builtin', got {self.decoder!r}")
        # nvImageCodec ignores an option that it cannot read, so they are checked here.
        if not 0 <= self.hw_decoder_load <= 1:
            raise ValueError(f"hw_decoder_load must be a share between 0 and 1, got {self.hw_decoder_load}")
        for name in ("hybrid_huffman_threshold", "preallocate_width_hint", "preallocate_height_hint"):
            if operator.index(getattr(self, name)) < 0:
                raise ValueError(f"{name} cannot be negative, got {getattr(self, name)}")

    def but(self, **changes: Any) -> DecoderOptions:
        return dataclasses.replace(self, **{name: value for name, value in changes.items() if value is not None})


DecoderOptions.default = DecoderOptions()
