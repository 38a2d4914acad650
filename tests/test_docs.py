"""The manual's tutorials run as written, but with few steps and a tiny model; its links resolve."""

import os
import re
import subprocess
import sys
from pathlib import Path

import corpora
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "made"),
    [
        ("README.md", "output.de"),
        ("docs/own_problem.md", "run/model.ckpt-2.index"),
        ("docs/moving_from_t2t.md", "gated/model.ckpt-2.index"),
    ],
)
def test_a_pages_commands_run(page, made, tmp_path):
    text = (ROOT / page).read_text()
    for path, source in re.findall(r"(?s)```python\n# (\S+\.py)\n(.*?)```", text):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text(source)
    corpora.write_all(tmp_path / "tmp")
    for split, count in (("train", 50), ("test", 2)):
        (tmp_path / f"{split}.en").write_text("".join(f"{n} dogs run.\n" for n in range(count)))
        (tmp_path / f"{split}.de").write_text("".join(f"{n} Hunde rennen.\n" for n in range(count)))
    script = "\n".join(re.findall(r"(?s)```sh\n(.*?)```", text))
    script = re.sub(r"(?m)^(scripts/|source \.venv).*", "", script)  # .ci/run runs those.
    script = re.sub(r"--train_steps=\d+", "--train_steps=2 --noxla_compile", script)
    script = re.sub("transformer_(base_single_gpu|quick)", "transformer_test", script)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-e", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True
    )
    assert (tmp_path / made).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_architecture_names_files_that_exist():
    package = {
        path.relative_to(ROOT / "t2t_lite").as_posix() for path in ROOT.glob("t2t_lite/**/*.py")
    }
    named = set(re.findall(r"`([a-z_/0-9]+\.py)`", (ROOT / "docs/architecture.md").read_text()))
    assert len(named) > 40
    assert not [
        name for name in named if not any(f"/{path}".endswith(f"/{name}") for path in package)
    ]
