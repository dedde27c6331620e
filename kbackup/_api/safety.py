"""Saving the live versions of what a restore is about to change."""

import itertools
import os
import shlex
from collections.abc import Iterator

from kbackup._archive.layout import generated_name
from kbackup._archive.records import Details
from kbackup._archive.writer import BackupWriter
from kbackup._base.errors import StoreError
from kbackup._base.threads import stream_each
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import Entry
from kbackup._kube.manifests import index_items
from kbackup._restore.plan.planner import Blueprint
from kbackup._restore.types import Step
from kbackup.stores import Store


def steps_at_risk(blueprint: Blueprint) -> list[Step]:
    steps = (step for wave in blueprint.arrangement.waves for step in wave)
    return sorted(
        (step for step in steps if step.action == "update" and not step.fills_in),
        key=lambda step: step.type.id,
    )


def save_live_versions(blueprint: Blueprint, store: Store) -> str:
    """It is encrypted to whoever can read the backup that is being restored."""
    client, steps = blueprint.client, steps_at_risk(blueprint)

    def read(step: Step) -> Iterator[tuple[Entry, bytes]]:
        if raw := client.get_raw(step.type, step.key.namespace, step.key.name):
            yield from index_items(step.type, [raw])

    source = client.source()
    try:
        with BackupWriter(
            store, generated_name("safety"), blueprint.snapshot.reader.recipients
        ) as attempt:
            writer = attempt.contents()
            for _, of_one_type in itertools.groupby(steps, lambda step: step.type.id):
                writer.add_all(stream_each(read, list(of_one_type), client.concurrency))
            types = Catalog(
                [*blueprint.preparer.around.live.catalog, *(step.type for step in steps)]
            )
            contents = writer.finish(Details(exhaustive=False), types, point_in_time=False)
            series = f"safety-{source.id[:8]}"
            return attempt.commit(source=source, series=series, safety=True, contents=contents).name
    except StoreError as error:
        raise StoreError(
            f"Nothing was changed, because the safety backup could not be stored. {error} "
            "Name a store that can be written with --safety-store."
        ) from error


def undo_command(blueprint: Blueprint, name: str, store: Store, cluster_flags: list[str]) -> str:
    words = ["python", "-m", "kbackup", "restore", name, "--store", store.url, *cluster_flags]
    words += ["--existing", blueprint.options.existing]
    if blueprint.options.existing == "replace":
        if blueprint.selection.named_kinds:
            words += [
                "--kind",
                ",".join(sorted({step.type.id for step in steps_at_risk(blueprint)})),
            ]
        words += [] if os.isatty(0) else ["--yes"]
    files = blueprint.snapshot.reader
    identity = files.identities.identity
    if files.record.recipients and identity and os.path.isfile(identity):
        words += ["--identity", os.fspath(identity)]
    return shlex.join(words)
