"""Listing and fetching the saved files of a claim, or a dump."""

import os
from threading import Event

from kbackup._api.stored_backup import Backup, opened_of
from kbackup._base.arguments import expand_path
from kbackup._base.errors import PartialError, UsageError
from kbackup._base.text import some_of
from kbackup._calls.public import public
from kbackup._display.progress import ProgressOption, reporting
from kbackup._files.browsing import fetch_files, list_claims, list_files
from kbackup._files.choosing import find_claim
from kbackup._files.dumps import fetch_dump, find_dump, list_dump
from kbackup._files.listing import clean_path
from kbackup._model.filters import Filters
from kbackup._restore.trusting import refuse_untrusted
from kbackup._results.files import ClaimFiles


@public
def files(
    backup: Backup,
    claim: str | None = None,
    path: str | None = None,
    *,
    to: str | os.PathLike[str] | None = None,
    recursive: bool = False,
    allow_unsigned: bool = False,
    allow_partial: bool = False,
    progress: ProgressOption = None,
    cancel: Event | None = None,
) -> ClaimFiles:
    """List a claim's saved files, or fetch them or a dump. It needs only the store, no cluster.

    A fetch makes one new file or folder in `to`, which only you can read. It is there whole or not
    at all, and if its name is taken the call raises ExistsError.

    Example:
        backup = kbackup.open(store, "monday")
        print(kbackup.files(backup, "shop/uploads", "invoices"))
        kbackup.files(backup, "shop/uploads", "invoices/1042.pdf", to="recovered")

    Args:
        claim: The claim, as "name" or "namespace/name", or a dump, as "dump/name". Without it, the
            result's `volumes` and `dumps` say what data the backup has.
        path: A file or folder, from the claim's root. It is no pattern. By default the root.
        to: The folder to fetch into. What is fetched keeps its name, and the root gets the claim's.
        recursive: List the folders below `path` too. A fetch always takes them.
    """
    opened, inside = opened_of(backup), clean_path(path)
    if claim is None and (path is not None or to is not None):
        raise UsageError("Name the claim or the dump that you want.")
    if to == "":
        raise UsageError("The folder to fetch into is empty. Write . for the current one.")
    folder = None if to is None else expand_path(to)
    objects, store = opened.at(), opened.reader.store
    refuse_untrusted(opened.reader, allow_unsigned, "use")
    if claim is None:
        result = list_claims(objects)
    elif dump := find_dump(objects, claim):
        if path is not None:
            raise UsageError("A dump is one file, so it takes no path.")
        result = list_dump(objects, dump.saved)
        if folder is not None:
            opened.refuse_if_doubtful(Filters(namespaces=(dump.saved.namespace,)))
            with reporting(progress) as callback:
                result = fetch_dump(objects, dump, folder, callback)
    else:
        volume = find_claim(objects, claim)
        with reporting(progress) as callback:
            if folder is None:
                result = list_files(store, objects, volume, inside, recursive, callback)
            else:
                opened.refuse_if_doubtful(Filters(namespaces=(volume.namespace,)))
                result = fetch_files(store, objects, volume, inside, folder, callback)
    if not (result.complete or allow_partial):
        gaps = (gap for gap in result.gaps if not gap.accepted)
        raise PartialError(f"The files are partial: {some_of(gaps, 3)}.", result)
    return result
