"""The filters, which mean the same on a cluster and on a backup."""

from typing import Literal, TypedDict

from pydantic import (
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
)

from kbackup._base.errors import UsageError
from kbackup._base.schema import Names, OneOrMany, Options, Texts
from kbackup._kube.object_patterns import ObjectPattern
from kbackup._kube.selectors import Selector

ClusterResources = Literal["auto", "all", "none"]

# The lists that say what to take. In a stored filter, an empty one is one that is not set.
_SELECTING = ("namespaces", "kinds", "names", "or_selectors", "helm_releases")


class Filters(Options):
    """Which objects to take. An object must pass every filter that is set."""

    namespaces: Names = ()
    exclude_namespaces: Names = ()
    namespace_selector: str | None = None
    kinds: Names = ()
    exclude_kinds: Names = ()
    names: Names = ()
    exclude_names: Names = ()
    selector: str | None = None
    or_selectors: Texts = ()
    helm_releases: Names = ()
    cluster_resources: ClusterResources = "auto"

    @field_validator("selector", "namespace_selector")
    @classmethod
    def _check_selector(cls, text: str | None) -> str | None:
        if text is not None:
            Selector.parse(text)
        return text

    @field_validator("exclude_names")
    @classmethod
    def _check_references(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        for text in texts:
            ObjectPattern.parse(text)
        return texts

    @field_validator("or_selectors")
    @classmethod
    def _check_alternatives(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        # Velero joins its alternatives with " or ".
        alternatives = tuple(part.strip() for text in texts for part in text.split(" or "))
        for alternative in alternatives:
            Selector.parse(alternative)
        return alternatives

    @model_serializer(mode="wrap")
    def _dump_as_arguments(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]
        """Dump an unset list as None, so that `**filters.model_dump()` can be passed to a call."""
        # An annotated result would take the place of the fields in the JSON schema.
        fields = dump(self)
        if not info.mode_is_json():
            fields |= {name: None for name in _SELECTING if fields.get(name) == ()}
        return fields

    def _check_as_arguments(self) -> None:
        for kind, _, name in (each.partition("/") for each in self.names if "/" in each):
            raise UsageError(f"No name has a slash. Write --kind {kind} --name {name}.")
        for name in _SELECTING:
            if name in self.model_fields_set and not getattr(self, name):
                raise UsageError(
                    f"Invalid {name}: an empty list selects nothing. Skip the call when the list "
                    f"is empty, or pass {name}=None to select without this filter."
                )

    def __str__(self) -> str:
        given = self.model_dump(exclude_defaults=True)
        parts = [
            f"{name}={value if isinstance(value, str) else ','.join(value)}"
            for name, value in given.items()
        ]
        return " ".join(parts) or "everything"


class FilterArguments(TypedDict, total=False):
    """`Filters` as keyword arguments."""

    namespaces: OneOrMany | None
    exclude_namespaces: OneOrMany | None
    namespace_selector: str | None
    kinds: OneOrMany | None
    exclude_kinds: OneOrMany | None
    names: OneOrMany | None
    exclude_names: OneOrMany | None
    selector: str | None
    or_selectors: OneOrMany | None
    helm_releases: OneOrMany | None
    cluster_resources: ClusterResources | None
