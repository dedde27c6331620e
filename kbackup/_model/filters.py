"""The filters, which mean the same on a cluster and on a backup."""

from typing import Literal, TypedDict

from pydantic import field_validator

from kbackup._base.schema import Names, OneOrMany, Options, Texts
from kbackup._kube.selectors import Selector

ClusterResources = Literal["auto", "all", "none"]


class Filters(Options):
    """Which objects to take. An object must pass every filter that is set."""

    namespaces: Names = ()
    exclude_namespaces: Names = ()
    namespace_selector: str | None = None
    kinds: Names = ()
    exclude_kinds: Names = ()
    names: Names = ()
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

    @field_validator("or_selectors")
    @classmethod
    def _check_alternatives(cls, texts: tuple[str, ...]) -> tuple[str, ...]:
        # Velero joins its alternatives with " or ".
        alternatives = tuple(part.strip() for text in texts for part in text.split(" or "))
        for alternative in alternatives:
            Selector.parse(alternative)
        return alternatives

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
    selector: str | None
    or_selectors: OneOrMany | None
    helm_releases: OneOrMany | None
    cluster_resources: ClusterResources | None
