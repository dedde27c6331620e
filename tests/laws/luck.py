"""The bad luck that a seed's restore and undo meet, through a proxy before the real server."""

import itertools
import random
import threading
from collections import Counter

from tests.laws.states import INTRUDER, with_group
from tests.support import make
from tests.support.kube import Refused

TROUBLES = ("errors", "rerun", "intruder", "blind")
_BLIND_TO = ("Secret", "ConfigMap", "Widget", "Role", "PersistentVolumeClaim")


def is_write(request):
    return request.method != "GET" and "dryRun" not in request.query


class Luck:
    """Of every six seeds, one has no trouble, four have one each, and one has all."""

    def __init__(self, kube, namespace, seed):
        self._kube, self._namespace = kube, namespace
        self._random, self._lock = random.Random(f"luck {seed}"), threading.Lock()
        self.troubles = [(), *((each,) for each in TROUBLES), TROUBLES][seed % 6]
        self.blind_to = self._random.choice(_BLIND_TO) if "blind" in self.troubles else None
        self._plural = self.blind_to and kube.path(with_group(self.blind_to)).rpartition("/")[2]
        self.intruders, self.counts = [], Counter()
        self._numbers = itertools.count()

    def fault(self, request):
        """A proxy's fault."""
        if self._plural and request.method == "GET" and request.path.endswith(f"/{self._plural}"):
            self.counts["lists refused"] += 1
            return request.refuse(403, reason="Forbidden")
        if not is_write(request):
            return False
        if request.method == "DELETE":
            self.intrude(request.path)
        if "errors" in self.troubles and self._random.random() < 0.2:
            self.counts["writes that committed and answered 500"] += request.forward().status < 300
            return request.refuse(500, "etcdserver: request timed out")
        return False

    def intrude(self, path):
        """As a second client, give the object at this path a dependent, half of the time."""
        if "intruder" not in self.troubles or self._random.random() < 0.5:
            return
        with self._lock:
            try:
                owner = self._kube.request("GET", path)
            except Refused:
                return
            maker = self._random.choice((make.config_map, make.secret, make.claim))
            dependent = maker(f"{INTRUDER}{next(self._numbers)}")
            reference = make.reference(owner, self._random.random() < 0.5)
            dependent["metadata"]["ownerReferences"] = [reference]
            if "deletionTimestamp" in owner["metadata"] or owner["kind"] == "Pod":
                return  # A controller may delete a Pod at any time.
            created = self._kube.create(self._namespace, dependent)
            # The garbage collector can orphan only the dependents that it has heard of.
            self._kube.collect_garbage(self._namespace)
            self.intruders.append(created)
            self.counts["dependents added meanwhile"] += 1

    def lost_intruders(self):
        self._kube.collect_garbage(self._namespace)
        for each in self.intruders:
            live = self._kube.get(each["kind"], self._namespace, each["metadata"]["name"])
            if live is None or "deletionTimestamp" in live["metadata"]:
                yield each["metadata"]["name"], each["metadata"]["ownerReferences"][0]["name"]
