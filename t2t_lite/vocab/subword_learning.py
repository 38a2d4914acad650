"""Learns T2T's subword vocabulary, exactly, from word counts.

For a minimum count, each of a few rounds cuts every word into the current subwords, counts the
substrings that start at a cut, and keeps, longest first, those whose count reaches the minimum once
their kept extensions are deducted. A binary search picks the minimum that gives the wanted size.

No round can keep a substring that is rare when all positions count. So one trie of the frequent
substrings serves every round of many searches, and a round is a few array steps over it.
"""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from t2t_lite.utils import console, jobs, streams
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.jobs import current_job
from t2t_lite.vocab import tokenizer

logger = logging.getLogger(__name__)

WORD_END = "_"
ESCAPE_CHARACTERS = "\\_u;0123456789"
MAX_WORD_LENGTH = 20_000
"""In characters, for the text that a vocabulary is learned from."""
MAX_NODES = 20_000_000
_BLOCK = 1 << 16
_SMALL_TABLE = 1 << 16


def escape_reserved(word: str) -> str:
    """Escapes the characters that never stand for themselves."""
    return word.replace("\\", "\\\\").replace("_", "\\u").replace("\n", "\\10;")


def count_corpus(texts: Iterable[str]) -> dict[str, int]:
    """How often each word occurs, counted on the current job's processes or on Beam."""
    job = current_job()
    counts: dict[bytes, int] = {}
    with console.progress("Distinct words") as update:
        if job.cluster and (tasks := streams.tasks_of(texts)):
            counts = job.cluster.count_words(tasks, _count_batch)
        else:
            processes = min(job.processes, jobs.MAX_FED_BY_ONE_READER)
            for part in jobs.ordered_map(_count_batch, streams.batches(texts, len), processes):
                for word, count in part:
                    counts[word] = counts.get(word, 0) + count
                update(len(counts))
    return {word.decode("utf-8", "surrogatepass"): count for word, count in counts.items()}


def _count_batch(texts: list[str]) -> list[tuple[bytes, int]]:
    counts = tokenizer.count_words(texts)
    if max(map(len, texts)) > MAX_WORD_LENGTH:
        for word, _ in counts:
            _check_word_length(word.decode("utf-8", "surrogatepass"))
    return counts


def _check_word_length(word: str) -> None:
    if len(word) > MAX_WORD_LENGTH:
        raise UserError(
            f"The word that starts with {word[:30]!r} has {len(word):,} characters, and the limit "
            f"for learning subwords is {MAX_WORD_LENGTH:,}. Split it with spaces, or set "
            "vocab_type to character."
        )


class TooManySubstringsError(Exception):
    """The trie would have more than MAX_NODES nodes."""


class Words(NamedTuple):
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


class _Selection(NamedTuple):
    """The subwords for one minimum count, as trie nodes with their counts."""

    trie: SubstringTrie
    nodes: np.ndarray
    counts: np.ndarray


class SubwordLearner:
    def __init__(
        self,
        word_counts: Mapping[str, float],
        reserved_tokens: Sequence[str],
        max_subtoken_length: int | None,
        rounds: int,
    ) -> None:
        _check_word_length(max(word_counts, key=len, default=""))
        self._rounds = rounds
        # T2T's limit is exclusive.
        self._max_depth = float("inf") if max_subtoken_length is None else max_subtoken_length - 1
        self._reserved = [escape_reserved(token) + WORD_END for token in reserved_tokens]
        raw = "".join([*word_counts, *reserved_tokens, *ESCAPE_CHARACTERS])
        self._alphabet = np.flatnonzero(np.bincount(tokenizer.code_points(raw)))
        needs_escapes = sum(map(raw.count, "\\_\n")) > sum(map(ESCAPE_CHARACTERS.count, "\\_"))
        escaped = map(escape_reserved, word_counts) if needs_escapes else word_counts
        text = WORD_END.join([*escaped, ""])
        symbol_of = np.zeros(self._alphabet[-1] + 1, np.min_scalar_type(len(self._alphabet)))
        symbol_of[self._alphabet] = np.arange(len(self._alphabet))
        symbols, end_symbol = symbol_of[tokenizer.code_points(text)], int(symbol_of[ord(WORD_END)])
        ends = np.flatnonzero(symbols == end_symbol) + 1
        weights = np.fromiter(word_counts.values(), np.float64, len(word_counts))
        weights *= self._max_depth > 0
        starts = np.concatenate([[0], ends])[:-1]
        self._words = Words(symbols, len(self._alphabet), end_symbol, starts, ends, weights)
        self._reserved_matches = _match_lengths(text, self._reserved)
        self._trie: SubstringTrie | None = None

    def with_min_count(self, min_count: float) -> list[str]:
        return self._subwords(self._select(min_count, floor=min_count))

    def with_size(self, target_size: int, low: float, high: float) -> list[str]:
        """Searches minimum counts from `low` to `high` for a size within 1% of the target."""
        best, best_miss = None, 0
        # Guesses, on the low side, of where the search will end. They only affect the speed.
        symbols = float(np.sum(self._words.weights * (self._words.ends - self._words.starts)))
        floor = max(2, symbols // (120 * target_size))
        while True:
            min_count = (low + high) // 2
            selection = self._select(min_count, max(low, floor))
            size = len(self._reserved) + len(selection.nodes)
            if best is None or abs(size - target_size) < best_miss:
                best, best_miss = selection, abs(size - target_size)
            if abs(size - target_size) * 100 < target_size or low >= high or min_count < 2:
                break
            low, high = (min_count + 1, high) if size > target_size else (low, min_count - 1)
            floor = max(2, min_count * min(1, size / target_size) ** 1.5 // 2, min_count // 64)
        subwords = self._subwords(best)
        if best_miss * 10 > target_size:
            reason = self._explain_size(len(subwords), target_size)
            logger.warning(
                f"The vocabulary has {len(subwords)} subwords, not {target_size}: {reason}"
            )
        return subwords

    def _explain_size(self, size: int, target_size: int) -> str:
        least = len(self._alphabet) + len(self._reserved)
        if least > target_size:
            return f"each of the text's {len(self._alphabet)} distinct characters needs an entry."
        if size > target_size:
            return "the text is so repetitive that no minimum count in range gives fewer."
        words = len(self._words.weights)
        return f"the text is too small to give more (it has {words:,} distinct words)."

    def _trie_for(self, min_count: float, floor: float) -> SubstringTrie:
        """A trie good for `min_count`. A new one goes down to `floor`, if that fits."""
        if self._trie and self._trie.threshold <= min_count:
            return self._trie
        for threshold in sorted({max(1, min(floor, min_count)), min_count}):
            try:
                self._trie = SubstringTrie(self._words, threshold, self._max_depth)
            except TooManySubstringsError:
                continue
            return self._trie
        raise UserError(
            f"The text has more than {MAX_NODES:,} candidate subwords, which is the "
            "limit. Its words are very long: lower the problem's max_subtoken_length or its "
            "vocabulary size, or set vocab_type to character."
        )

    def _select(self, min_count: float, floor: float) -> _Selection:
        min_count = max(min_count, 1)
        trie = self._trie_for(min_count, floor)
        size = self._words.num_symbols
        # In the first round every position is a cut.
        extended = np.bincount(trie.parents[size:], trie.totals[size:], len(trie.totals))
        counts = trie.totals - extended
        kept = _keep_frequent(trie, counts, min_count)
        for _ in range(self._rounds - 1):
            counts = self._count_at_cuts(trie, kept)
            kept = _keep_frequent(trie, counts, min_count)
        return _Selection(trie, np.flatnonzero(kept), counts[kept])

    def _count_at_cuts(self, trie: SubstringTrie, kept: np.ndarray) -> np.ndarray:
        """Cuts all words greedily, in step, and weighs the deepest node at each cut."""
        longest_kept = np.ones(len(kept), np.int32)
        for length, level in enumerate(trie.levels[1:], 2):
            inherited = longest_kept.take(trie.parents[level])
            longest_kept[level] = np.where(kept[level], length, inherited)
        counts = np.zeros(len(kept))
        positions, ends, weights = self._words.starts, self._words.ends, self._words.weights
        while len(positions):
            nodes = trie.deepest.take(positions).astype(np.intp)
            np.add.at(counts, nodes, weights)
            steps = longest_kept.take(nodes)
            if self._reserved_matches is not None:
                steps = np.maximum(steps, self._reserved_matches.take(positions))
            positions = positions + steps
            going = np.flatnonzero(positions < ends)
            positions, ends, weights = positions.take(going), ends.take(going), weights.take(going)
        return counts

    def _subwords(self, selection: _Selection) -> list[str]:
        strings = []
        for spelled in selection.trie.spell(selection.nodes):
            text = self._alphabet[spelled].astype("<u4").tobytes()
            joined, length = text.decode("utf-32-le", "surrogatepass"), spelled.shape[1]
            strings += [joined[start : start + length] for start in range(0, len(joined), length)]
        ranked = sorted(zip(selection.counts.tolist(), strings, strict=True), reverse=True)
        return self._reserved + [string for _, string in ranked]


def _keep_frequent(trie: SubstringTrie, counts: np.ndarray, min_count: float) -> np.ndarray:
    """Marks the nodes to keep. One that is not kept passes its count to its parent, in place."""
    kept = np.ones(len(counts), bool)
    for level in reversed(trie.levels[1:]):
        kept[level] = counts[level] >= min_count
        np.add.at(counts, trie.parents[level], counts[level] * ~kept[level])
    return kept


def _match_lengths(text: str, subwords: Sequence[str]) -> np.ndarray | None:
    """The length of the subword that starts at each position, or None if none ever does."""
    lengths = None
    for subword in subwords:
        position = text.find(subword)
        while position >= 0:
            if lengths is None:
                lengths = np.zeros(len(text), np.int32)
            lengths[position] = len(subword)
            position = text.find(subword, position + 1)
    return lengths
