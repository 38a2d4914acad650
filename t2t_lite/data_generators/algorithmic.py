"""Generated tasks on sequences of symbols. Their dev examples are longer than the training ones.

The generators draw the same random numbers as T2T's, so a seed gives the same examples.
"""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from t2t_lite.data_generators import generator_utils
from t2t_lite.data_generators.generation import manages_data
from t2t_lite.data_generators.problem import Problem, SpaceID
from t2t_lite.utils import registry, streams
from t2t_lite.utils.errors import UserError
from t2t_lite.utils.features import ModalityType
from t2t_lite.utils.metrics import Metrics
from t2t_lite.vocab import text_encoder

Case = dict[str, list[int]]


class AlgorithmicProblem(Problem):
    """Set `num_symbols` and override `generator`."""

    num_symbols: Any
    operators: Sequence[str] = ()
    """How to write the symbols from `num_symbols` on."""
    train_length: Any = 40
    dev_length: Any = 400
    train_size: Any = 100_000
    dev_size: Any = 10_000
    num_shards: Any = 10
    required_splits = {"train", "dev"}
    _held_out_splits: Sequence[str] = ("eval",)

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        """Yields `inputs` and `targets` as lists of symbols, counted from 0, with no EOS."""
        raise UserError(f"The problem {self.name} needs a generator method.")

    @manages_data
    def generate_data(self, data_dir: Any, tmp_dir: Any, task_id: Any = -1) -> None:
        for split in ("train", *self._held_out_splits):
            shards = self.num_shards if split == "train" else 1
            paths = self.data_filepaths(split, data_dir, shards, shuffled=True)
            cases = streams.converted(self._cases(split), _as_ids)
            generator_utils.generate_files(cases, paths)

    def _cases(self, split: str) -> Iterable[Case]:
        if split == "train":
            return self.generator(self.num_symbols, self.train_length, self.train_size)
        return self.generator(self.num_symbols, self.dev_length, self.dev_size)

    def feature_encoders(self, data_dir: Any) -> dict[str, Any]:
        encoder = text_encoder.SymbolEncoder(self.num_symbols, self.operators)
        return {"inputs": encoder, "targets": encoder}

    def hparams(self, defaults: Any, unused_model_hparams: Any) -> None:
        size = text_encoder.NUM_RESERVED_TOKENS + self.num_symbols + len(self.operators)
        defaults.modality = dict.fromkeys(("inputs", "targets"), ModalityType.SYMBOL)
        defaults.vocab_size = dict.fromkeys(("inputs", "targets"), size)
        defaults.stop_at_eos = True
        defaults.input_space_id, defaults.target_space_id = SpaceID.DIGIT_0, SpaceID.DIGIT_1


def _as_ids(case: Case) -> Case:
    shift, end = text_encoder.NUM_RESERVED_TOKENS, text_encoder.EOS_ID
    return {name: [*[s + shift for s in symbols], end] for name, symbols in case.items()}


def _random_cases(
    symbols: int, max_length: int, count: int, answer: Callable[[list[int]], list[int]]
) -> Iterator[Case]:
    for _ in range(count):
        inputs = np.random.randint(symbols, size=np.random.randint(max_length) + 1).tolist()
        yield {"inputs": inputs, "targets": answer(inputs)}


@registry.register_problem
class AlgorithmicIdentityBinary40(AlgorithmicProblem):
    """Copy up to 40 bits."""

    num_symbols = 2

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        return _random_cases(nbr_symbols, max_length, nbr_cases, list)


@registry.register_problem
class AlgorithmicIdentityDecimal40(AlgorithmicIdentityBinary40):
    """Copy up to 40 digits."""

    num_symbols = 10


@registry.register_problem
class AlgorithmicIdentityDecimal40Eval80(AlgorithmicIdentityDecimal40):
    """Copy up to 40 digits; a small dev split of up to 80, which is quick to evaluate."""

    dev_length, dev_size = 80, 500


@registry.register_problem
class AlgorithmicIdentityVocab95Train20Eval30(AlgorithmicIdentityBinary40):
    """Copy up to 20 of 95 symbols; a million examples."""

    num_symbols, train_length, dev_length, train_size = 95, 20, 30, 1_000_000


@registry.register_problem
class AlgorithmicShiftDecimal40(AlgorithmicProblem):
    """Add 10 to each of up to 40 digits."""

    num_symbols, dev_length = 20, 80

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        return _random_cases(nbr_symbols - 10, max_length, nbr_cases, lambda x: [s + 10 for s in x])


@registry.register_problem
class AlgorithmicReverseBinary40(AlgorithmicProblem):
    """Reverse up to 40 bits."""

    num_symbols = 2

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        return _random_cases(nbr_symbols, max_length, nbr_cases, lambda inputs: inputs[::-1])


@registry.register_problem
class AlgorithmicReverseDecimal40(AlgorithmicReverseBinary40):
    """Reverse up to 40 digits."""

    num_symbols = 10


@registry.register_problem
class AlgorithmicReverseBinary40Test(AlgorithmicReverseBinary40):
    """Reverse up to 10 bits; 1,000 examples, for quick tests."""

    train_length, dev_length, train_size, dev_size, num_shards = 10, 10, 1000, 100, 1


@registry.register_problem
class AlgorithmicReverseNlplike8k(AlgorithmicProblem):
    """Reverse about 35 of 8,000 symbols that follow Zipf's law."""

    num_symbols, train_length, dev_length = 8000, 70, 70
    # T2T draws symbols from 1 to num_symbols, so the last needs an id as an operator does.
    operators = ("8000",)
    zipf_exponent = 1.3

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        mass = np.cumsum(np.arange(1, nbr_symbols + 1) ** -self.zipf_exponent)
        bounds = np.concatenate([[0.0], mass / mass[-1]])
        for _ in range(nbr_cases):
            length = int(abs(np.random.normal(max_length / 2, max_length / 10)) + 1)
            inputs = np.searchsorted(bounds, np.random.random(length)).tolist()
            yield {"inputs": inputs, "targets": inputs[::-1]}


@registry.register_problem
class AlgorithmicReverseNlplike32k(AlgorithmicReverseNlplike8k):
    """Reverse about 35 of 32,000 symbols that follow Zipf's law."""

    num_symbols, operators, zipf_exponent = 32000, ("32000",), 1.05


def lower_endian_to_number(l: Sequence[int], base: int) -> int:  # noqa: E741
    number = 0
    for digit in reversed(l):
        number = number * base + int(digit)
    return number


def number_to_lower_endian(n: int, base: int) -> list[int]:
    digits = [n % base]
    while n := n // base:
        digits.append(n % base)
    return digits


def random_number_lower_endian(length: int, base: int) -> list[int]:
    """Digits, the least significant first, with no leading zero."""
    if length == 1:
        return [np.random.randint(base)]
    return [*np.random.randint(base, size=length - 1).tolist(), np.random.randint(base - 1) + 1]


class _Arithmetic(AlgorithmicProblem):
    """Two numbers in the base `num_symbols`, low digit first, around a sign in `operators`."""

    num_symbols = 2
    combine: Any

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        if max_length < 3:
            raise UserError("An arithmetic example needs a length of at least 3.")
        for _ in range(nbr_cases):
            first_length = np.random.randint(max_length // 2) + 1
            lengths = (first_length, np.random.randint(max_length - first_length - 1) + 1)
            first, second = (random_number_lower_endian(length, nbr_symbols) for length in lengths)
            yield self._case(first, second, nbr_symbols)

    def _case(self, first: list[int], second: list[int], base: int) -> Case:
        result = self.combine(*(lower_endian_to_number(n, base) for n in (first, second)))
        return {"inputs": [*first, base, *second], "targets": number_to_lower_endian(result, base)}


@registry.register_problem
class AlgorithmicAdditionBinary40(_Arithmetic):
    """Add two binary numbers, low digit first: "1 0 1 + 1 1" gives "0 0 0 1"."""

    operators, combine = ("+",), operator.add


@registry.register_problem
class AlgorithmicAdditionDecimal40(AlgorithmicAdditionBinary40):
    """Add two decimal numbers, low digit first."""

    num_symbols = 10


@registry.register_problem
class AlgorithmicMultiplicationBinary40(_Arithmetic):
    """Multiply two binary numbers, low digit first: "0 1 * 1 1" gives "0 1 1"."""

    operators, combine = ("*",), operator.mul


@registry.register_problem
class AlgorithmicMultiplicationDecimal40(AlgorithmicMultiplicationBinary40):
    """Multiply two decimal numbers, low digit first."""

    num_symbols = 10


@registry.register_problem
class AlgorithmicAdditionBinary20Equal(_Arithmetic):
    """Add two numbers of equal length, up to 20 bits; dev and test have 200 bits.

    As in the Neural GPU papers, an operand may have leading zeros. The result has none.
    """

    operators, combine = ("+",), operator.add
    train_length, dev_length = 20, 200
    dev_size, test_size = 100, 1000
    _held_out_splits = ("eval", "test")

    def _cases(self, split: str) -> Iterable[Case]:
        if split == "train":
            choices = np.arange(1, self.train_length + 1)
            odds = 1 / (choices + 1)  # Each length gets as many symbols as any other.
            lengths = np.random.choice(choices, self.train_size, p=odds / odds.sum())
        else:
            lengths = np.full(self.test_size if split == "test" else self.dev_size, self.dev_length)
        for length in lengths:
            first, second = np.random.randint(self.num_symbols, size=(2, length)).tolist()
            yield self._case(first, second, self.num_symbols)


@registry.register_problem
class AlgorithmicMultiplicationBinary20Equal(AlgorithmicAdditionBinary20Equal):
    """Multiply two numbers of equal length, up to 20 bits; dev and test have 200 bits."""

    operators, combine = ("*",), operator.mul


@registry.register_problem
class AlgorithmicSortProblem(AlgorithmicProblem):
    """Sort up to 10 numbers below 20."""

    train_length = 10
    unique: Any = False
    """Whether no number occurs twice."""

    @property
    def dev_length(self) -> int:
        return 2 * self.train_length

    @property
    def num_symbols(self) -> int:
        return max(self.train_length, self.dev_length)

    def generator(self, nbr_symbols: int, max_length: int, nbr_cases: int) -> Iterable[Case]:
        if not self.unique:
            yield from _random_cases(nbr_symbols, max_length, nbr_cases, sorted)
            return
        for _ in range(nbr_cases):
            length = np.random.randint(max_length) + 1
            inputs = np.random.permutation(nbr_symbols)[:length].tolist()
            yield {"inputs": inputs, "targets": sorted(inputs)}

    def eval_metrics(self) -> list[str]:
        return [*super().eval_metrics(), Metrics.EDIT_DISTANCE]
