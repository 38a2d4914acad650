"""Runs of consecutive frames as examples. A clip never crosses the end of an episode."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from t2t_lite.batching.examples import ExampleParser, Examples
from t2t_lite.utils.features import CLIP_FEATURES
from t2t_lite.utils.tf_import import tf


@dataclasses.dataclass(frozen=True)
class _Gathered:
    """Stands for `values[places]`, so that a frame is held once however many clips it is in."""

    values: np.ndarray
    places: np.ndarray

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.values[self.places[rows]]


def clip_starts(frame_numbers: np.ndarray, done: np.ndarray, length: int) -> np.ndarray:
    breaks = (np.diff(frame_numbers) != 1) | (done[:-1] != 0)
    episodes = np.concatenate([[0], np.cumsum(breaks)])
    firsts = np.arange(max(0, len(frame_numbers) - length + 1))
    return firsts[episodes[firsts] == episodes[firsts + length - 1]]


class ClipParser(ExampleParser):
    """Parses a frame from each record, and gives clips of `lengths` input and target frames."""

    def __init__(self, parse_records: Callable[[Any], Any], lengths: tuple[int, int]) -> None:
        super().__init__(parse_records)
        self._lengths = lengths
        self.overlap = sum(lengths) - 1

    def batch_signature(self, examples: Examples, packed: bool) -> dict[str, tf.TensorSpec]:
        signature = {"example_weight": tf.TensorSpec([None], tf.float32)}
        for stored, names in CLIP_FEATURES.items():
            shape = self._specs[stored].shape if stored == "frame" else []
            for name, length in zip(names, self._lengths, strict=True):
                signature[name] = tf.TensorSpec([None, length, *shape], tf.int32)
        return signature

    def __call__(self, records: Sequence[bytes], seed: int = 0) -> Examples:
        frames = super().__call__(records, seed)
        values = {name: column.values for name, column in frames.sequences.items()} | frames.fixed
        starts = clip_starts(values["frame_number"], values["done"], sum(self._lengths))
        parts = np.split(starts[:, None] + np.arange(sum(self._lengths)), self._lengths[:1], 1)
        fixed: dict[str, Any] = {}
        for stored, names in CLIP_FEATURES.items():
            for name, places in zip(names, parts, strict=True):
                lazy = _Gathered(values[stored], places)
                fixed[name] = lazy if stored == "frame" else lazy[:]
        return Examples({}, fixed, len(starts), len(records))
