"""Plans the cells of a run, and settles those that will not run: unsupported, absent or out of reach."""

import shlex
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from mlconform.errors import InputError, suggest
from mlconform.hardware.targets import DRIVER_FIX, Target, choose_targets
from mlconform.implementations.job import Cell
from mlconform.implementations.protocol import Implementation
from mlconform.lab.labfile import Lab
from mlconform.options import conditions
from mlconform.records import (
    PROBE_SCENARIO,
    SCENARIOS,
    CellRecord,
    Check,
    Device,
    Prediction,
    Stage,
    StageRecord,
)
from mlconform.redaction import never_mask, redact
from mlconform.runner.conclusion import UNFINISHED
from mlconform.runner.request import Request, timestamp
from mlconform.runner.stages import DEFINITIONS, compliance, stages_of, with_needs

# A rerun names its one cell in its own way, and one cell is not worth comparing with a night.
_CHOOSING_FLAGS = ("--impl=", "--gpu=", "--each-gpu", "--variant=", "--baseline=", "--max-slowdown=")


@dataclass(frozen=True)
class PlannedCell:
    id: str
    impl: Implementation[Any]
    cell: Cell
    target: Target
    stages: Sequence[Stage]
    prediction: Prediction | None
    card: int | None = None
    settled: StageRecord | None = None  # The outcome of all its stages, if it is known without running.

    @property
    def markers(self) -> tuple[str, str]:
        return self.cell.model, self.cell.scenario.lower()

    @property
    def sitting(self) -> Hashable:
        """Cells in which this is equal, and not `None`, run in turn on one start of their engine."""
        if self.settled or not self.impl.stays_on_cards:
            return None
        model = "" if self.cell.scenario == PROBE_SCENARIO else self.cell.model
        return id(self.impl), replace(self.cell, model=model, scenario=""), self.target.devices

    def with_prerequisites(self, selected: Sequence[Stage]) -> list[Stage]:
        """The stages that must run for the selected ones to mean anything, in order."""
        return with_needs(selected, self.stages)

    def lacks(self, stage: Stage) -> str:
        """Why a test of this stage does not run for this cell."""
        flag = {"accuracy": "--full-accuracy", "compliance": "--compliance"}.get(stage)
        return f"{self.id} has no {stage} stage" + (f"; see {flag}" if flag else "")

    def record(self, selected: Sequence[Stage], request: Request, checks: Sequence[str] = ()) -> CellRecord:
        """The cell before anything has run. `checks` are the ids of the tests that users added for it."""
        outcome = self.settled or StageRecord(status="not-run", reason=UNFINISHED)
        stages = self.with_prerequisites(selected)
        earlier = (request.earlier or {}).get(self.id) if request.resuming else None
        # Resuming only some of a cell's stages must not shrink what the run had planned.
        stages = [s for s in self.stages if s in stages or (earlier and s in earlier.stages)]
        return CellRecord(
            id=self.id,
            impl=self.impl.name,
            model=self.cell.model,
            scenario=self.cell.scenario,
            gpu=self.cell.gpu.slug,
            host=request.host,
            card=self.card,
            status=outcome.status,
            category=outcome.category,
            reason=outcome.reason,
            fix=outcome.fix,
            rerun=self.rerun_command(selected, request),
            gpu_uuids=[] if self.card is None else self.target.spelling.split(","),
            attempts=list(earlier.attempts) if earlier else [],
            run_started=timestamp(request.started) if request.resuming else "",
            warnings=[*self._forced(), *self._idle_flags()],
            checks=[] if self.settled else _checks(checks, (request.earlier or {}).get(self.id)),
            stages={stage: StageRecord(status=outcome.status) for stage in stages},
            deselected=[stage for stage in self.stages if stage not in stages],
            variant=self._variant(),
            label=self.impl.variation.for_cell(self.cell).label,
            conditions=conditions(self.impl.options, self.impl.chosen_batch_size(self.cell), self.stages),
            not_offered=outcome.status == "unsupported"
            and bool(self.prediction and self.prediction.not_offered),
            batch_size=self.cell.batch_size,
            prediction=self.prediction,
        )

    def _variant(self) -> dict[str, str]:
        variant = {name: redact(value) for name, value in self.impl.variant(self.cell).items()}
        for key, value in self.impl.variation.for_cell(self.cell).values.items():
            # A kind may have its own use for a key's name, and two variants must still differ.
            variant.setdefault(
                key if variant.get(key, value).lower() == value.lower() else f"matrix {key}", value
            )
        return variant

    def _forced(self) -> list[str]:
        gate = self.prediction
        if (
            self.settled
            or self.cell.scenario == PROBE_SCENARIO
            or not gate
            or gate.prediction != "unsupported"
        ):
            return []
        return [f"It ran only because of --force: {gate.reason}."]

    def _idle_flags(self) -> list[str]:
        options, warnings = self.impl.options, []
        if self.settled or self.cell.scenario == PROBE_SCENARIO:
            return []
        if options.full_accuracy:
            lacking = "" if "accuracy" in self.stages else f"{self.impl.name} has no accuracy stage"
            if reason := self.impl.proof_terms(self.cell).accuracy_unscored or lacking:
                warnings.append(f"--full-accuracy scored nothing: {reason}.")
        if options.compliance and not compliance.audits_for(self.cell):
            warnings.append(
                f"--compliance added nothing: MLPerf asks no TEST01 or TEST04 of {self.cell.model}."
            )
        return warnings

    def rerun_command(
        self, selected: Sequence[Stage], request: Request, leased: Sequence[Device] = ()
    ) -> str:
        """Where the cell could have had other cards than those `leased`, it names these."""
        expression = " and ".join(self.markers)
        if left_out := [stage for stage in self.stages if stage not in self.with_prerequisites(selected)]:
            expression += f" and ({' or '.join(selected)})"
            expression += "".join(f" and not {s}" for s in left_out if DEFINITIONS[s].part_of in selected)
        had_a_choice = 0 < len(leased) < len(self.target.devices)
        spelling = ",".join(device.uuid for device in leased) if had_a_choice else self.target.spelling
        gpu = [f"--gpu={spelling}"] if spelling else []
        others = [self._narrowed(flag) for flag in request.arguments if not flag.startswith(_CHOOSING_FLAGS)]
        variant = [f"--variant={label}"] if (label := self.impl.variation.matrix_label) else []
        impl = f"--impl={self.impl.name}"
        return shlex.join([*request.program, "-m", expression, impl, *variant, *gpu, *others])

    def _narrowed(self, argument: str) -> str:
        """A flag that lists several values, with only this cell's."""
        flag, _, values = argument.partition("=")
        if flag not in ("--precision", "--batch-size"):
            return argument
        key = flag.removeprefix("--").replace("-", "_")
        return f"{flag}={self.impl.variation.values.get(key) or values.partition(',')[0]}"


def _checks(collected: Sequence[str], earlier: CellRecord | None) -> list[Check]:
    """A cell does not come to pass by going without the test that it failed, or had yet to run."""
    # pytest's ids begin with that folder's name, and those of `mlconform run` do not.
    names = {name.removeprefix("suites/") for name in collected}
    reason = (
        "It did not pass in the earlier run, and this run does not have it. If it is gone, start a new run."
    )
    return [Check(id=name, status="not-run") for name in collected] + [
        Check(id=check.id, status="fail", reason=reason)
        for check in (earlier.checks if earlier else ())
        if check.status in ("fail", "not-run") and check.id.removeprefix("suites/") not in names
    ]


@dataclass(frozen=True)
class Plan:
    implementations: Sequence[Implementation[Any]]
    targets: Sequence[Target]
    cells: dict[str, PlannedCell]


def make_plan(request: Request, lab: Lab) -> Plan:
    targets = choose_targets(request.gpus, request.inventory, lab.gpus_of(request.host))
    implementations = _only_variants(lab.implementations(request.impls, request.options), request.variants)
    never_mask([request.host, *SCENARIOS, *(target.gpu.slug for target in targets)])
    never_mask(name for impl in implementations for name in (impl.name, *impl.offers()))
    pairs = [(impl, target) for impl in implementations for target in targets]
    kinds = {impl.kind for impl in implementations}
    if "builtin" in kinds and "probes" not in kinds and (gpus := [t for t in targets if not t.gpu.is_cpu]):
        probes = lab.implementations(["probes"], request.options)[:1]
        implementations += probes
        pairs = [(impl, target) for impl in probes for target in gpus] + pairs

    cells: dict[str, PlannedCell] = {}
    for impl, target in pairs:
        for planned in _cells_of(impl, target, request):
            if request.earlier and planned.id in request.earlier:
                planned = _on_the_same_cards(planned, request.earlier[planned.id])
            # A cell that takes no batch size comes once for each that --batch-size lists.
            if cells.setdefault(planned.id, planned).impl.full_name != impl.full_name:
                raise InputError(f"Two cells would be called {planned.id}. Rename [impl.{impl.name}].")
    return Plan(implementations, targets, cells)


def _only_variants(impls: list[Implementation[Any]], labels: Sequence[str]) -> list[Implementation[Any]]:
    known = [label for impl in impls if (label := impl.variation.matrix_label)]
    wanted = [label.lower() for label in labels]
    if unknown := [label for label in wanted if label not in known]:
        advice = suggest(unknown[0], known) if known else "No entry here has a `matrix`, so leave it out."
        raise InputError(f"--variant: '{unknown[0]}' is not known. {advice}")
    return [impl for impl in impls if not wanted or impl.variation.matrix_label in wanted]


def _cells_of(impl: Implementation[Any], target: Target, request: Request) -> Iterator[PlannedCell]:
    available = target.available
    for model, scenarios in impl.offers().items():
        cells: list[PlannedCell] = []
        for scenario in scenarios:
            prediction = (
                impl.predict(model, scenario, target.gpu, available) if target.is_identified else None
            )
            count = min(prediction.gpu_count if prediction else 1, available)
            cell = impl.cell_for(model, scenario, target.gpu, count)
            planned = PlannedCell(
                id=impl.cell_id(cell),
                impl=impl,
                cell=cell,
                target=target,
                stages=stages_of(impl, cell),
                prediction=prediction,
                settled=_settle(impl, cell, target, prediction, force=request.options.force),
            )
            each_card = (request.each_gpu or target.each_card) and target.devices and count == 1
            cells += _per_card(planned) if each_card else [planned]
        if impl.stays_on_cards:  # Nothing may come between the cells of a sitting.
            cells.sort(key=lambda each: (each.settled is not None, each.card or 0))
        yield from cells


def _per_card(planned: PlannedCell) -> Iterator[PlannedCell]:
    for card, device in enumerate(planned.target.devices):
        target = replace(planned.target, devices=(device,), spelling=device.uuid)
        yield replace(planned, id=planned.impl.cell_id(planned.cell, card), card=card, target=target)


def _on_the_same_cards(planned: PlannedCell, earlier: CellRecord) -> PlannedCell:
    """A pass on another card would say nothing of the one on which the cell failed."""
    any_card_will_do = earlier.status == "not-run" and earlier.card is None
    if planned.settled or any_card_will_do or not earlier.gpu_uuids:
        return planned
    cards = tuple(device for device in planned.target.devices if device.uuid in earlier.gpu_uuids)
    target = replace(planned.target, devices=cards, spelling=",".join(earlier.gpu_uuids))
    if len(cards) == len(earlier.gpu_uuids) == planned.cell.gpu_count:
        return replace(planned, target=target)
    reason = f"The earlier run had this cell on {target.spelling}, which is not available to it now."
    return replace(planned, target=target, settled=StageRecord(status="absent", reason=reason))


def _settle(
    impl: Implementation[Any], cell: Cell, target: Target, prediction: Prediction | None, *, force: bool
) -> StageRecord | None:
    if target.broken:
        return StageRecord(status="error", category="driver", reason=target.broken, fix=DRIVER_FIX)
    if target.absent:
        return StageRecord(status="absent", reason=target.absent)
    if force:
        return None
    if impl.needs_gpu and target.by_default:
        # Skipping here would let a host that has lost its driver look green.
        reason = f"{impl.name} needs an NVIDIA GPU, and none was found."
        fix = "Install the NVIDIA driver, and check CUDA_VISIBLE_DEVICES; in a container, pass it the GPUs."
        return StageRecord(status="error", category="driver", reason=reason, fix=fix)
    if impl.needs_gpu and target.gpu.is_cpu:
        return StageRecord(status="unsupported", reason=f"{impl.name} needs an NVIDIA GPU")
    # A probe is there to test its gate, so the gate must not stop it.
    gated = cell.scenario != PROBE_SCENARIO or target.gpu.is_cpu
    if gated and prediction and prediction.prediction == "unsupported":
        return StageRecord(status="unsupported", reason=prediction.reason)
    return None
