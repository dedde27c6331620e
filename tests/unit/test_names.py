"""A class's name has one meaning in the whole source."""

import ast
from collections import defaultdict
from pathlib import Path

import kbackup


def test_no_two_classes_share_a_name():
    files = defaultdict(list)
    for path in Path(kbackup.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                files[node.name.lstrip("_")].append(path.name)
    assert len(files) > 100
    assert {name: places for name, places in files.items() if len(places) > 1} == {}
