"""Transform files, in the format of Velero's resource modifiers."""

import json
import os
import re
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

import jsonpatch
import jsonpointer
from pydantic import Field, ValidationError, ValidationInfo, field_validator, model_validator

from kbackup._base.arguments import expand_path
from kbackup._base.errors import UsageError
from kbackup._base.limited_reading import TooLargeError, read_limited
from kbackup._base.schema import Options
from kbackup._kube.catalog import Catalog
from kbackup._kube.fields import same
from kbackup._kube.identity import CRD, Key
from kbackup._kube.manifests import Manifest, clone, dig
from kbackup._kube.patches import merged, strategically_merged
from kbackup._kube.selectors import Selector
from kbackup._kube.yaml.reading import AliasBudget, read_documents
from kbackup._rules.crashes import TransformError
from kbackup._rules.engine import BoundTransform
from kbackup._rules.lookups import Lookup
from kbackup._rules.transforms.globs import compile_glob
from kbackup._rules.transforms.string_fields import is_string_field

# Velero keeps such a file in a ConfigMap, which holds 1 MiB.
_MAX_FILE_BYTES = 16 << 20
_ALIAS_ALLOWANCE = 4 << 20


def _typed(value: Any) -> Any:
    """Guess the JSON type of a string, as Velero does. Inner quotes force a string."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(
            value.lower() if value.lower() in ("true", "false") else value, parse_constant=str
        )
    except ValueError:
        return value


def _as_string(value: Any) -> Any:
    """Read a value for a field that takes only strings, where Velero's guess would be refused."""
    if isinstance(value, bool | int):
        return json.dumps(value)
    guess = _typed(value)
    return guess if isinstance(guess, str) else value


def _embedded(text: str, where: str, budget: AliasBudget | None) -> Any:
    """Return the first document of YAML that a transform file holds as a string."""
    return next((document for _, document in read_documents(text.encode(), where, budget)), None)


class _Match(Options):
    path: str = Field(pattern="^/")
    value: Any = ""

    def holds(self, manifest: Manifest) -> bool:
        found = jsonpointer.resolve_pointer(manifest, self.path, None)
        return same(found, _as_string(self.value) if isinstance(found, str) else _typed(self.value))


class _Operation(_Match):
    operation: Literal["add", "remove", "replace", "move", "copy", "test"]
    source: str = Field("", alias="from")

    def _value_for(self, manifest: Manifest, definition: Manifest | None) -> Any:
        path = jsonpointer.JsonPointer(self.path).parts
        # "null" unsets a field, which means nothing for a label or an annotation.
        unsets = self.value == "null" and path[-2:-1] not in (["labels"], ["annotations"])
        if not unsets and is_string_field(manifest, path, definition):
            return _as_string(self.value)
        return _typed(self.value)

    def applied(self, manifest: Manifest, definition: Manifest | None) -> Manifest:
        operation = {"op": self.operation, "path": self.path, "from": self.source}
        try:
            patched: Manifest = jsonpatch.apply_patch(
                manifest, [{**operation, "value": self._value_for(manifest, definition)}]
            )
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
            # The library's own message quotes the object.
            raise TransformError(
                f"cannot {self.operation} {self.path}: the path does not fit"
            ) from None
        return patched


class _ModifierPatch(Options):
    data: Manifest = Field(alias="patchData")

    @field_validator("data", mode="before")
    @classmethod
    def _parse(cls, text: Any, info: ValidationInfo) -> Any:
        return _embedded(text, "patchData", info.context) if isinstance(text, str) else text


class _Conditions(Options):
    group_resource: str = Field(alias="groupResource", min_length=1)
    name: re.Pattern[str] | None = Field(None, alias="resourceNameRegex")
    namespaces: list[str] | None = None
    labels: Manifest | None = Field(None, alias="labelSelector")
    matches: list[_Match] | None = None

    @field_validator("labels")
    @classmethod
    def _check(cls, selector: Manifest | None) -> Manifest | None:
        Selector.from_manifest(selector or {})
        return selector

    @field_validator("name", mode="before")
    @classmethod
    def _as_in_go(cls, expression: Any) -> Any:
        if isinstance(expression, str) and re.search(r"\[:\^?[a-z]+:\]", expression):
            raise ValueError("write a class such as [[:digit:]] as a range, such as [0-9]")
        return expression.replace(r"\z", r"\Z") if isinstance(expression, str) else expression

    @model_validator(mode="after")
    def _check_globs(self) -> "_Conditions":
        _ = self._types, self._namespaces
        return self

    @cached_property
    def _types(self) -> re.Pattern[str]:
        return compile_glob(self.group_resource, ".")

    @cached_property
    def _namespaces(self) -> list[re.Pattern[str]]:
        return [compile_glob(each) for each in self.namespaces or ["*"]]

    def hold(self, manifest: Manifest, source: Key, type_id: str) -> bool:
        """Return whether the conditions hold for the object, by its saved name and namespace."""
        if not self._types.fullmatch(type_id) or (self.name and not self.name.search(source.name)):
            return False
        if source.namespace and not any(n.fullmatch(source.namespace) for n in self._namespaces):
            return False
        metadata = manifest["metadata"] | {"name": source.name}
        if source.namespace:
            metadata["namespace"] = source.namespace
        return Selector.from_manifest(self.labels or {}).matches(
            metadata.get("labels") or {}
        ) and all(match.holds(manifest | {"metadata": metadata}) for match in self.matches or ())


class _ModifierRule(Options):
    conditions: _Conditions
    patches: list[_Operation] | None = None
    merges: list[_ModifierPatch] | None = Field(None, alias="mergePatches")
    strategic: list[_ModifierPatch] | None = Field(None, alias="strategicPatches")

    @model_validator(mode="after")
    def _one_kind_of_patch(self) -> "_ModifierRule":
        if sum(map(bool, (self.patches, self.merges, self.strategic))) != 1:
            raise ValueError("give exactly one of patches, mergePatches and strategicPatches")
        return self

    def applied(self, manifest: Manifest, definition: Manifest | None) -> Manifest:
        result = manifest
        for operation in self.patches or ():
            if operation.operation != "test":
                result = operation.applied(result, definition)
            elif not operation.holds(result):
                return manifest
        for patch in self.merges or ():
            result = merged(result, clone(patch.data))
        for patch in self.strategic or ():
            try:
                result = strategically_merged(result, clone(patch.data))
            except ValueError as error:  # The error quotes only the patch, not the object.
                raise TransformError(str(error)) from None
        return result


class _File(Options):
    version: Literal["v1"]
    rules: list[_ModifierRule] = Field(alias="resourceModifierRules", min_length=1)


def bind_transform(transform: object, saved: Lookup) -> BoundTransform:
    """Make a user's function, or the path of a transform file, into a BoundTransform."""
    if callable(transform):
        function: Callable[[Manifest], Manifest | None] = transform
        return lambda manifest, _: function(manifest)
    return Modifiers(transform, saved)


class Modifiers:
    """The rules of one transform file, as a BoundTransform that knows which of them matched."""

    def __init__(self, path: object, saved: Lookup) -> None:
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"A transform is a function or a file, not {type(path).__name__}.")
        self._path, self._catalog = path, saved.catalog
        self._rules = dict(enumerate(_read(expand_path(path)), 1))
        self._matched: set[int] = set()
        self._definition_of = cache(lambda type_id: saved.get(Key.of(CRD, type_id)))
        for rule in self._rules.values():
            spelling = rule.conditions.group_resource
            if not re.search(r"[*?[{]", spelling) and not self._catalog.by_id(spelling):
                _refuse_misspelling(spelling, self._catalog, path)

    def __call__(self, manifest: Manifest, source: Key) -> Manifest:
        type = self._catalog.by_kind(source.group, source.kind)
        if type is None:
            return manifest
        # Every rule's conditions see the object as it was before the first.
        numbers = [
            n for n, r in self._rules.items() if r.conditions.hold(manifest, source, type.id)
        ]
        self._matched.update(numbers)
        for number in numbers:
            manifest = self._rules[number].applied(manifest, self._definition_of(type.id))
        return manifest

    def warnings(self) -> list[str]:
        return [
            f"Rule {number} of {self._path}, for {rule.conditions.group_resource}, matched no "
            "object. Its conditions see the saved names and namespaces, not the mapped ones."
            for number, rule in self._rules.items()
            if number not in self._matched
        ]


def _refuse_misspelling(spelling: str, catalog: Catalog, path: object) -> None:
    """Refuse a groupResource such as `deployments`, which would match nothing.

    A type that the backup lacks is accepted.
    """
    try:
        meant = catalog.resolve_one(spelling).id
    except UsageError:
        return
    raise UsageError(f"{path}: write the groupResource {spelling!r} as {meant!r}.")


def _is_config_map(document: Any) -> bool:
    return dig(document, "kind") == "ConfigMap" and dig(document, "apiVersion") in ("v1", None)


def _read(path: Path) -> list[_ModifierRule]:
    try:
        with path.open("rb") as file:
            content = read_limited(file, _MAX_FILE_BYTES)
    except TooLargeError as error:
        raise UsageError(f"The transform file {path} {error}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read the transform file {path}: {error.strerror}.") from None
    budget = AliasBudget(_ALIAS_ALLOWANCE)
    budget.add_input(content)
    documents = read_documents(content, str(path), budget)
    if not documents:
        raise UsageError(f"The transform file {path} is empty.")
    rules = []
    for line, document in documents:
        data = dig(document, "data")
        if _is_config_map(document) and isinstance(data, dict) and len(data) == 1:
            (text,) = data.values()
            document = _embedded(str(text), f"{path}, data", budget)
        try:
            rules += _File.model_validate(document, context=budget).rules
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the document"
            raise UsageError(f"{path}, document at line {line}: {where}: {first['msg']}.") from None
    return rules
