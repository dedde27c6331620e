"""The movers' script by itself, with the real restic and a repository in a folder."""

import json
import mmap
import os
import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

import pytest

from kbackup._volumes.local import restic_program
from kbackup._volumes.mover_output import ExitStatus, Output
from kbackup._volumes.repositories import create
from kbackup.stores import FileStore

pytestmark = pytest.mark.extended

SCRIPT = files("kbackup._volumes").joinpath("mover.sh").read_text()


class Mover:
    def __init__(self, root, restic):
        self.root, self.data, self.repository = root, root / "data", root / "volumes/r"
        (root / "bin").mkdir()
        shutil.copy(restic, root / "bin/restic")
        self.data.mkdir()
        made = self.run("init")[1].summary
        create(FileStore(root), "r", made["config"], made["key"])

    def start(self, task, under=(), **variables):
        (self.root / "result").unlink(missing_ok=True)
        environment = {
            "PATH": f"{self.root}/bin:{os.defpath}",
            "RESTIC_REPOSITORY": self.repository,
            "RESTIC_PASSWORD": "password",
            "RESTIC_CACHE_DIR": tempfile.mkdtemp(dir=self.root),
            "RESTIC_PROGRESS_FPS": "20",
            "RESULT": self.root / "result",
            "TASK": task,
            "DATA": self.data,
            "CLAIM": "data",
            "CLAIM_UID": "uid",
        }
        os.chmod(environment["RESTIC_CACHE_DIR"], 0o777)
        command = [*under, "sh", "-c", SCRIPT]
        return subprocess.Popen(command, env=environment | variables, stdout=subprocess.PIPE)

    def end(self, process):
        process.communicate()
        return process.returncode, Output.of((self.root / "result").read_text())

    def run(self, task, under=(), **variables):
        return self.end(self.start(task, under, **variables))

    def save(self, **variables):
        """Returns the variables with which a fill brings the files back."""
        status, output = self.run("save", **variables)
        assert status == 0, output.cause
        found = output.summary
        names = {"SIZE": "total_bytes_processed", "FILES": "total_files_processed"}
        return {"SNAPSHOT": found["snapshot_id"]} | {k: str(found[v]) for k, v in names.items()}

    def restic(self, *arguments):
        environment = {"RESTIC_REPOSITORY": self.repository, "RESTIC_PASSWORD": "password"}
        command = [self.root / "bin/restic", "--no-cache", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, check=True).stdout

    def write(self, contents):
        for name, content in contents.items():
            (self.data / name).parent.mkdir(parents=True, exist_ok=True)
            (self.data / name).write_bytes(content)

    def read(self):
        found = (each for each in self.data.rglob("*") if each.is_file())
        return {str(each.relative_to(self.data)): each.read_bytes() for each in found}

    def empty(self):
        shutil.rmtree(self.data)
        self.data.mkdir()

    def packs(self):
        return {each for each in (self.repository / "data").rglob("*") if each.is_file()}


@pytest.fixture
def mover():
    with tempfile.TemporaryDirectory() as root:  # Other users cannot enter pytest's folders.
        os.chmod(root, 0o777)
        yield Mover(Path(root), os.environ.get("OTHER_RESTIC") or restic_program())


def without(*capabilities):
    """A command's prefix that takes these from root, as a file system or SELinux would."""
    return ["setpriv", f"--bounding-set={','.join(f'-{each}' for each in capabilities)}"]


def test_a_lost_tree_that_two_backups_share_fails_the_fill(mover):
    mover.write({"table": b"rows"})
    mover.save()
    first = mover.packs()
    os.utime(mover.data)
    saved = mover.save()
    for pack in first:
        pack.unlink()
    mover.empty()
    assert mover.run("fill", **saved)[0] not in (0, ExitStatus.NOT_BEGUN)
    assert mover.run("read", **saved)[0] == mover.run("check")[0] == ExitStatus.DAMAGED


def test_what_arrived_is_compared_with_what_was_saved(mover):
    mover.write({"table": b"rows"})
    saved = mover.save()
    for wrong in ({"SIZE": "5"}, {"FILES": "2"}):
        mover.empty()
        status, output = mover.run("fill", **saved | wrong)
        assert (status, "not those that were saved" in output.cause) == (1, True)
    assert (mover.run("fill", **saved)[0], mover.read()) == (0, {"table": b"rows"})
    assert mover.run("fill", **saved)[0] == 0, "a mover may have finished unseen"


def test_other_files_are_replaced_only_on_request_and_in_place(mover):
    saved_files = {"same": b"1", "sub/changed": b"old", "was-a-file": b"x"}
    mover.write(saved_files)
    mover.data.chmod(0o700)
    saved = mover.save()
    (mover.data / "was-a-file").unlink()
    mover.write({"sub/changed": b"new", "added": b"", "was-a-file/x": b"", "lost+found/x": b""})
    mover.data.chmod(0o755)
    live = mover.read()
    same = os.open(mover.data / "same", os.O_RDONLY)
    assert mover.run("fill", OTHER_FILES="refuse", **saved)[0] == ExitStatus.NOT_EMPTY
    status, output = mover.run("fill", OTHER_FILES="keep", **saved)
    assert (status, output.notes, mover.read()) == (0, ["kept"], live)
    assert mover.run("fill", OTHER_FILES="replace", **saved)[0] == 0
    assert mover.read() == saved_files | {"lost+found/x": b""}
    assert mover.data.stat().st_mode & 0o777 == 0o700
    assert os.fstat(same).st_nlink == 1, "it was not written again"
    os.close(same)


def test_links_are_replaced_by_what_was_saved(mover):
    mover.write({"first": b"twin", "second": b"twin"})
    (mover.data / "wal").symlink_to("first")
    saved = mover.save()
    (mover.data / "second").unlink()
    os.link(mover.data / "first", mover.data / "second")
    assert mover.run("fill", OTHER_FILES="replace", **saved)[0] == 0
    assert not (mover.data / "first").samefile(mover.data / "second")
    (mover.data / "wal").unlink()
    mover.write({"wal/segment": b""})
    assert mover.run("fill", OTHER_FILES="replace", **saved)[0] == 0
    assert os.readlink(mover.data / "wal") == "first"


def test_read_only_folders_do_not_stop_a_mover_that_is_not_root(mover):
    mover.write({"sealed/table": b"rows"})
    (mover.data / "wal").symlink_to("sealed")
    (mover.data / "sealed").chmod(0o555)
    saved = mover.save()
    (mover.data / "wal").unlink()
    mover.write({"wal/segment": b""})
    status, output = mover.run("fill", without("dac_override"), OTHER_FILES="replace", **saved)
    assert status == 0, output.cause
    assert os.readlink(mover.data / "wal") == "sealed"
    assert (mover.data / "sealed").stat().st_mode & 0o777 == 0o555


def test_another_users_files_stop_an_overwrite_before_it_writes(mover):
    mover.write({"a": b"saved", "sub/theirs": b"saved"})
    saved = mover.save()
    mover.write(live := {"a": b"live", "sub/theirs": b"live"})
    not_root = without("dac_override", "fowner", "chown")
    for name in ("sub/theirs", "sub"):
        os.chown(mover.data / name, 70, 70)
        status, output = mover.run("fill", not_root, OTHER_FILES="replace", **saved)
        assert (status, mover.read()) == (ExitStatus.NOT_BEGUN, live)
        assert f"may not change {name}," in output.cause


def test_an_empty_volume_replaces_files(mover):
    saved = mover.save()
    mover.write({"sub/table": b"rows", "file": b""})
    assert mover.run("fill", OTHER_FILES="replace", **saved)[0] == 0
    assert list(mover.data.iterdir()) == []


def test_a_comparison_notices_added_changed_and_deleted_files(mover):
    assert mover.run("compare", **mover.save())[0] == 0
    for change in ({"table": b"rows"}, {"table": b"ROWS"}, None):
        saved = mover.save()
        assert mover.run("compare", **saved)[0] == 0
        mover.write(change) if change else mover.empty()
        assert mover.run("compare", **saved)[0] == ExitStatus.NOT_EMPTY


def test_the_files_of_an_unfinished_fill_are_not_kept_as_whole(mover):
    mover.write({"table": b"rows"})
    saved = mover.save()
    mover.write({"added": b"", ".kbackup-filling": b"uid\n"})
    assert mover.run("fill", OTHER_FILES="keep", **saved)[0] == ExitStatus.HALF_FILLED
    assert ".kbackup-filling" in mover.read()


def test_only_a_fills_own_files_are_replaced_unasked(mover):
    mover.write({"table": b"rows"})
    saved, mark = mover.save(), ".kbackup-filling"
    for others in ({mark: b"\n"}, {mark: b"another\n"}, {mark: b"uid\n", "added": b""}):
        mover.empty()
        mover.write({"table": b"newer"} | others)
        assert (mover.run("fill", **saved)[0], mover.read()["table"]) == (
            ExitStatus.HALF_FILLED,
            b"newer",
        )
    (mover.data / "added").unlink()
    assert (mover.run("fill", **saved)[0], mover.read()) == (0, {"table": b"rows"})


def test_a_sparse_file_stays_sparse(mover):
    mover.write({"disk": b"header"})
    os.truncate(mover.data / "disk", 64 << 20)
    saved = mover.save()
    mover.empty()
    assert mover.run("fill", **saved)[0] == 0
    found = (mover.data / "disk").stat()
    assert (found.st_size, found.st_blocks * 512 < 8 << 20) == (64 << 20, True)


def test_owners_and_labels_that_cannot_be_set_fail_nothing(mover):
    mover.write({"table": b"rows", "marked": b""})
    os.chown(mover.data / "table", 70, 70)
    os.setxattr(mover.data / "marked", "trusted.mark", b"1")
    os.setxattr(mover.data / "marked", "security.selinux", b"system_u:object_r:other_t:s0:c1")
    saved = mover.save()
    mover.empty()
    status, output = mover.run("fill", without("chown", "sys_admin"), **saved)
    assert (status, "owners" in output.notes) == (0, True)
    assert mover.read() == {"table": b"rows", "marked": b""}


def test_a_squashed_root_gives_way_before_it_writes(mover):
    mover.write({"table": b"rows"})
    saved = mover.save()
    mover.empty()
    os.chown(mover.data, 70, 70)
    squashed = without("dac_override", "fowner", "chown")
    assert mover.run("fill", squashed, HAS_OTHER_USER="1", **saved)[0] == ExitStatus.SQUASHED
    assert mover.run("fill", squashed, **saved)[0] == ExitStatus.NOT_BEGUN
    assert mover.read() == {}


def test_files_that_vanish_are_no_gap_but_unreadable_ones_are(mover):
    mover.write({f"a{n}": b"" for n in range(4)} | {f"z/{n}/f": b"x" for n in range(300)})
    for n in range(4):  # These keep restic busy while the others go.
        os.truncate(mover.data / f"a{n}", 200 << 20)
    mover.write({f"log{n}": b"x" for n in range(300)})
    process = mover.start("save")
    next(line for line in process.stdout if b"bytes_done" in line)
    shutil.rmtree(mover.data / "z")
    for each in mover.data.glob("log*"):
        each.unlink()
    status, output = mover.end(process)
    assert (status, output.summary["total_files_processed"] < 604) == (0, True)

    mover.empty()
    mover.write({"closed/file": b"x"})
    os.chown(mover.data / "closed", 70, 70)
    (mover.data / "closed").chmod(0o700)
    status, output = mover.run("save", without("dac_override", "dac_read_search"))
    assert (status, "closed" in output.cause) == (ExitStatus.SOME_UNREAD, True)


def test_paths_are_left_out_by_pattern(mover):
    kept = {"table": b"1", "sub/tmp/x": b"2", "data.txt": b"3"}
    mover.write(kept | {"tmp/x": b"", "a.log": b"", "sub/b.log": b"", "with space/x": b""})
    saved = mover.save(EXCLUDED="/tmp\n*.log\nwith space\ndata")
    mover.empty()
    assert (mover.run("fill", **saved)[0], mover.read()) == (0, kept)


def test_a_half_filled_volume_is_saved_only_before_an_overwrite(mover):
    mover.write({"table": b"torn", ".kbackup-filling": b"\n"})
    assert mover.run("save")[0] == ExitStatus.HALF_FILLED
    assert mover.save(FOR_OVERWRITE="1")["FILES"] == "1"


def test_a_comparison_sees_links_and_empty_folders(mover):
    link, folder = mover.data / "current", mover.data / "empty"
    mover.write({"v1": b"", "v2": b""})
    link.symlink_to("v1")
    saved = mover.save() | {"SHAPE": mover.run("save", FOR_OVERWRITE="1")[1].noted("shape")}
    folder.mkdir()
    assert mover.run("compare", **saved)[0] == ExitStatus.NOT_EMPTY
    folder.rmdir()
    assert mover.run("compare", **saved)[0] == 0
    link.unlink()
    link.symlink_to("v2")
    assert mover.run("compare", **saved)[0] == ExitStatus.NOT_EMPTY


@pytest.mark.parametrize("variables", [{}, {"FOR_OVERWRITE": "1"}], ids=["backup", "safety"])
def test_a_write_through_mmap_that_changes_no_time_is_saved(mover, variables):
    name = "in [dex] $1"
    mover.write({name: b"start", "old": b"old"})
    os.utime(mover.data / "old", (0, 0))
    with open(mover.data / name, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[:] = b"early"
        mover.save()
        mapped[:] = b"final"
    summary = mover.run("save", **variables)[1].summary
    assert summary["files_unmodified"] == (0 if variables else 1)
    mover.empty()
    assert mover.run("fill", SNAPSHOT=summary["snapshot_id"])[0] == 0
    assert mover.read() == {name: b"final", "old": b"old"}


def test_what_was_written_after_a_fill_had_died_is_not_replaced(mover):
    mover.write({"table": b"rows"})
    saved = mover.save()
    mover.write({"table": b"rows, and more", ".kbackup-filling": b"uid\n"})
    died = (mover.data / "table").stat().st_mtime - 10
    os.utime(mover.data / ".kbackup-filling", (died, died))
    assert mover.run("fill", **saved)[0] == ExitStatus.HALF_FILLED
    assert mover.read()["table"] == b"rows, and more"


def test_a_fill_that_fails_after_a_while_can_be_finished(mover):
    mover.write({"table": b"rows"})
    saved = mover.save()
    mover.empty()
    program, real = mover.root / "bin/restic", mover.root / "bin/real"
    program.rename(real)
    program.write_text(
        '#!/bin/sh\ncase $* in *--target*) sleep 5; echo r >"$DATA/table"; exit 1;; esac\n'
        'exec real "$@"'
    )
    program.chmod(0o755)
    assert mover.run("fill", **saved)[0] == 1
    real.replace(program)
    assert (mover.run("fill", **saved)[0], mover.read()) == (0, {"table": b"rows"})


def test_only_the_signed_tree_is_read_or_filled(mover):
    mover.write({"table": b"rows"})
    status, output = mover.run("save", NOTE_TREE="1")
    signed, tree = output.summary["snapshot_id"], output.noted("tree")
    assert (status, tree) == (0, json.loads(mover.restic("cat", "snapshot", signed))["tree"])

    mover.write(live := {"table": b"other"})
    text = f'\n  "tree": "{tree}"\n'
    lookalike = mover.root / text
    lookalike.touch()
    made = mover.restic("backup", "--json", "--host", text, "--tag", text, mover.data, lookalike)
    other = {"SNAPSHOT": json.loads(made.splitlines()[-1])["snapshot_id"], "TREE": tree}
    for task, others in (("read", ""), ("fill", "replace"), ("fill", "keep")):
        status, output = mover.run(task, OTHER_FILES=others, **other)
        assert (status, mover.read()) == (ExitStatus.NOT_BEGUN, live)
        assert output.cause == "the saved files are not those that were signed"
    mover.empty()
    assert (mover.run("fill", **other)[0], mover.read()) == (ExitStatus.NOT_BEGUN, {})

    assert mover.run("read", SNAPSHOT="0" * 64, TREE=tree)[0] == ExitStatus.DAMAGED
    assert mover.run("read", SNAPSHOT=signed, TREE=tree)[0] == 0
    assert mover.run("fill", SNAPSHOT=signed, TREE=tree)[0] == 0
    assert mover.read() == {"table": b"rows"}


def test_a_save_with_unreadable_files_notes_its_tree_too(mover):
    mover.write({"closed": b"x"})
    os.chown(mover.data / "closed", 70, 70)
    (mover.data / "closed").chmod(0o600)
    status, output = mover.run("save", without("dac_override", "dac_read_search"), NOTE_TREE="1")
    assert (status, len(output.noted("tree"))) == (ExitStatus.SOME_UNREAD, 64)
