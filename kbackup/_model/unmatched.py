"""Finding the names, kinds and Helm releases that filters spell out, and that select nothing."""

from collections.abc import Iterable
from itertools import chain

from kbackup._base.errors import suggestion
from kbackup._kube.catalog import is_glob
from kbackup._kube.identity import Entry
from kbackup._model.objects import ObjectSet
from kbackup._model.selection import Selection

# Each suggestion compares a word with every name in the backup.
_MOST_SUGGESTIONS = 5


class Unmatched:
    """The words of a selection's filters that no object has matched so far.

    A glob or a category is no such word, since it asks only for what there is.
    """

    def __init__(self, selection: Selection, with_kinds: bool = True) -> None:
        filters, self._selection = selection.filters, selection
        kinds = selection.kind_spellings if with_kinds else {}
        self._words = {("--kind", id): spelling for id, spelling in kinds.items()}
        for flag, words in (("--name", filters.names), ("--helm-release", filters.helm_releases)):
            self._words |= {(flag, word): word for word in words if not is_glob(word)}

    def __bool__(self) -> bool:
        return bool(self._words)

    def note(self, entry: Entry, _body: bytes = b"") -> None:
        """Strike out the words that a selected object matches. Any thread may call it."""
        by_release = self._selection.filters.helm_releases
        release = self._selection.release_of(entry) if by_release else ""
        for pair in self._values_of(entry, release):
            self._words.pop(pair, None)

    def warnings(self, saved: Iterable[Entry] = ()) -> list[str]:
        """Return a warning for each word, with the nearest one among the `saved` objects."""
        entries = saved if self._words else ()
        known = {pair for entry in entries for pair in self._values_of(entry, entry.release)}
        warnings: list[str] = []
        for (flag, value), word in self._words.items():
            if (flag, value) in known:
                what = "only objects that the other filters leave out."
            else:
                what = "no object in the backup."
                if flag != "--kind" and len(warnings) < _MOST_SUGGESTIONS:
                    what += suggestion(word, (other for of, other in known if of == flag))
            warnings.append(f"{flag} {word} matches {what}")
        return warnings

    def _values_of(self, entry: Entry, release: str) -> tuple[tuple[str, str], ...]:
        return (
            ("--kind", entry.type.id),
            ("--kind", self._selection.catalog.original(entry.type).id),
            ("--name", entry.name),
            ("--helm-release", release.partition("/")[2]),
        )


def unmatched_warnings(
    objects: ObjectSet, selection: Selection, along: Iterable[Entry] = ()
) -> list[str]:
    """Warn of each word of the filters that neither a selected object nor one of `along` has."""
    unmatched = Unmatched(selection)
    for entry in chain(objects.select(selection), along) if unmatched else ():
        unmatched.note(entry)
        if not unmatched:
            break
    return unmatched.warnings(objects.all_entries())
