import shutil

import pytest
import toy_runs

from t2t_lite.batching.split import parser_of
from t2t_lite.training import reports

_PARSERS = {}
_PREPROCESSING = (
    "max_input_seq_length",
    "max_target_seq_length",
    "split_to_length",
    "prepend_mode",
)


def made_once(tmp_path_factory, problem, **options):
    """But within a test, so that its plug-in is forgotten again."""
    folder = tmp_path_factory.getbasetemp() / problem
    if not folder.exists():
        shutil.move(
            toy_runs.make_data(tmp_path_factory.mktemp("draft"), problem, **options), folder
        )
    return folder


@pytest.fixture
def data(tmp_path_factory):
    return made_once(tmp_path_factory, "toy_text")


@pytest.fixture
def words_data(tmp_path_factory):
    return made_once(tmp_path_factory, "toy_words", words="abcdef")


@pytest.fixture(autouse=True)
def draw_curves(monkeypatch):
    """Drawing takes longer than a toy run, so it is off. Returns the real function."""
    real = reports.draw_curves
    monkeypatch.setattr(reports, "draw_curves", lambda *arguments: None)
    return real


@pytest.fixture(autouse=True)
def parsers(monkeypatch):
    """Tracing a parser takes a quarter of a toy run, so the toy problems' runs share them."""

    def shared(problem, mode, hparams):
        key = problem.name, mode, *map(hparams.values().get, _PREPROCESSING)
        if key not in _PARSERS or not problem.name.startswith("toy_"):
            _PARSERS[key] = parser_of(problem, mode, hparams)
        return _PARSERS[key]

    for module in ("batching.shards", "evaluation.evaluator"):
        monkeypatch.setattr(f"t2t_lite.{module}.parser_of", shared)
    return _PARSERS


@pytest.fixture(autouse=True)
def no_graph_optimizer():
    """It takes a third of a toy run, so only the whole run and new interpreters have it."""
    toy_runs.use_graph_optimizer(False)
    yield
    toy_runs.use_graph_optimizer(True)
