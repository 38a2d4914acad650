"""The frequent substrings of a list of weighted words, as a trie in NumPy arrays."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

MAX_NODES = 20_000_000
_BLOCK = 1 << 16
_SMALL_TABLE = 1 << 16


class TooManySubstringsError(Exception):
    """The trie would have more than MAX_NODES nodes."""


@dataclasses.dataclass(frozen=True)
class Words:
    """Words laid end to end as symbol numbers. Each ends with `end_symbol`, found nowhere else."""

    symbols: np.ndarray
    num_symbols: int
    end_symbol: int
    starts: np.ndarray
    ends: np.ndarray
    weights: np.ndarray


class SubstringTrie:
    """Every symbol, and each substring of up to `max_depth` whose weight reaches `threshold`.

    Nodes are numbered level by level, so a pass over the trie is one array step per level.
    Node `s` of the first level is symbol `s`.
    """

    def __init__(self, words: Words, threshold: float, max_depth: float) -> None:
        self.threshold = threshold
        self.deepest = words.symbols.astype(np.int32)
        """For each position, the node of the longest known substring that starts there."""
        size = words.num_symbols
        weights = np.repeat(words.weights, words.ends - words.starts)
        parents, symbols = [np.zeros(size, np.int32)], [np.arange(size, dtype=np.int32)]
        totals = [np.zeros(size)]
        np.add.at(totals[0], words.symbols, weights)
        self.levels = [slice(0, size)]
        fronts = list(_first_fronts(words, weights, totals[0] >= threshold))
        del weights
        while fronts and len(self.levels) < max_depth:
            above = self.levels[-1]
            keys, total, fronts = self._grow(words, fronts, above)
            if not len(keys):
                break
            parents.append((above.start + keys // size).astype(np.int32))
            symbols.append((keys % size).astype(np.int32))
            totals.append(total)
            self.levels.append(slice(above.stop, above.stop + len(keys)))
        self.parents, self.symbols = np.concatenate(parents), np.concatenate(symbols)
        self.totals = np.concatenate(totals)
        """Each node's weight, counting every position."""

    def _grow(
        self, words: Words, fronts: list["_Front"], above: slice
    ) -> tuple[np.ndarray, np.ndarray, list["_Front"]]:
        """Extends each substring by one symbol. A child's key is parent * num_symbols + symbol."""
        depth = len(self.levels)
        for front in fronts:
            front.slots *= words.num_symbols
            front.slots += words.symbols[depth:].take(front.positions)
        table_size = (above.stop - above.start) * words.num_symbols
        distinct = None
        if table_size > _SMALL_TABLE + 2 * sum(len(front.slots) for front in fronts):
            distinct = _renumber(fronts)
            table_size = len(distinct)
        totals = np.zeros(table_size)
        for front in fronts:
            np.add.at(totals, front.slots, front.weights)
        frequent = np.flatnonzero(totals >= self.threshold)
        if above.stop + len(frequent) > MAX_NODES:
            raise TooManySubstringsError
        keys = frequent if distinct is None else distinct[frequent]
        child_of_slot = np.full(table_size, -1, np.int32)
        child_of_slot[frequent] = np.arange(len(frequent))
        can_grow = keys % words.num_symbols != words.end_symbol
        grown = []
        while fronts:  # Popped one by one, so that two whole levels are never held.
            front = fronts.pop()
            children = child_of_slot.take(front.slots)
            found = np.flatnonzero(children >= 0)
            children = children.take(found)
            self.deepest[front.positions.take(found)] = children + above.stop
            going_on = can_grow.take(children)
            kept, slots = found[going_on], children[going_on].astype(np.int64)
            if len(kept):
                grown.append(_Front(front.positions.take(kept), slots, front.weights.take(kept)))
        return keys, totals[frequent], grown

    def spell(self, nodes: np.ndarray) -> Iterator[np.ndarray]:
        """The symbols of ascending `nodes`: a [count, length] array for each length."""
        bounds = np.searchsorted(nodes, [0, *(level.stop for level in self.levels)])
        for length, (start, stop) in enumerate(itertools.pairwise(bounds), 1):
            if stop > start:
                current = nodes[start:stop]
                spelled = np.empty((stop - start, length), np.int32)
                for place in reversed(range(length)):
                    spelled[:, place], current = self.symbols[current], self.parents[current]
                yield spelled


@dataclasses.dataclass
class _Front:
    """A block of substrings that may grow: where each starts, its node in its level, its weight."""

    positions: np.ndarray
    slots: np.ndarray
    weights: np.ndarray


def _first_fronts(words: Words, weights: np.ndarray, is_frequent: np.ndarray) -> Iterator[_Front]:
    is_frequent[words.end_symbol] = False
    for start in range(0, len(words.symbols), _BLOCK):
        symbols = words.symbols[start : start + _BLOCK]
        kept = np.flatnonzero(is_frequent.take(symbols))
        yield _Front(start + kept, symbols.take(kept).astype(np.int64), weights.take(start + kept))


def _renumber(fronts: list[_Front]) -> np.ndarray:
    """Replaces sparse slots by their rank, and returns the distinct ones."""
    each = []
    for front in fronts:
        distinct, front.slots = np.unique(front.slots, return_inverse=True)
        each.append(distinct)
    ordered = np.sort(np.concatenate(each))
    distinct = ordered[np.diff(ordered, prepend=-1) > 0]
    for front, own in zip(fronts, each, strict=True):
        front.slots = np.searchsorted(distinct, own).take(front.slots)
    return distinct
