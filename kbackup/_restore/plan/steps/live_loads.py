"""Planning the loads into workloads that exist, whose databases may hold live data."""

from collections.abc import Mapping

from kbackup._base.text import some_of
from kbackup._kube.identity import Key
from kbackup._kube.manifests import key_of
from kbackup._model.dumps import UNLOADED, Unloaded
from kbackup._model.marks import mark_of
from kbackup._restore.plan.steps.dump_clients import running_clients
from kbackup._restore.plan.steps.dump_loads import BY_HAND, Dumps, Loads, load_for
from kbackup._restore.plan.steps.dump_updates import LiveWorkload
from kbackup._restore.plan.steps.dump_verdicts import DumpVerdict
from kbackup._restore.plan.steps.protocol import Decisions, PlanInputs
from kbackup._restore.plan.steps.volumes import why_not_again
from kbackup._restore.types import Decision
from kbackup._restore.volume_types import DumpLoad, VolumePlan
from kbackup._rules.volume_data import volumes_to_restore
from kbackup._volumes.dumps.pods import Storage, is_running
from kbackup._volumes.users import claims_of

_STOP_CLIENTS = "Stop those clients first, or pass --overwrite-volumes"
_DUMPED_FIRST = "what it holds by now is dumped first"


class LiveLoads:
    """Decides which databases of a live workload get their dumps.

    With `spares_busy`, a database that has running clients is not overwritten.
    """

    def __init__(
        self,
        loads: Loads,
        decided: Decisions,
        inputs: PlanInputs,
        volumes: VolumePlan,
        spares_busy: bool,
    ) -> None:
        self._loads, self._spares_busy = loads, spares_busy
        self._decided, self._inputs, self._volumes = decided, inputs, volumes
        self._objects, self._options = inputs.request.objects, inputs.options
        self._live = inputs.engine.inputs.live

    def decide(self, decision: Decision, live: LiveWorkload, dumps: Dumps) -> Decision:
        mark = mark_of(live.before, UNLOADED)
        unloaded = Unloaded.parse(mark) if mark else Unloaded(self._loads.source, ())
        if self._options.overwrite_volumes:
            return self._overwrite_the_rest(decision, live, dumps, unloaded)
        if unloaded.backup != self._loads.source:
            reason = (
                f"{unloaded.run} has not finished loading its dump. Run that "
                "again, or pass --overwrite-volumes for this backup's dump, or --no-dumps for none"
            )
            return decision.failed(reason, "volume")
        return self._fill_in(decision, live, dumps, unloaded)

    def _overwrite_the_rest(
        self, decision: Decision, live: LiveWorkload, dumps: Dumps, unloaded: Unloaded
    ) -> Decision:
        """Overwrite a workload's databases, except those that an unfinished run is done with."""
        run = self._inputs.request.overwritten.get(decision.key)
        if unloaded.backup != self._loads.source or not (unloaded.remaining or run):
            return self._overwrite(decision, live, dumps, unloaded)
        remade = self._with_lost_claims(live, decision.candidate.entry.key, dumps)
        due = {*unloaded.remaining, *live.emptied(), *remade}
        if done := [name for name in dumps if name not in due]:
            warning = f"this finishes an earlier run, so it leaves {some_of(done, 3)} alone"
            decision = decision.warned(why_not_again(run) if run and not due else warning)
        rest = {name: dump for name, dump in dumps.items() if name in due}
        return self._overwrite(decision, live, rest, unloaded)

    def _fill_in(
        self, decision: Decision, live: LiveWorkload, dumps: Dumps, unloaded: Unloaded
    ) -> Decision:
        """Load into the databases of a live workload that are half loaded, or start empty."""
        source = decision.candidate.entry.key
        if emptied := [name for name in live.emptied() if name not in unloaded.names]:
            return decision.failed(_why_not_emptied(emptied, dumps), "volume")
        remade = self._with_lost_claims(live, source, dumps)
        names = [*unloaded.names, *(name for name, each in remade.items() if each.loads)]
        withheld = dict.fromkeys(unloaded.withheld, "an earlier restore could not load it safely")
        withheld |= dict.fromkeys(unloaded.untouched, "its database holds live data")
        withheld |= {name: each.objection for name, each in remade.items() if each.objection}
        if not (names or withheld):
            warning = "it exists, so its DUMP is not loaded; see --overwrite-volumes"
            return decision.warned(warning) if dumps else decision
        wanted = {name: dump for name, dump in dumps.items() if name in names}
        if wanted and (risk := self._risk_from_clients(live)):
            if unloaded.was_in_use:
                return decision.failed(f"{risk}. {_STOP_CLIENTS}", "volume")
            decision = decision.warned(risk)
        load = load_for(live.after, self._into(live, wanted, unloaded, remade), withheld)
        return self._loads.add(decision, load, _DUMPED_FIRST * bool(wanted))

    def _overwrite(
        self, decision: Decision, live: LiveWorkload, dumps: Dumps, unloaded: Unloaded
    ) -> Decision:
        source = decision.candidate.entry.key
        if source in self._loads.lacking:
            return decision.failed("its dump is a gap in this backup", "volume")
        if unsaved := [name for name in live.emptied() if name not in dumps]:
            return decision.failed(_why_not_emptied(unsaved, dumps), "volume")
        if not dumps:
            return decision
        if settled := self._by_files(decision, dumps):
            return settled
        if why := self._loads.why_no_command(
            next(iter(live.pods.values()), live.before), source, dumps
        ):
            return decision.failed(f"its dump is NOT loaded, because {why}. {BY_HAND}", "volume")
        if claims := live.claims_returned_to():
            why = f"it goes back to the claim {claims[0]}, whose data could not be saved first"
            load = load_for(live.before, DumpLoad({}, is_new=False), dict.fromkeys(dumps, why))
            return self._loads.add(decision, load)
        if claims := live.claims_awaited():
            reason = (
                f"its rollout is held, so its Pod does not mount the claim {claims[0]} yet. "
                "Restore it with --no-dumps, let the Pod be replaced, and run this restore again"
            )
            return decision.failed(reason, "volume")
        load = self._into(live, dumps, unloaded, self._with_lost_claims(live, source, dumps))
        to_save = (name for name in dumps if name not in load.may_go_unsaved)
        if idle := [n for n in to_save if not (n in live.pods and is_running(live.pods[n]))]:
            reason = (
                f"{some_of(idle, 3)} is not running, so its present data cannot be saved first. "
                "Start it and run the command again, or pass --allow-unsaved to lose that data"
            )
            return decision.failed(reason, "volume")
        return self._warned_of_overwrite(decision, live, load)

    def _warned_of_overwrite(
        self, decision: Decision, live: LiveWorkload, load: DumpLoad
    ) -> Decision:
        warnings = ["its present data is dumped into the safety backup, and then REPLACED"]
        if self._options.allow_unsaved:
            warnings = ["its present data is REPLACED, even if it cannot be dumped first"]
        if not load.overwrites:
            warnings, load = [], load_for(live.after, load, {})
        if risk := self._risk_from_clients(live):
            if self._spares_busy:
                return decision.failed(f"{risk}. {_STOP_CLIENTS}", "volume")
            warnings.append(risk)
        warnings += (
            f"its Pod {key_of(pod).name} runs an older template, and has its data in an emptyDir. "
            "That data is lost once the held rollout replaces the Pod"
            for pod in live.held_back()
            if Storage.of(pod["spec"]).ends_with_pod
        )
        renames = self._inputs.engine.inputs.renames
        for name, dump in load.dumps.items():
            own = live.claims_of(name)
            given = [renames.target(claim).name for claim in dump.saved.claim_keys]
            if own and given and set(own).isdisjoint(given):
                warnings.append(
                    f"its dump was made on the claim {given[0]}, but goes into the claim {own[0]}"
                )
        note = "" if load.overwrites else _DUMPED_FIRST
        return self._loads.add(decision.warned(*warnings), load, note)

    def _by_files(self, decision: Decision, dumps: Dumps) -> Decision | None:
        """Decide on a workload whose claims have saved files too, since those go first."""
        saved = volumes_to_restore(self._objects, self._options)
        claims = [key for each in dumps.values() for key in each.saved.claim_keys if key in saved]
        planned = [self._decided[key] for key in claims if key in self._decided]
        filled = {*self._volumes.fillings, *self._inputs.request.overwritten}
        if any(each.key in filled for each in planned):
            return decision.warned("its files are used, and not its dump")
        if planned:
            reason = (
                "its files were saved too, and cannot be replaced now. Stop it to use the files, "
                "or pass --dumps to use the dump"
            )
            return decision.failed(reason, "volume")
        return None

    def _into(
        self,
        live: LiveWorkload,
        dumps: Dumps,
        unloaded: Unloaded,
        remade: Mapping[str, DumpVerdict],
    ) -> DumpLoad:
        """Plan a load into a workload that exists."""
        blank = [n for n in dumps if (n in remade and remade[n].loads) or live.holds_nothing(n)]
        unfinished = tuple(name for name in dumps if name in blank or name in unloaded.names)
        was_in_use = unloaded.was_in_use or len(unfinished) < len(dumps)
        # A dump command may fail on a database that a restore has made, and has only begun to load.
        is_unused = not (was_in_use or self._clients_of(live))
        return DumpLoad(
            dumps,
            found=unloaded,
            is_new=False,
            unfinished=unfinished,
            may_go_unsaved=[*dumps] if self._options.allow_unsaved or is_unused else blank,
            was_in_use=was_in_use,
            emptied=live.emptied(),
            resumes=live.is_paused_too_early,
        )

    def _with_lost_claims(
        self, live: LiveWorkload, source: Key, dumps: Dumps
    ) -> dict[str, DumpVerdict]:
        """Judge the Pods of a live workload that get an empty claim, as if they were new."""
        verdicts = {
            n: v for n, v in self._loads.verdicts(live.before, source, dumps).items() if v.remade
        }
        for name, pod in live.pods.items():
            # In a rollout, a Pod may still run on another claim.
            if name in verdicts and set(verdicts[name].remade).isdisjoint(claims_of(pod["spec"])):
                del verdicts[name]
        return verdicts

    def _clients_of(self, live: LiveWorkload) -> list[str]:
        running = list(filter(is_running, live.pods.values()))
        return running_clients(running, self._live) if running else []

    def _risk_from_clients(self, live: LiveWorkload) -> str:
        if not (clients := self._clients_of(live)):
            return ""
        return (
            f"{some_of(clients, 3)} may write to it, and what is written between the safety "
            "dump and the load is lost"
        )


def _why_not_emptied(names: list[str], dumps: Dumps) -> str:
    has_dumps = dumps.keys() >= set(names)
    saved = "--overwrite-volumes to save that data and load the dump, or " if has_dumps else ""
    return (
        f"the update would end the Pod of {some_of(names, 3)}, whose data is in an emptyDir. "
        f"Pass {saved}--no-dumps to give that data up"
    )
