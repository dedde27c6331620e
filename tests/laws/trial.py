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
from tests.laws.excuses import LIMITS, excuse_for, statements
from tests.laws.luck import Luck, is_write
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
        self.luck = Luck(kube, self.app.ns, seed)
        self.warned = []

    def run(self):
        self.app.build()
        backup = self._back_up()
        damage(self.app)
        self.damaged = self._state()
        _outlast(self.damaged)
        self.inside = self.selection.keys(self.saved, with_volumes=True)
        self.inside |= self.selection.keys(self.damaged)
        self.app.steps.append(f"-- {self.selection}, {self._arguments()}, {self.interruption}")
        self.app.steps.append(f"-- {self.luck.troubles}, blind to {self.luck.blind_to}")
        self.counts["seeds with Helm"] += bool(self.app.helm)
        with contextlib.closing(Proxy(self.kube, self.folder / "proxied")) as self.proxy:
            if self.interruption and not self.luck.troubles:
                self._interrupt_and_undo(backup)
            else:
                self._restore_and_undo(backup)
        self.counts += self.luck.counts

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
        if "rerun" in self.luck.troubles:
            self._interrupt(backup, self._kill)
        self.proxy.fault = self.luck.fault
        plan = kbackup.plan(backup, cluster=self.proxy.cluster, **self._arguments())
        for each in (each for each in plan.items if each.action == "delete"):
            self.luck.intrude(
                self.kube.path(states.with_group(each.kind), each.namespace, each.name)
            )
        report = plan.apply(allow_partial=True)
        # One that was left out, and has been made anew inside the selection, counts as added.
        left_out = self.saved.keys() - self.selection.keys(self.saved, with_volumes=True)
        wanted = {key: self.saved[key] for key in self.saved.keys() - (left_out & self.inside)}
        self._undo(self._check("restore", wanted, self.damaged, report))

    def _interrupt_and_undo(self, backup):
        self._interrupt(backup, self._kill if self.interruption == "kill" else self._refuse)
        interrupted = self._state()
        self._check_outside("the interrupted restore", interrupted)
        self._check_saved("the interrupted restore", self.damaged, interrupted)
        self._undo(interrupted)

    def _interrupt(self, backup, interrupt):
        planned = kbackup.plan(backup, cluster=self.kube.cluster, **self._arguments())
        nth = self.app.random.randint(1, max(1, sum(map(len, planned.waves))))
        was_reached = interrupt(backup, self.proxy, nth)
        self.app.steps.append(f"-- interrupted at write {nth}: {was_reached}")
        self.counts[f"seeds interrupted by {interrupt.__name__[1:]}"] += was_reached

    def _undo(self, before):
        if not kbackup.restores(self.store):
            self._check_nothing_written(before)
            return
        self.proxy.fault = self.luck.fault
        report = kbackup.undo(
            self.store,
            cluster=self.proxy.cluster,
            allow_partial=True,
            delete_claims=self.delete_claims,
        )
        self._check("undo", self.damaged, before, report)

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
        self.warned += [*report.warnings, *(text for i in report.items for text in i.warnings)]
        self.counts[f"{stage} complete"] += report.complete
        inside = self.inside | self.selection.keys(found)
        due = {each.key for each in states.differences(wanted, before, inside)}
        for difference in states.differences(wanted, found, inside):
            due.discard(difference.key)
            said = statements(report, difference.key, found)
            if self._is_unseen_orphan(difference):
                self.counts[f"{stage} excused: unlisted orphan"] += 1
            elif excuse := excuse_for(stage, difference, said):
                self.counts[f"{stage} excused: {excuse.name}"] += 1
                if report.complete and excuse not in LIMITS:
                    self.violations.append(f"the {stage} says complete, but {difference}")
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
        self._check_saved(stage, before, found)
        return found

    def _is_unseen_orphan(self, difference):
        """Whether it has only lost an owner, as a report said that its unlisted type might."""
        only_owners = all(each.startswith(".metadata.owner") for each in difference.fields)
        is_told = any("cannot be listed" in each and "owne" in each for each in self.warned)
        is_unseen = (difference.key.kind, difference.change) == (self.luck.blind_to, "changed")
        return is_unseen and only_owners and is_told

    def _check_saved(self, stage, before, found):
        """Whatever is gone is in a safety backup, or is made again by a controller."""
        safety = [each for each in kbackup.backups(self.store) if each.safety]
        saved = [manifest for each in safety for manifest in each.objects()]
        uids = {each["metadata"]["uid"] for each in found.values()}
        self.counts["objects gone"] += sum(
            e["metadata"]["uid"] not in uids for e in before.values()
        )
        for key in states.lost(before, found, saved):
            self.violations.append(f"after {stage}, {key} is gone, and is in no safety backup")
        for name, owner in self.luck.lost_intruders():
            self.violations.append(f"after {stage}, {name} has gone with {owner}")

    def _check_outside(self, stage, found):
        outside = (self.damaged.keys() | found.keys()) - self.inside - self.selection.keys(found)
        self.counts["bystanders checked"] += len(outside)
        for difference in states.disturbed(self.damaged, found, outside):
            if not self._is_unseen_orphan(difference):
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
        if not is_write(request):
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
