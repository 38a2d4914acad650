"""t2t-datagen: the same bytes however it runs, and never half of the data."""

import multiprocessing
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import corpora
import pytest
import stored_data

import t2t_lite
from t2t_lite.data_generators import data_folder, text_iterators, text_problems
from t2t_lite.data_generators.generation import generate
from t2t_lite.records import shards
from t2t_lite.utils import jobs, registry, streams
from t2t_lite.utils.errors import UserError
from t2t_lite.vocab import subword_learning

DATAGEN = [sys.executable, "-m", "t2t_lite.bin.t2t_datagen"]
PROBLEM = "translate_files"
LOCAL_BEAM = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
ONE_SHARD = [{"split": "train", "shards": 1}]


@pytest.fixture
def files(tmp_path):
    for language in ("en", "de"):
        (tmp_path / language).write_bytes(corpora.text(3000, language))
    return {"train_inputs": str(tmp_path / "en"), "train_targets": str(tmp_path / "de")}


def flags(files, data_dir):
    return [
        f"--problem={PROBLEM}",
        f"--data_dir={data_dir}",
        *(f"--{n}={v}" for n, v in files.items()),
    ]


def made(files, folder, **arguments):
    generate(PROBLEM, folder, options=files, **arguments)
    return stored_data.file_bytes(folder)


def toy(samples, **members):
    members |= {"generate_samples": lambda self, *_: samples(), "vocab_type": "character"}
    registry.register_problem("toy")(type("Toy", (text_problems.Text2TextProblem,), members))
    return "toy"


@pytest.mark.parametrize(
    "way",
    [
        {"num_concurrent_processes": 3},
        pytest.param({"beam_pipeline_options": LOCAL_BEAM}, marks=pytest.mark.slow),
    ],
)
def test_several_processes_a_spilling_sort_and_beam_write_the_same_bytes(
    way, files, tmp_path, monkeypatch
):
    one = made(files, tmp_path / "one", num_concurrent_processes=1)
    monkeypatch.setattr(streams, "BATCH_SIZE", 4000)
    monkeypatch.setattr(shards, "MEMORY_BYTES", 20_000)
    monkeypatch.setattr(text_iterators, "LINES_PER_TASK", 700)
    assert made(files, tmp_path / "other", **way) == one
    assert made(files, tmp_path / "reseeded", seed=1) != one


def test_the_shuffle_is_across_shards(tmp_path):
    samples = [{"inputs": f"{n:04d}", "targets": "x"} for n in range(2000)]
    splits = [{"split": "train", "shards": 4}]
    generate(toy(lambda: samples, dataset_splits=splits), tmp_path)
    numbers = [
        int(bytes(i - 2 for i in e["inputs"][:-1]))
        for e in stored_data.examples(tmp_path, "toy-train")
    ]
    assert sorted(numbers) == list(range(2000))
    assert 850 < sum(numbers[:200]) / 200 < 1150 and len({n % 4 for n in numbers[:200]}) == 4


def test_few_examples_still_fill_the_dev_split(tmp_path):
    generate(toy(lambda: [{"inputs": str(n), "targets": "x"} for n in range(50)]), tmp_path)
    assert [len(stored_data.examples(tmp_path, f"toy-{s}")) for s in ("train", "dev")] == [45, 5]


@pytest.mark.slow
def test_a_kill_at_any_moment_leaves_nothing_that_reads_as_whole(files, tmp_path):
    expected, folder = made(files, tmp_path / "whole"), tmp_path / "killed"
    for awaited in ("*.generating", "vocab.*", "*-train-*"):
        process = subprocess.Popen([*DATAGEN, *flags(files, folder)], stderr=subprocess.DEVNULL)
        while process.poll() is None and not any(folder.glob(awaited)):
            time.sleep(0.0005)
        process.kill()
        process.wait()
        if not (folder / f"{PROBLEM}.manifest.json").exists():
            with pytest.raises(UserError, match="unfinished"):
                registry.problem(PROBLEM).split_files(folder, "train")
    assert made(files, folder) == expected


def listing(folder):
    """Hidden scratch files too."""
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.suffix != ".lock"}


@pytest.mark.parametrize("room", [0, 100, 20_000])
def test_a_full_disk_keeps_the_old_data(room, files, tmp_path):
    folder = tmp_path / "data"
    made(files, folder)
    before, limits = listing(folder), resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises((OSError, UserError), match=f"too large.*{folder}/[^.]"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
        try:
            generate(PROBLEM, folder, options=files, overwrite=True, seed=5)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listing(folder) == before


def after_first_shard(monkeypatch, action):
    write = shards.write_shard

    def write_and_act(*arguments):
        monkeypatch.setattr(shards, "write_shard", write)
        shard = write(*arguments)
        action()
        return shard

    monkeypatch.setattr(shards, "write_shard", write_and_act)


@pytest.mark.parametrize("name", [PROBLEM, "text2text_tmpdir"])
def test_a_corpus_edited_during_the_run_keeps_the_old_data(name, tmp_path, monkeypatch):
    paths = [tmp_path / f"{s}.{p}.txt" for p in ("train", "eval") for s in ("inputs", "targets")]
    for path in paths:
        path.write_text("a dog\n" * 20)
    options = {"train_inputs": str(paths[0]), "train_targets": str(paths[1])}
    arguments = {"options": options if name == PROBLEM else None, "overwrite": True}
    generate(name, tmp_path / "data", tmp_path, **arguments)
    before = listing(tmp_path / "data")
    after_first_shard(monkeypatch, lambda: paths[0].write_text("a cat\n" * 20))
    with pytest.raises(UserError, match="inputs.train.txt changed while"):
        generate(name, tmp_path / "data", tmp_path, **arguments)
    assert listing(tmp_path / "data") == before


def test_a_corpus_that_vanishes_during_the_run_keeps_the_old_data(files, tmp_path, monkeypatch):
    folder, learn = tmp_path / "data", subword_learning.SubwordLearner
    made(files, folder)
    before = listing(folder)

    def vanish(*arguments):
        os.remove(files["train_targets"])
        return learn(*arguments)

    monkeypatch.setattr(subword_learning, "SubwordLearner", vanish)
    with pytest.raises(UserError, match=f"no file {files['train_targets']}"):
        made(files, folder, overwrite=True)
    assert listing(folder) == before


def test_a_data_dir_deleted_during_the_run_is_noticed(tmp_path, monkeypatch):
    after_first_shard(monkeypatch, lambda: shutil.rmtree(tmp_path / "data"))
    with pytest.raises(UserError, match="were deleted"):
        generate(toy(lambda: [{"inputs": "a", "targets": "b"}] * 4), tmp_path / "data")
    assert not list(tmp_path.glob("data/*.json"))


ENDLESS_TASKS = """
import os, time
from t2t_lite.data_generators import generator_utils, problem
from t2t_lite.utils import files, registry

@registry.register_problem
class Endless(problem.Problem):
    multiprocess_generate, num_generate_tasks = True, 9

    def generate_data(self, data_dir, tmp_dir, task_id):
        path = self.training_filepaths(data_dir, 9, True)[task_id]
        generator_utils.generate_files([{"inputs": [2], "targets": [2]}], [path])
        if "ENDLESS" in os.environ:
            with files.atomic_write(path):
                os.write(1, b"busy\\n")
                time.sleep(900)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM), (os.killpg, signal.SIGINT)],
)
def test_a_signal_stops_the_workers_and_keeps_the_old_data(send, number, run_command, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(ENDLESS_TASKS)
    words = ["--problem=endless", f"--t2t_usr_dir={tmp_path}/mine", f"--data_dir={tmp_path}/data"]
    assert run_command("t2t-datagen", *words).status == 0
    before = listing(tmp_path / "data")
    process = subprocess.Popen(
        [*DATAGEN, *words, "--overwrite", "--num_concurrent_processes=2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"ENDLESS": "1"},
        start_new_session=True,
    )
    assert process.stdout.readline() == process.stdout.readline() == b"busy\n"
    send(process.pid, number)
    try:
        _, message = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 128 + number and b"Traceback" not in message
    assert listing(tmp_path / "data") == before


@pytest.mark.slow
def test_a_closed_pipe_does_not_lose_the_data(files, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    subprocess.run([*DATAGEN, *flags(files, tmp_path / "data")], stdout=writer, stderr=writer)
    os.close(writer)
    assert listing(tmp_path / "data") == made(files, tmp_path / "alone")


def test_an_absurd_number_of_processes_starts_a_few(monkeypatch):
    monkeypatch.setattr(jobs, "available_cores", lambda: 1)
    before = len(multiprocessing.active_children())
    for _ in jobs.ordered_map(abs, range(20), 10**6):
        assert len(multiprocessing.active_children()) == before + 4


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(UserError, match="worker process died"):
        list(jobs.ordered_map(lambda n: os._exit(1) if n == 3 else n, range(9), 2))


@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 100)])
def test_a_damaged_shard_is_refused_by_the_trainer_and_mended_by_datagen(files, tmp_path, damage):
    folder = tmp_path / "data"
    expected = made(files, folder)
    _, *others = sorted(folder.glob("*-train-*"))
    for path in others:
        damage(path)
    names = {"problem": PROBLEM, "model": "transformer", "hparams_set": "transformer_tiny"}
    with pytest.raises(UserError, match=others[0].name):
        t2t_lite.train(tmp_path / "run", data_dir=folder, **names)
    assert made({}, folder) == expected


def test_an_edited_corpus_is_noticed_and_the_old_vocabulary_is_kept(files, tmp_path, caplog):
    folder = tmp_path / "data"
    files["vocab_size"] = 200
    before = made(files, folder)
    Path(files["train_inputs"]).write_text("".join(f"other words {n}\n" for n in range(3000)))
    with pytest.raises(UserError, match="en changed.*--overwrite"):
        made(files, folder)
    after = made(files, folder, overwrite=True)
    [old] = (content for name, content in before.items() if name.startswith("vocab"))
    assert old in after.values() and after != before and "replaced" in caplog.text


def test_an_edited_vocabulary_is_noticed_and_never_replaced(files, tmp_path):
    made(files, tmp_path / "data")
    [path] = tmp_path.glob("data/vocab.*")
    path.write_bytes(edited := path.read_bytes() + b"'mine_'\n")
    with pytest.raises(UserError, match=f"{path.name} has changed"):
        made(files, tmp_path / "data")
    assert made(files, tmp_path / "data", overwrite=True)[path.name] == edited


@pytest.mark.slow
def test_two_commands_at_once_leave_whole_data(files, tmp_path):
    both = [subprocess.Popen([*DATAGEN, *flags(files, tmp_path / "data")]) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert stored_data.file_bytes(tmp_path / "data") == made(files, tmp_path / "alone")


@pytest.mark.parametrize("is_t2ts", [False, True])
def test_data_that_is_being_read_is_not_replaced(is_t2ts, tmp_path):
    name = toy(lambda: [{"inputs": "a", "targets": "b"}] * 4, dataset_splits=ONE_SHARD)
    generate(name, tmp_path)
    if is_t2ts:
        (tmp_path / "toy.manifest.json").unlink()
    before, problem = stored_data.file_bytes(tmp_path), registry.problem(name)
    with data_folder.reading(problem, tmp_path), data_folder.reading(problem, tmp_path):
        generate(name, tmp_path)
        with pytest.raises(UserError, match="is reading the data of toy"):
            generate(name, tmp_path, overwrite=True, seed=1)
    assert stored_data.file_bytes(tmp_path) == before
    generate(name, tmp_path, overwrite=True, seed=1)
    assert stored_data.file_bytes(tmp_path) != before


def test_data_that_is_being_made_is_not_read(tmp_path):
    def samples():
        with data_folder.reading(registry.problem("toy"), tmp_path):
            yield {"inputs": "a", "targets": "b"}

    with pytest.raises(UserError, match="unfinished"):
        generate(toy(samples, dataset_splits=ONE_SHARD), tmp_path)


@pytest.mark.slow
def test_long_words_without_spaces_are_learned_in_bounded_memory(tmp_path):
    rng, letters = random.Random(0), bytes(97 + n % 26 for n in range(256))
    lines = (rng.randbytes(5000).translate(letters) + b"\n" for _ in range(2000))
    (tmp_path / "text").write_bytes(b"".join(lines))
    command = ["--problem=languagemodel_files", f"--train_file={tmp_path / 'text'}"]
    process = subprocess.Popen(
        [*DATAGEN, *command, f"--data_dir={tmp_path}"], stderr=subprocess.PIPE, text=True
    )
    message = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, message
    assert usage.ru_maxrss < 3_000_000
    encoder = registry.problem("languagemodel_files").get_feature_encoders(tmp_path)["targets"]
    rows = [row["targets"] for row in stored_data.examples(tmp_path, "languagemodel_files-dev")]
    assert len(rows) == 100
    assert {encoder.decode(ids[:-1]) for ids in rows} <= set(
        (tmp_path / "text").read_text().split()
    )


def raising():
    yield {"inputs": "a", "targets": "b"}
    yield {"inputs": {}["absent"], "targets": "b"}


def wrong_type():
    yield {"inputs": "a", "targets": "b"}
    yield {"inputs": 7, "targets": "b"}


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (
            raising,
            r'(?s)toy, train split, example 2: KeyError.*test_generation.py, line \d+.*"absent"',
        ),
        (wrong_type, r'(?s)toy, train split, example 2: .*inputs.*line \d+.*"inputs": 7'),
        (list, "toy, train split: the generator yielded no examples"),
    ],
)
def test_a_faulty_generator_is_located(samples, expected, tmp_path):
    with pytest.raises(UserError, match=expected):
        generate(toy(samples), tmp_path)
    assert not list(tmp_path.glob("toy-*"))


@pytest.mark.parametrize("bad", [-1, 258])
def test_an_id_outside_the_vocabulary_is_named(bad, tmp_path):
    rows = [{"inputs": [5, 1], "targets": [bad if n == 3 else 5, 1]} for n in range(1, 9)]
    with pytest.raises(UserError, match=f"example 3: the feature 'targets' holds the id {bad}"):
        generate(toy(list, generate_encoded_samples=lambda *_: rows), tmp_path)


def test_patterns_max_cases_and_only_list(run_command, tmp_path):
    listed = run_command("t2t-datagen", "--problem=algorithmic_add*,classify_trec", "--only_list")
    assert "algorithmic_addition_binary40" in listed.stdout and "classify_trec" in listed.stdout
    problem = "algorithmic_sort_problem"
    run_command("t2t-datagen", f"--problem={problem}", f"--data_dir={tmp_path}", "--max_cases=12")
    assert len(stored_data.examples(tmp_path, f"{problem}-train")) == 12


def test_text_needs_no_tensorflow_and_a_url_is_a_folder(files):
    code = (
        "import sys; from t2t_lite.data_generators.generation import generate;"
        f"generate('{PROBLEM}', 'memory://data', options={files});"
        "from t2t_lite.utils import registry;"
        f"print(registry.problem('{PROBLEM}').split_stats('memory://data', 'eval')['examples'],"
        "'tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"150", b"False"]


def test_rev_and_copy_read_the_same_files(tmp_path):
    generate(toy(lambda: [{"inputs": "a", "targets": "bb"}] * 4), tmp_path)
    for name, lengths in (("toy", (2, 3)), ("toy_rev", (3, 2)), ("toy_copy", (2, 2))):
        example = next(iter(registry.problem(name).dataset("eval", tmp_path)))
        assert (len(example["inputs"]), len(example["targets"])) == lengths


@pytest.mark.slow
def test_inspect_reports_and_plots_then_finds_a_flipped_bit(files, run_command, tmp_path):
    made(files, tmp_path / "data")
    command = "t2t-inspect", f"--problem={PROBLEM}", f"--data_dir={tmp_path / 'data'}"
    outcome = run_command(*command, "--max_length=1", f"--plot={tmp_path / 'lengths.png'}")
    assert "train: 2,850 examples" in outcome.stdout and "2,850 longer" in outcome.stdout
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")
    [shard] = (tmp_path / "data").glob("*-dev-*")
    content = bytearray(shard.read_bytes())
    content[40] ^= 1
    shard.write_bytes(content)
    assert shard.name in run_command(*command).stderr


def test_a_data_folder_of_format_version_1_opens(run_command, tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "fixtures/data_version_1", tmp_path / "data"
    )
    for problem, shown in (
        (PROBLEM, "Hund"),
        ("tagging_files", "B-pet"),
        ("dialog_files", "<user>"),
        ("classify_images", "dark"),
        ("languagemodel_files", "dog"),  # With a pretrained tokenizer.
    ):
        outcome = run_command("t2t-inspect", f"--problem={problem}", f"--data_dir={folder}")
        assert outcome.status == 0 and shown in outcome.stdout, outcome.output


@pytest.mark.parametrize("name", ["data", "data[1]"])
def test_dataset_reads_a_remote_folder_as_it_does_a_local_one(name, tmp_path):
    problem = toy(
        lambda: ({"inputs": str(n), "targets": "x"} for n in range(200)),
        _split_shards={"train": 2, "eval": 0},
    )
    read = []
    for data_dir in (tmp_path, f"memory://{tmp_path}/{name}"):
        generate(problem, data_dir)
        generate(problem, data_dir, overwrite=True)
        examples = registry.problem(problem).dataset("train", data_dir, shuffle_files=False)
        read.append([example["inputs"].tolist() for example in examples.as_numpy_iterator()])
    assert read[0] == read[1] and len(read[0]) == 200
