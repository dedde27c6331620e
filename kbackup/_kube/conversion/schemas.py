"""Making a schema of v1beta1 structural, as v1 requires, without changing what it accepts."""

from collections.abc import Iterator

from kbackup._kube.manifests import Manifest, each

_JUNCTORS = ("allOf", "anyOf", "oneOf", "not")
_PROSE = ("description", "title")
# These may not appear below a junctor.
_STRUCTURE = ("type", "additionalProperties", "default", "nullable", *_PROSE)
_INT_OR_STRING = [{"type": "integer"}, {"type": "string"}]
_OWN_NAMES = ("name", "generateName")
# With only these, a schema of metadata says no more than the server checks anyway.
_DESCRIPTIVE = {"type", "format", "properties", "items", "additionalProperties", "required"}
_DESCRIPTIVE |= {*_PROSE}


def make_structural(root: Manifest) -> None:
    """Rewrite the parts of a schema that have a structural equivalent, and leave the others.

    It is for a schema that preserves unknown fields, in which a field needs no type.
    """
    for name in ("apiVersion", "kind"):
        for field in each(root, "properties", name):
            field.setdefault("type", "string")
    for metadata in each(root, "properties", "metadata"):
        _reduce_metadata(metadata)
    for _, schema in _levels(root, ""):
        if schema.get("type") == "array" and not schema.get("items"):
            schema["items"] = {}
        _mark_int_or_string(schema)
        for branch in _branches(schema):
            _move_structure_out(branch, schema)


def prevent_pruning(root: Manifest) -> None:
    """Mark each level of a schema, so that a server keeps all that the schema accepts.

    Pruning starts again at each level that has a schema of its own.
    """
    fields = {name: field for name, field in _fields(root).items() if name != "metadata"}
    _keep_unknown_fields(root)
    for child in each([*fields.values(), root.get("additionalProperties")]):
        for _, schema in _levels(child, ""):
            _keep_unknown_fields(schema)
            _keep_null(schema)
        for _, schema in _levels(child, ""):
            for identity in _identities(schema):
                identity.pop("nullable", None)


def _identities(schema: Manifest) -> Iterator[Manifest]:
    """Yield the schemas of what tells a list's items apart. A server refuses `nullable` there."""
    if schema.get("x-kubernetes-list-type") in ("set", "map"):
        yield from each(schema, "items")
        for key in schema.get("x-kubernetes-list-map-keys") or ():
            yield from each(schema, "items", "properties", key)


def _keep_unknown_fields(schema: Manifest) -> None:
    # It allows what is allowed anyway, but a server empties every object below it.
    if schema.get("additionalProperties") is True:
        del schema["additionalProperties"]
    is_map = isinstance(schema.get("additionalProperties"), dict)
    if _is_untyped(schema) or (schema.get("type") == "object" and not is_map):
        schema["x-kubernetes-preserve-unknown-fields"] = True


def _keep_null(schema: Manifest) -> None:
    """Let a field with no type hold null, as it could. A server drops any other null."""
    if _is_untyped(schema):
        schema["nullable"] = True


def _is_untyped(schema: Manifest) -> bool:
    return not (schema.get("type") or schema.get("x-kubernetes-int-or-string"))


def why_not_structural(root: Manifest) -> str:
    """Return what is left that v1 refuses in a schema, or ""."""
    if root.get("additionalProperties") not in (None, True):
        return "has `additionalProperties` at its root"
    for metadata in each(root, "properties", "metadata"):
        if _fields(metadata).keys() - {*_OWN_NAMES} or metadata.get("required"):
            return "checks more of metadata than the name"
    for path, schema in _levels(root, ""):
        for branch in _branches(schema):
            if field := _structure_in(branch):
                return f"has `{field}` below allOf, anyOf, oneOf or not, at {path or 'its root'}"
    return ""


def _fields(schema: Manifest) -> Manifest:
    fields = schema.get("properties")
    return fields if isinstance(fields, dict) else {}


def _levels(schema: Manifest, path: str) -> Iterator[tuple[str, Manifest]]:
    """Yield a schema, and then those of its fields and items as they are by then."""
    yield path, schema
    for name, field in _fields(schema).items():
        if isinstance(field, dict):
            yield from _levels(field, f"{path}.{name}")
    for inner in each([schema.get("items"), schema.get("additionalProperties")]):
        yield from _levels(inner, f"{path}[*]")


def _branches(schema: Manifest) -> Iterator[Manifest]:
    """Yield the schemas below its junctors, but for the two that spell an integer or a string."""
    for junctor in _JUNCTORS:
        if not (junctor == "anyOf" and schema.get(junctor) == _INT_OR_STRING):
            yield from each(schema, junctor)


def _inner(schema: Manifest) -> Iterator[Manifest]:
    yield from each([*_fields(schema).values(), schema.get("items")])
    yield from _branches(schema)


def _structure_in(branch: Manifest) -> str:
    own = (name for name in _STRUCTURE if branch.get(name))
    return next(own, "") or next(filter(None, map(_structure_in, _inner(branch))), "")


def _mark_int_or_string(schema: Manifest) -> None:
    """Respell the ways to say "an integer or a string", but for the one that v1 takes."""
    backwards = _INT_OR_STRING[::-1]
    for junctor, types in (("anyOf", backwards), ("oneOf", backwards), ("oneOf", _INT_OR_STRING)):
        if schema.get(junctor) == types and "type" not in schema:
            del schema[junctor]
            _keep_null(schema)
            schema["x-kubernetes-int-or-string"] = True


def _move_structure_out(branch: Manifest, outer: Manifest) -> None:
    """Drop what a branch only repeats or describes, and name its fields outside it too."""
    if branch.get("additionalProperties") is True:
        del branch["additionalProperties"]
    for name in _STRUCTURE:
        if name in _PROSE or branch.get(name) == outer.get(name):
            branch.pop(name, None)
    for name, field in (branch.get("properties") or {}).items():
        if not isinstance(outer.get("additionalProperties"), dict):
            _move_structure_out(field, outer.setdefault("properties", {}).setdefault(name, {}))
    if isinstance(branch.get("items"), dict):
        _move_structure_out(branch["items"], outer.setdefault("items", {}))
    for nested in _branches(branch):
        _move_structure_out(nested, outer)


def _reduce_metadata(metadata: Manifest) -> None:
    """Drop the copy of ObjectMeta's own schema that early generators wrote."""
    metadata["type"] = "object"
    for name in _PROSE:
        metadata.pop(name, None)
    if metadata.get("required") == ["name"]:
        del metadata["required"]
    fields = metadata.get("properties") or {}
    for name, field in list(fields.items()):
        if name in _OWN_NAMES:
            field.setdefault("type", "string")
        elif not _adds_checks(name, field):
            del fields[name]
    if not fields:
        metadata.pop("properties", None)


def _adds_checks(name: str, field: Manifest) -> bool:
    if name in ("labels", "annotations") and (field.get("required") or field.get("properties")):
        return True
    keywords = (keyword for _, level in _levels(field, "") for keyword in level)
    return not all(each in _DESCRIPTIVE or each.startswith("x-") for each in keywords)
