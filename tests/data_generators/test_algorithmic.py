import operator

import pytest

from t2t_lite.data_generators.generation import generate
from t2t_lite.records.example import parse_example
from t2t_lite.records.tfrecord import read_records
from t2t_lite.utils import registry


@pytest.mark.parametrize(
    ("name", "sign", "combine"),
    [("addition", "+", operator.add), ("multiplication", "*", operator.mul)],
)
def test_operands_have_one_length_and_the_answers_are_right(name, sign, combine, tmp_path):
    problem = registry.problem(f"algorithmic_{name}_binary20_equal")
    generate(problem.name, str(tmp_path), str(tmp_path), max_cases=400)
    encoder = problem.get_feature_encoders(str(tmp_path))["inputs"]
    for split, expected in {"train": set(range(1, 21)), "eval": {200}, "test": {200}}.items():
        lengths = set()
        for path in problem.split_files(str(tmp_path), split):
            for example in map(parse_example, read_records(path)):
                question, answer = (
                    encoder.decode(example[side][:-1]).replace(" ", "")[::-1]
                    for side in ("inputs", "targets")
                )
                first, second = question.split(sign)
                assert answer == f"{combine(int(first, 2), int(second, 2)):b}"
                assert len(first) == len(second)
                lengths.add(len(first))
        assert lengths == expected
