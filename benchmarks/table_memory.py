"""Checks that t2t-decoder predicts a CSV of 300,000 rows in the memory that 30,000 take.

python benchmarks/table_memory.py
"""

import csv
import random
import sys
import tempfile
from pathlib import Path

from measuring import measure, ours, report

SIZES = (30_000, 300_000)
WORDS = {"good": ["fine", "great", "lovely"], "bad": ["poor", "awful", "broken"]}


def write_table(path: Path, count: int) -> Path:
    rng = random.Random(count)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "text", "note", "label"])
        for number in range(count):
            label = rng.choice(list(WORDS))
            text = " ".join(rng.choices(WORDS[label], k=rng.randint(1, 8)))
            writer.writerow([number, text, f"kept, as it is: {rng.getrandbits(400):x}", label])
    return path


def main(folder: Path) -> bool:
    run, log, target = f"--output_dir={folder / 'run'}", folder / "log", folder / "out.csv"
    training = (
        "--generate_data --problem=classify_files --model=transformer_encoder --train_steps=1 "
        "--hparams_set=transformer_tiny --hparams=hidden_size=16,filter_size=16 --noxla_compile"
    )
    data = f"--train_file={write_table(folder / 'train.csv', 200)}", f"--data_dir={folder / 'data'}"
    measure([ours("t2t-trainer"), run, *data, *training.split()], log)
    peaks, checks = [], {}
    for count in SIZES:
        source = write_table(folder / "rows.csv", count)
        paths = f"--decode_from_file={source}", f"--decode_to_file={target}"
        timing = measure([ours("t2t-decoder"), run, *paths], log)
        print(f"{count:7,} rows, {source.stat().st_size / 1e6:3.0f} MB: {timing}", flush=True)
        peaks.append(timing.peak_mb)
        with target.open(newline="") as stream:
            numbers = [int(row["id"]) for row in csv.DictReader(stream) if row["prediction"]]
        checks[f"all {count:,} rows are predicted, in order"] = numbers == list(range(count))
    return report(checks | {"the peak grows by under 5%": peaks[1] < 1.05 * peaks[0]})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
