"""Every name, argument and flag of an earlier release is still there."""

import json
from pathlib import Path

import public_api
import pytest

RELEASES = sorted((Path(__file__).parent / "fixtures/public_api").glob("*.json"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_of_a_release_is_lost(release):
    now, then = public_api.listing(), json.loads(release.read_text())
    assert not then.keys() - now.keys()
    lost = {name: sorted(set(held.split()) - set(now[name])) for name, held in then.items()}
    assert not {name: names for name, names in lost.items() if names}
