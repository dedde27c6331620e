"""The options for saving volume data, and how a schedule passes them on."""

import pytest

import kbackup
from kbackup._archive.series import series_of
from kbackup._cli.command_table import build_app
from kbackup._kube.types.builtin import builtin_catalog
from kbackup._model.backup_options import BackupOptions
from kbackup._model.filters import Filters

PATCH = "spec:\n  priorityClassName: low\n"


def scheduled(**more):
    given = {"image": "i", "cron": "@daily", "no_encryption": True, "cluster_name": "prod"}
    manifests = kbackup.schedule("s3://b/p", "daily", volume_data="files", **given | more)
    return manifests, manifests[-1]["spec"]["jobTemplate"]["spec"]["template"]["spec"]


def parsed(container):
    return build_app(container["name"]).parse_args(container["args"])[1].arguments


@pytest.mark.parametrize(
    ("method", "given", "message"),
    [
        (None, {"exclude_volumes": "a"}, "for --volume-data"),
        (None, {"timeout": "1m"}, "for --volume-data"),
        ("snapshots", {"exclude_paths": "a"}, "for --volume-data files"),
        ("snapshots", {"mover_patch": "a"}, "for --volume-data files"),
        ("files", {"mover_patch": ""}, "empty path"),
        ("files", {"exclude_volumes": "a/b/c"}, "NAMESPACE/NAME"),
        ("files", {"exclude_volumes": "a/"}, "NAMESPACE/NAME"),
        ("files", {"exclude_paths": ""}, "not empty"),
        ("files", {"exclude_paths": "a\nb"}, "one line"),
        ("files", {"exclude_paths": "/"}, "every file"),
    ],
)
def test_what_would_not_do_as_meant_is_refused(method, given, message):
    with pytest.raises(kbackup.UsageError, match=message):
        BackupOptions.among({"volume_data": method, **given})


def test_only_exclusions_make_another_series():
    def series(**given):
        data = BackupOptions.among({"volume_data": "files", **given}).of_series
        return series_of("id", Filters(), builtin_catalog(), data)

    plain = series_of("id", Filters(), builtin_catalog(), {"volume_data": "files"})
    assert series() == series(timeout="1m", exclude_paths=[]) == plain
    assert series(exclude_volumes="a,b") == series(exclude_volumes=["b", "a"])
    assert len({plain, series(exclude_volumes="a"), series(exclude_paths="a")}) == 3


def test_a_schedule_passes_the_options_on(tmp_path):
    (tmp_path / "patch").write_text(PATCH)
    manifests, pod = scheduled(
        mover_patch=tmp_path / "patch",
        timeout="60s",
        exclude_volumes="shop/cache-*",
        exclude_paths=["/a,b", "*.tmp"],
        keep_last=3,
    )
    (backup,), (prune,) = pod["initContainers"], pod["containers"]
    flags = parsed(backup)["options"]
    assert flags.timeout == "60s"
    for each in (flags, parsed(prune)["exclusions"]):
        assert (each.exclude_volumes, each.exclude_paths) == (["shop/cache-*"], ["/a,b", "*.tmp"])

    folder, _, name = flags.mover_patch.rpartition("/")
    (mount,) = (each for each in backup["volumeMounts"] if each["mountPath"] == folder)
    (volume,) = (each for each in pod["volumes"] if each["name"] == mount["name"])
    (files,) = (each for each in manifests if each["kind"] == "ConfigMap")
    assert (files["metadata"]["name"], files["data"]) == (
        volume["configMap"]["name"],
        {name: PATCH},
    )


def test_a_schedule_gives_no_timeout_of_its_own():
    (container,) = scheduled(mover_image="own")[1]["containers"]
    assert parsed(container)["options"].timeout is None


def test_a_schedule_refuses_a_patch_that_cannot_be_read(tmp_path):
    with pytest.raises(kbackup.UsageError, match="Cannot read the mover patch"):
        scheduled(mover_patch=tmp_path / "absent")
