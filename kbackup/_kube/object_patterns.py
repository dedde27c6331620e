"""How a user names objects: `db`, `secret/db` or `shop/secret/db`."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import NamedTuple

from kbackup._base.errors import UsageError
from kbackup._kube.catalog import Catalog
from kbackup._kube.identity import NAMESPACE, Key


class ObjectPattern(NamedTuple):
    """A name, and maybe a kind and a namespace. Each may be a glob."""

    namespace: str
    kind: str
    name: str

    @classmethod
    def parse(cls, text: str) -> "ObjectPattern":
        parts = text.split("/")
        if len(parts) > 3 or "" in parts:
            raise UsageError(
                f"Expected NAME, KIND/NAME or NAMESPACE/KIND/NAME, such as secret/db, not {text!r}."
            )
        return cls(*["", "", *parts][-3:])

    def matcher(self, catalog: Catalog) -> Callable[[Key], bool]:
        """Return a test of keys. An unknown kind raises UsageError.

        A name alone never stands for a Namespace, which often shares its application's name.
        """
        kinds = {type.qualified_kind for type in catalog.resolve(self.kind)} if self.kind else None

        def matches(key: Key) -> bool:
            kind = key.qualified_kind
            return (
                (kind != NAMESPACE if kinds is None else kind in kinds)
                and (key.name == self.name or fnmatchcase(key.name, self.name))
                and fnmatchcase(key.namespace, self.namespace or "*")
            )

        return matches
