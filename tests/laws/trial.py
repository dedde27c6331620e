"""One seed: build, back up, damage, restore and undo, with the laws checked after each write."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from datetime import datetime

import kbackup
from tests.laws import states
from tests.laws.application import Application
from tests.laws.damage import damage
from tests.laws.excuses import excuse_for, statements
from tests.support.killing import start
from tests.support.kube import eventually
from tests.support.proxy import Proxy


class Trial:
    def __init__(self, kube, seed, place, folder):
        folder.mkdir()
        self.kube, self.folder, self.store = kube, folder, str(folder / "store")
        self.app = Application(kube, seed, place, folder)
        self.selection = self.app.selection
        self.counts = Counter()
        self.violations = []
        self.rebind = self.app.chance(0.5)
        self.interruption = self.app.random.choices((None, "kill", "refuse"), (7, 2, 1))[0]
        # The backup holds more than is restored, or the restore must remember the backup's filters.
        self.filters_on_restore = self.app.chance(0.4)
        self.delete_claims = self.app.chance(0.5)

    def run(self):
        self.app.build()
        backup = self._back_up()
        damage(self.app)
        self.damaged = self._state()
        _outlast(self.damaged)
        self.inside = self.selection.keys(self.saved, with_volumes=True)
        self.inside |= self.selection.keys(self.damaged)
        self.app.steps.append(f"-- {self.selection}, {self._arguments()}, {self.interruption}")
        self.counts["seeds with Helm"] += bool(self.app.helm)
        if self.interruption:
            self._interrupt_and_undo(backup)
        else:
            self._restore_and_undo(backup)

    def _state(self):
        return states.settled(self.kube, self.app.ns) | states.surroundings(self.kube, self.app.ns)

    def _back_up(self):
        filters = {} if self.filters_on_restore else self.selection.filters
        self.saved = self._state()
        _outlast(self.saved)
        return kbackup.backup(
            self.store, "saved", cluster=self.kube.cluster, namespaces=self.app.ns, **filters
        )

    def _arguments(self):
        filters = self.selection.filters if self.filters_on_restore else {}
        return {"existing": "replace", "prune": True, "rebind_volumes": self.rebind, **filters}

    def _restore_and_undo(self, backup):
        report = kbackup.restore(
            backup, cluster=self.kube.cluster, allow_partial=True, **self._arguments()
        )
        # One that was left out, and has been made anew inside the selection, counts as added.
        left_out = self.saved.keys() - self.selection.keys(self.saved, with_volumes=True)
        wanted = {key: self.saved[key] for key in self.saved.keys() - (left_out & self.inside)}
        restored = self._check("restore", wanted, self.damaged, report)
        if kbackup.restores(self.store):
            undone = report.undo(allow_partial=True, delete_claims=self.delete_claims)
            self._check("undo", self.damaged, restored, undone)
        else:
            self._check_nothing_written(restored)

    def _interrupt_and_undo(self, backup):
        planned = kbackup.plan(backup, cluster=self.kube.cluster, **self._arguments())
        nth = self.app.random.randint(1, max(1, sum(map(len, planned.waves))))
        with contextlib.closing(Proxy(self.kube, self.folder / "proxied")) as proxy:
            interrupt = self._kill if self.interruption == "kill" else self._refuse
            was_reached = interrupt(backup, proxy, nth)
        self.app.steps.append(f"-- interrupted at write {nth}: {was_reached}")
        self.counts[f"seeds interrupted by {self.interruption}"] += was_reached
        interrupted = self._state()
        self._check_outside("the interrupted restore", interrupted)
        if records := kbackup.restores(self.store):
            report = kbackup.undo(
                self.store,
                records[0].name,
                cluster=self.kube.cluster,
                allow_partial=True,
                delete_claims=self.delete_claims,
            )
            self._check("undo", self.damaged, interrupted, report)
        else:
            self._check_nothing_written(interrupted)

    def _kill(self, backup, proxy, nth):
        """The nth write is carried out, and the process never learns of it."""
        flags = ["--existing", "replace", "--prune", "--yes", "--kubeconfig", proxy.kubeconfig]
        flags += self.selection.flags if self.filters_on_restore else []
        flags += ["--rebind-volumes"] if self.rebind else []

        def kill(request):
            request.forward()
            process.kill()
            return request.reset()

        _stop_writes(proxy, nth, kill, lambda request: request.reset())
        process = start("restore", backup.name, "--store", self.store, *flags)
        _, errors = process.communicate(timeout=120)
        assert process.returncode in (0, 3, -9), errors
        return process.returncode == -9

    def _refuse(self, backup, proxy, nth):
        """The caller loses the right to write, from the nth write on."""

        def refuse(request):
            return request.refuse(403, reason="Forbidden")

        reached = _stop_writes(proxy, nth, refuse, refuse)
        kbackup.restore(
            backup, cluster=proxy.cluster, allow_partial=True, timeout="2s", **self._arguments()
        )
        return reached.is_set()

    def _check(self, stage, wanted, before, report):
        """The selection is as wanted, but for what the report excuses."""
        found = self._state()
        inside = self.inside | self.selection.keys(found)
        due = {each.key for each in states.differences(wanted, before, inside)}
        for difference in states.differences(wanted, found, inside):
            due.discard(difference.key)
            said = statements(report, difference.key, found)
            if excuse := excuse_for(stage, difference, said):
                self.counts[f"{stage} excused: {excuse}"] += 1
            else:
                self.violations.append(f"after {stage}, {difference}; the report says {said}")
        self.counts[f"{stage} checked"] += 1
        self.counts[f"{stage} mended"] += len(due)
        self.app.steps += [
            f"{stage}: {item.action} {item.kind}/{item.name}: {item.reason} {item.warnings}"
            for item in report.items
            if item.action != "unchanged"
        ]
        self._check_outside(stage, found)
        return found

    def _check_outside(self, stage, found):
        outside = (self.damaged.keys() | found.keys()) - self.inside - self.selection.keys(found)
        self.counts["bystanders checked"] += len(outside)
        for difference in states.disturbed(self.damaged, found, outside):
            self.violations.append(f"after {stage}, outside the selection, {difference}")

    def _check_nothing_written(self, found):
        for difference in states.disturbed(self.damaged, found, self.inside):
            self.violations.append(f"the restore left no record, but {difference}")


def _outlast(state):
    """Wait until whatever comes next is newer than these, in creationTimestamp's whole seconds."""
    newest = max(
        each["metadata"]["creationTimestamp"] for key, each in state.items() if key.namespace
    )
    eventually(lambda: time.time() > datetime.fromisoformat(newest).timestamp() + 1)


def _stop_writes(proxy, nth, at_nth, afterwards):
    """Pass writes on one at a time, so that none is under way when the nth comes."""
    counter, lock, reached = itertools.count(1), threading.Lock(), threading.Event()

    def fault(request):
        if request.method == "GET" or "dryRun" in request.query or "reviews" in request.path:
            return False
        with lock:
            if reached.is_set():
                return afterwards(request)
            if next(counter) < nth:
                return request.relay()
            reached.set()
            return at_nth(request)

    proxy.fault = fault
    return reached
