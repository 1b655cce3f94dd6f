"""What the gates of `markers.toml` expect of a cell. The suite and `mlconform plan` both ask here.

Gates alone decide `unsupported`. Published results only ever turn `untested` into `supported`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from mlconform.catalog import published
from mlconform.catalog.assessment import Assessment, Way
from mlconform.catalog.markers import markers
from mlconform.catalog.memory import find_precision
from mlconform.catalog.models import all_models, find_model
from mlconform.catalog.schema import Gate, Kind, Offer
from mlconform.errors import InputError, suggest
from mlconform.records import PROBE_SCENARIO, Gpu, Prediction


def find_kind(name: str) -> Kind:
    kinds = markers().kinds
    if name not in kinds:
        raise InputError(f"There are no gates for '{name}'. {suggest(name, kinds)}")
    return kinds[name]


def find_release(kind: str, spelling: str) -> str:
    """The release as `markers.toml` spells it, from `4.1`, `V4.1` or MLC's `r4.1`."""
    rules = find_kind(kind)
    advice = f"Choose from: {', '.join(rules.releases)}." if rules.releases else "It has none: leave it out."
    for release in (*rules.releases, *rules.undriven):
        if release.lower().lstrip("vr") != spelling.strip().lower().lstrip("vr"):
            continue
        if release in rules.undriven:
            raise InputError(
                f"mlconform recognises {release} of {rules.title}, and does not drive it. {advice} "
                f"{release}'s language models are served over HTTP, so test them with --impl=trtllm."
            )
        return release
    raise InputError(f"'{spelling}' is not a known release of {rules.title}. {advice}")


def offered(kind: str, release: str | None = None) -> dict[str, tuple[str, ...]]:
    """The models that the suite can run with this implementation, each with its scenarios."""
    rules = find_kind(kind)
    release = find_release(kind, release) if release and rules.releases else None
    offers = [offer for offer in rules.offer if rules.includes(offer, release) and not offer.separate]
    found = {
        model: tuple(s for s in scenarios if any(model in o.models and s not in o.without for o in offers))
        for model, scenarios in candidates(kind).items()
    }
    return {model: scenarios for model, scenarios in found.items() if scenarios}


def candidates(kind: str) -> dict[str, tuple[str, ...]]:
    """Everything that `predict` can be asked about: every model and scenario, or else the probes."""
    rules = find_kind(kind)
    if rules.probes:
        return {name: (PROBE_SCENARIO,) for offer in rules.offer for name in offer.models}
    return {name: model.scenarios for name, model in all_models().items()}


def implementations_with(model: str) -> list[str]:
    return [name for name, rules in markers().kinds.items() if any(model in o.models for o in rules.offer)]


def precisions(kind: str, model: str, gpu: Gpu, release: str | None = None) -> list[str]:
    """The precisions that the implementation ships for the model and the GPU computes in, the usual first."""
    question = _Question(kind, model, "", gpu, 1)
    names = dict.fromkeys(name for offer in question.offers(release) for name in offer.precisions)
    return [name for name in names if not 0 < gpu.sm < markers().precisions[name].min_sm]


def predict(
    kind: str,
    model: str,
    scenario: str,
    gpu: Gpu,
    available: int,
    *,
    release: str | None = None,
    precision: str | None = None,
    size: str | None = None,
) -> Prediction:
    """The answer for `available` GPUs of this kind. With no release, the best over all releases.

    `precision` is the one that the weights really have; with none, or one unknown here, those that ship.
    With the `size` "unknown", memory is not weighed.
    """
    rules = find_kind(kind)
    name = model if rules.probes else find_model(model).name
    known_precision = find_precision(precision) if precision else None
    question = _Question(kind, name, scenario, gpu, max(available, 1), known_precision, size)
    if release and rules.releases:
        return question.answer([find_release(kind, release)])
    return question.answer(rules.releases or [None])


def doubts(
    kind: str, model: str, scenario: str, gpu: Gpu, available: int, release: str, precision: str | None = None
) -> list[str]:
    """What may stop an untested cell on this GPU, even once everything is built for it."""
    question = _Question(kind, model, scenario, gpu, available, precision, is_set_up=True)
    found = question.assess(release)
    return list(found.doubts) if found and question.answer([release]).prediction == "untested" else []


@dataclass(frozen=True)
class _Question:
    kind: str
    model: str
    scenario: str
    gpu: Gpu
    available: int
    precision: str | None = None
    size: str | None = None
    is_set_up: bool = False  # Leaves out the doubts that are about the checkout, and not about the GPU.

    @cached_property
    def rules(self) -> Kind:
        return find_kind(self.kind)

    @cached_property
    def _scenarios(self) -> tuple[str, ...]:
        return candidates(self.kind).get(self.model, ())

    @property
    def _is_tiny(self) -> bool:
        return self.rules.tiny_size and (self.size == "tiny" or (self.size is None and self.gpu.is_cpu))

    def answer(self, releases: Sequence[str | None]) -> Prediction:
        if self.rules.needs_gpu and self.gpu.is_cpu:
            return Prediction("unsupported", f"{self.rules.title} needs an NVIDIA GPU; this is the CPU")
        # Newest first, so that the newest wins a tie.
        assessed = {release: found for release in reversed(releases) if (found := self.assess(release))}
        if not assessed:
            return Prediction("unsupported", self._why_lacking(releases), not_offered=self._lacks(releases))
        release = min(assessed, key=lambda release: assessed[release].distance)
        best = assessed[release]
        if best.blockers:
            return Prediction("unsupported", "; also ".join(best.blockers), best.gpu_count)
        return self._weigh_evidence(best, release, only_this_release=len(releases) == 1)

    def offers(self, release: str | None) -> list[Offer]:
        return [
            offer
            for offer in self.rules.offer
            if self.model in offer.models
            and self.rules.includes(offer, release)
            and (not offer.only_sm or self.gpu.sm in offer.only_sm)
        ]

    def _offers_of_scenario(self, release: str | None) -> list[Offer]:
        exists = self.scenario in self._scenarios
        return [offer for offer in self.offers(release) if exists and self.scenario not in offer.without]

    def _gates(self, release: str | None) -> list[Gate]:
        gates = (g for g in self.rules.gate if g.covers(self.model) and self.rules.includes(g, release))
        return [g for g in gates if not (self.is_set_up and g.doubt and (g.rebuild or g.never))]

    def assess(self, release: str | None) -> Assessment | None:
        """The best way to run the cell with this release; `None` if it has no such cell."""
        if not (offers := self._offers_of_scenario(release)):
            return None
        is_weighed = not (self._is_tiny or self.size == "unknown" or self.rules.probes)
        model = all_models()[self.model] if is_weighed else None
        fixed = self.precision or (self.rules.cpu_precision if self.gpu.is_cpu else None)
        gates = self._gates(release)
        ways = [
            Way(model, offer, precision, [gate for gate in gates if gate.precision in (None, precision)])
            for offer in offers
            for precision in ([fixed] if fixed else offer.precisions)
        ]
        found = (way.assess(self.gpu, self.available) for way in ways)
        return min(found, key=lambda assessment: assessment.distance)

    def _lacks(self, releases: Sequence[str | None]) -> bool:
        """Whether another GPU would have no such cell either."""
        return self.scenario not in self._scenarios or not any(
            self.model in offer.models
            and self.scenario not in offer.without
            and self.rules.includes(offer, each)
            for offer in self.rules.offer
            for each in releases
        )

    def _why_lacking(self, releases: Sequence[str | None]) -> str:
        if self._scenarios and self.scenario not in self._scenarios:
            return f"{self.model} has no {self.scenario} scenario, only {', '.join(self._scenarios)}"
        release = releases[0] if len(releases) == 1 else None
        what = f"{self.model} {self.scenario}" if self.offers(release) else self.model
        reason = f"{self.rules.title}{f' {release}' if release else ''} has no {what}"
        if len(releases) == 1 and (causes := [gate.reason for gate in self._gates(release) if gate.never]):
            reason += f" ({causes[0]})"
        if having := [other for other in self.rules.releases if self._offers_of_scenario(other)]:
            return f"{reason}; it is in {_span(having)}"
        if others := [kind for kind in implementations_with(self.model) if kind != self.kind]:
            return f"{reason}; these implementations have it: {', '.join(others)}"
        return f"{reason}; test it with a `command` implementation"

    def _weigh_evidence(
        self, best: Assessment, release: str | None, *, only_this_release: bool
    ) -> Prediction:
        results = published.results(self.kind, self.gpu, self.model)
        # What was published ran at a precision that ships.
        as_shipped = not self.precision or any(self.precision in o.precisions for o in self.offers(release))
        proof = [
            result
            for result in results
            if as_shipped
            and self.scenario in result.scenarios
            # Unless the model is split, each GPU of a larger system ran it alone.
            and (result.gpu_count <= self.available or not best.splits)
            and (result.round == release or not only_this_release)
        ]
        separate = [offer.separate for offer in self.offers(release) if offer.separate]
        if proof:
            reason = f"published in {published.cite(proof)}"
            return Prediction("supported", "; ".join([reason, *separate]), best.gpu_count)
        summary = f"tiny size, {best.summary}" if self._is_tiny else best.summary
        notes = [*(best.doubts or [f"passes the gates ({summary})"]), *separate]
        if results:
            notes.append(f"the nearest published result is {published.nearest(results, self.scenario)}")
        return Prediction("untested", "; ".join(notes), best.gpu_count)


def _span(releases: Sequence[str]) -> str:
    """Names releases that follow one another."""
    return releases[0] if len(releases) == 1 else f"{releases[0]} to {releases[-1]}"
