"""Times this checkout beside an earlier commit: making data, training and decoding.

    python benchmarks/against_release.py --commit=c561c19

The two take turns, and each figure is a median. Training is timed from its 11th step on. The exit
status is 1 if their data or their translations differ, or if this checkout is over 5% slower.
"""

import filecmp
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import measuring

ROOT = Path(__file__).resolve().parents[1]
RUN = "import sys; from t2t_lite.bin.t2t_{} import main; main()"


def main() -> None:
    parser = measuring.argument_parser(__doc__)
    parser.add_argument("--commit", required=True)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    shared = options.shared.resolve()
    usr_dir = f"--t2t_usr_dir={shared / 'workloads/usr_dir'}"

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        os.chdir(work)  # Python puts the current folder before PYTHONPATH.
        archive = ["git", "-C", ROOT, "archive", "-o", work / "code.tar", options.commit]
        subprocess.run(archive, check=True)
        shutil.unpack_archive("code.tar", "code")
        sides = {"now": ROOT, "then": work / "code"}
        measuring.make_corpus(shared, "corpus", 10)

        def seconds(side: str, command: str, *flags: str) -> float:
            os.environ["PYTHONPATH"] = str(sides[side])
            start = [sys.executable, "-c", RUN.format(command), usr_dir]
            return measuring.measure([*start, *flags], work / "log").seconds

        def make_data(side: str) -> float:
            shutil.rmtree(f"{side}_data", ignore_errors=True)
            folders = "--tmp_dir=corpus", f"--data_dir={side}_data"
            return seconds(side, "datagen", "--problem=bench_ende8k", *folders)

        def train(side: str) -> float:
            shutil.rmtree("run", ignore_errors=True)
            names = "--problem=bench_ende8k", "--model=transformer"
            flags = "--hparams_set=bench_transformer", "--data_dir=then_data", "--output_dir=run"
            steps = "--schedule=train", "--train_steps=90", "--log_step_count_steps=10"
            seconds(side, "trainer", *names, *flags, *steps)
            first, *_, last = map(json.loads, Path("run/history.jsonl").read_text().splitlines())
            return last["seconds"] - first["seconds"]

        def decode(side: str) -> float:
            run = shared / "reference/runs/transformer"
            files = "--decode_from_file=corpus/test.en", f"--decode_to_file={side}.de"
            return seconds(side, "decoder", f"--output_dir={run}", f"--data_dir={run}", *files)

        def is_as_fast(name: str, timed: Callable[[str], float], turns: int) -> bool:
            times: dict[str, list[float]] = {side: [] for side in sides}
            for turn in range(turns):
                for side in sorted(sides, reverse=bool(turn % 2)):
                    times[side].append(timed(side))
            now, then = (statistics.median(times[side]) for side in sides)
            each = ", ".join(f"{b / a:.2f}" for a, b in zip(*times.values(), strict=True))
            print(
                f"{name}: {now:.2f} s against {then:.2f} s, {then / now:.2f} times as fast ({each})"
            )
            return now <= 1.05 * then

        checks = {
            "making data is as fast": is_as_fast("Making data", make_data, 5 * options.turns),
            "training is as fast": is_as_fast("80 training steps", train, options.turns),
            "decoding is as fast": is_as_fast("Decoding 1,000 lines", decode, 3 * options.turns),
            "the translations are equal": filecmp.cmp("now.de", "then.de", shallow=False),
        }
        made = [path.name for path in Path("then_data").glob("[!.]*") if path.suffix != ".json"]
        same = filecmp.cmpfiles("now_data", "then_data", made, shallow=False)[0]
        checks["the shards and the vocabulary are equal"] = bool(made) and same == made
    sys.exit(not measuring.report(checks))


if __name__ == "__main__":
    main()
