"""Records of real drills of the frozen backups of format 3. They are never written again."""

import shutil
from pathlib import Path

import kbackup
from kbackup.stores import FileStore

HERE = Path(__file__).parent


class Bucket(FileStore):
    """A record counts only in the store that it names."""

    url = "s3://acme/prod"


def test_a_signed_pass_and_an_unsigned_failure_are_read(tmp_path):
    shutil.copytree(HERE / "format-3/store", tmp_path / "store")
    shutil.copytree(HERE / "drills", tmp_path / "store/drills")
    store, trust = Bucket(tmp_path / "store"), HERE / "format-3/trust.txt"
    (passed,) = kbackup.open(store, "successor", trust=trust).drills()
    assert (passed.passed, passed.trusted, passed.doubt, passed.scope) == (True, True, "", "whole")
    assert "running Pods" in passed.never_tried
    assert passed in [row.drill for row in kbackup.status(store, trust=trust)]
    (failed,) = kbackup.open(store, "imported", allow_unsigned=True).drills()
    assert (failed.passed, failed.problems) == (False, ("the backup is damaged",))
    assert (failed.signed_by, failed.doubt) == (None, "")
