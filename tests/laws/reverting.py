"""The law of revert: the result is the same history without the incident, or names each conflict.

One namespace gets every change, and its twin only the good ones. `REVERT_SEEDS=0-99` chooses the
seeds.
"""

import itertools
import os
import random

from tests.support import make

NAMES, KEYS = "abcd", "xyz"


def fields_of(manifest):
    """Each field that a change can set, by its path in a conflict."""
    if manifest["kind"] == "ConfigMap":
        found = {f"data.{key}": value for key, value in manifest.get("data", {}).items()}
    else:
        (container,) = manifest["spec"]["template"]["spec"]["containers"]
        path = "spec.template.spec.containers[name=app]"
        found = {f"{path}.env[name={e['name']}]": e["value"] for e in container.get("env", [])}
        found[f"{path}.image"] = container["image"]
    labels = manifest["metadata"].get("labels", {})
    return found | {f"metadata.labels.{key}": value for key, value in labels.items()}


def edited(manifest, where, key, value):
    """Sets a field, or removes it for None."""
    if where == "labels" or manifest["kind"] == "ConfigMap":
        holder = manifest["metadata"] if where == "labels" else manifest
        name = "labels" if where == "labels" else "data"
        holder[name] = {k: v for k, v in (holder.get(name, {}) | {key: value}).items() if v}
        return manifest
    (container,) = manifest["spec"]["template"]["spec"]["containers"]
    if where == "image":
        container["image"] = value or container["image"]
    else:
        variables = {each["name"]: each["value"] for each in container.get("env", [])} | {
            key: value
        }
        container["env"] = [{"name": k, "value": v} for k, v in variables.items() if v]
    return manifest


class Histories:
    def __init__(self, seed, good, bad, namespace, twin):
        self._random, self._good, self._bad = random.Random(seed), good, bad
        self._namespace, self._twin = namespace, twin
        self._values = (f"v{number}" for number in itertools.count())
        self._touched = set()
        for kind, name in itertools.product(("ConfigMap", "Deployment"), NAMES[:3]):
            manifest = self._new(kind, name)
            for place in (namespace, twin):
                good.create(place, manifest)

    @staticmethod
    def seeds():
        first, _, last = os.environ.get("REVERT_SEEDS", "0-2").partition("-")
        return range(int(first), int(last or first) + 1)

    def _new(self, kind, name):
        if kind == "ConfigMap":
            return make.config_map(name, {key: next(self._values) for key in KEYS[:2]})
        return make.deployment(name, env=[{"name": "x", "value": next(self._values)}])

    def change(self, count, bad_share):
        for _ in range(count):
            choose, is_bad = self._random.choice, self._random.random() < bad_share
            kind, name = choose(["ConfigMap", "Deployment"]), choose(NAMES)
            kube = self._bad if is_bad else self._good
            places = [self._namespace] if is_bad else [self._namespace, self._twin]
            live = kube.get(kind, self._namespace, name)
            if is_bad:
                self._touched.add((kind, name))
            if live is None or self._random.random() < 0.12:
                self._create_or_delete(kube, places, kind, name, exists=bool(live))
                continue
            value = next(self._values) if self._random.random() < 0.7 else None
            edit = choose(["labels", "image", "env", "env"]), choose(KEYS), value
            # A write that changes nothing leaves no trace, and so is no part of the history.
            if fields_of(live) != fields_of(edited(live, *edit)):
                for place in places:
                    self._edit(kube, place, kind, name, edit)

    def _create_or_delete(self, kube, places, kind, name, exists):
        manifest = self._new(kind, name)
        for place in places:
            if kube.get(kind, place, name):
                kube.delete(kind, place, name)
            if not exists:
                kube.create(place, manifest)

    def _edit(self, kube, place, kind, name, edit):
        if manifest := kube.get(kind, place, name):
            del manifest["metadata"]["resourceVersion"]
            kube.request("PUT", kube.path(kind, place, name), edited(manifest, *edit))

    def check(self, conflicts):
        assert {(each.kind, each.name) for each in conflicts} <= self._touched
        for kind, name in itertools.product(("ConfigMap", "Deployment"), NAMES):
            real, twin = (
                self._good.get(kind, place, name) for place in (self._namespace, self._twin)
            )
            named = [each.path for each in conflicts if (each.kind, each.name) == (kind, name)]
            if real and not twin:  # The incident added it, and a good change was made to it.
                assert named, (kind, name)
                continue
            real, twin = (fields_of(each) if each else None for each in (real, twin))
            assert (real is None) == (twin is None), (kind, name)
            differing = {path for path, _ in (real or {}).items() ^ (twin or {}).items()}
            assert all(any(n.startswith(path) for n in named) for path in differing), (
                kind,
                name,
                real,
                twin,
            )
