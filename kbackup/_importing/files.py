"""Going through the files of a folder or an archive."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kbackup._importing.packing import COMPRESSED_ENDINGS, Expansion, Packed

_ENDINGS = (".yaml", ".yml", ".json")


class SourceFile(NamedTuple):
    """A file among others. It can be read until the next one is asked for."""

    path: str
    """Its place, with slashes, from the archive's top or the folder's own name on."""
    where: str
    stream: Any
    """The decompressed content, or None if it is not to be read."""

    @property
    def name(self) -> str:
        """Its name in lower case, without the ending of a compression."""
        return _plain_name(self.path)


def files_in_folder(folder: Path, expansion: Expansion, above: str = "") -> Iterator[SourceFile]:
    above = above or folder.absolute().name
    for path in sorted(folder.iterdir()):
        place, is_hidden = f"{above}/{path.name}", _is_hidden(path.name)
        if path.is_dir() and (is_hidden or path.is_symlink()):
            yield SourceFile(f"{place}/", str(path), None)
        elif path.is_dir():
            yield from files_in_folder(path, expansion, place)
        elif is_hidden or not _plain_name(place).endswith(_ENDINGS):
            yield SourceFile(place, str(path), None)
        else:
            with path.open("rb") as file:
                yield SourceFile(place, str(path), Packed(file, str(path), expansion).content)


def files_in_archive(archive: Packed, where: str, expansion: Expansion) -> Iterator[SourceFile]:
    for member in archive.members():
        path = member.name.removeprefix("./")
        place, content = f"{path} in {where}", None
        is_hidden = any(map(_is_hidden, path.split("/")))
        if member.stream and _plain_name(path).endswith(_ENDINGS) and not is_hidden:
            content = Packed(member.stream, place, expansion, is_member=True).content
        yield SourceFile(path, place, content)


def _is_hidden(name: str) -> bool:
    return name.lower().startswith((".", "__macosx")) and name not in (".", "..")


def _plain_name(path: str) -> str:
    name = path.rpartition("/")[2].lower()
    return name.rpartition(".")[0] if name.endswith(COMPRESSED_ENDINGS) else name
