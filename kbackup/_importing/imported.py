"""What an import has written, before it is committed."""

from dataclasses import dataclass
from datetime import datetime

from kbackup._archive.records import Contents, Details
from kbackup._model.results import Source


@dataclass(frozen=True)
class ImportedContents:
    """What an import has written, and what its record is to say."""

    contents: Contents
    details: Details
    source: Source
    series: str
    created: datetime | None
    problem: str = ""
    """Why the source calls itself incomplete, if it does."""
