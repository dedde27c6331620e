"""A restore's record has a fingerprint of each object that it wrote, and undo computes it again.

If a shipped `clean` rule changes one of these, no earlier restore of that kind can be undone.
The objects came from a real API server, and their fingerprints from the first release with undo.
"""

import json
from pathlib import Path

import pytest

from kbackup._kube.manifests import key_of
from kbackup._rules.fingerprint import Fingerprinter

LINES = Path(__file__).with_name("fingerprints.jsonl").read_text().splitlines()


@pytest.mark.parametrize(
    "frozen", list(map(json.loads, LINES)), ids=lambda frozen: str(key_of(frozen["object"]))
)
def test_an_object_has_the_fingerprint_that_was_recorded(frozen):
    assert Fingerprinter().recognises(
        key_of(frozen["object"]), frozen["object"], frozen["fingerprint"]
    )
