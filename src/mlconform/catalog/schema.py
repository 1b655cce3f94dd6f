"""The tables of `markers.toml`. docs/plan.md describes their keys for those who edit it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from mlconform.records import Scenario

_Text = Annotated[str, Meta(pattern=r"\S")]
_Count = Annotated[int, Meta(ge=1, le=10**9)]
_Amount = Annotated[float, Meta(gt=0, le=1e15)]
_Sm = Annotated[int, Meta(ge=10, le=999)]  # Which refuses 8.9 and 8, the usual slips for 89 and 80.
_Names = Annotated[tuple[str, ...], Meta(min_length=1)]


class NumberFormat(Struct, frozen=True, kw_only=True):
    bytes: _Amount
    min_sm: Annotated[int, Meta(ge=0, le=999)]
    aliases: tuple[str, ...] = ()


class Bounds(Struct, frozen=True):
    """What the 99th percentile may not exceed: a whole query, or a language model's first and next tokens."""

    latency_ms: _Amount | None = None
    ttft_ms: _Amount | None = None
    tpot_ms: _Amount | None = None


class Mark(Struct, frozen=True):
    """The values of one accuracy metric that MLPerf accepts."""

    lowest: float
    highest: float | None = None

    def accepts(self, value: float) -> bool:
        return self.lowest <= value and (self.highest is None or value <= self.highest)

    def __str__(self) -> str:
        if self.highest is None:
            return f"at least {self.lowest:.10g}"
        return f"{self.lowest:.10g} to {self.highest:.10g}"


class KvCache(Struct, frozen=True, kw_only=True):
    layers: _Count
    heads: _Count
    head_size: _Count
    tokens: _Count  # The longest sequence, input and output together.
    beams: _Count = 1


NumberType = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
]


class AnswerFormat(Struct, frozen=True, kw_only=True):
    """`[model.NAME.answers]`: what a sound answer is like. Harnesses differ in the type that they use."""

    kind: Literal["numbers", "labels", "tokens", "boxes", "image", "bytes"] = "bytes"
    types: Annotated[tuple[NumberType, ...], Meta(min_length=1)] = ("uint8",)  # The narrowest first.
    length: tuple[_Count, _Count] | None = None  # The fewest and the most values.
    row: _Count = 1  # The length is a multiple of this.
    padded_length: dict[NumberType, _Count] = {}  # In this type, answers of one length have this one.
    range: tuple[float, float] | None = None
    may_be_empty: bool = False
    tolerance: Annotated[float, Meta(ge=0)] = 0.1  # The relative distance between two answers to one sample.
    # How often a sample gets the same answer again. Near-ties make it "mostly", and sampling "never".
    repeats: Literal["always", "mostly", "never"] = "always"
    distinct: _Count = 3  # So many samples never all have one answer.
    most_logged: _Count = 1024
    end_tokens: tuple[int, ...] = ()
    counted: bool = True  # Whether `token_count` is the number of tokens in the answer.
    token_rows: bool = False  # Whether each token leads a row of further values.


_Marks = dict[str, float | tuple[float, float]]  # By metric.


class Subset(Struct, frozen=True, kw_only=True):
    """The part of the data set on which one scenario is scored, with the marks that hold for that part."""

    samples: _Count
    marks: Annotated[_Marks, Meta(min_length=1)]


class Model(Struct, frozen=True, kw_only=True):
    """`[model.NAME]`."""

    name: str = ""  # The table's name.
    title: _Text
    aliases: tuple[_Text, ...] = ()
    loadgen_name: str = ""  # Its key in LoadGen's `mlperf.conf`. The name, unless given.
    scenarios: Annotated[tuple[Scenario, ...], Meta(min_length=1)]
    token_latencies: bool = False
    percentile: Annotated[float, Meta(gt=0, lt=100)] = 90.0  # Of SingleStream's latency.
    server: Bounds | None = None
    interactive: Bounds | None = None
    accuracy: dict[str, _Marks] = {}  # By target.
    samples: _Count | None = None  # In the whole data set, for which alone the marks hold.
    subset: dict[str, Subset] = {}  # By scenario.
    parameters: _Amount | None = None
    activations: _Amount | None = None
    kv_cache: KvCache | None = None
    longest_prompt: _Count | None = None  # In tokens. A server can be tested with a model that has one.
    answers: AnswerFormat = field(default_factory=AnswerFormat)
    audits: tuple[Literal["TEST01", "TEST04"], ...] = ()  # Those of MLPerf's that --compliance has.

    def bounds(self, scenario: str) -> Bounds:
        """The latency bounds. Only Server and Interactive have any."""
        return {"Server": self.server, "Interactive": self.interactive}.get(scenario) or Bounds()

    def loadgen_name_in(self, scenario: str) -> str:
        """LoadGen knows Interactive only as another model's Server."""
        return f"{self.loadgen_name}-interactive" if scenario == "Interactive" else self.loadgen_name

    def samples_in(self, scenario: str | None) -> int | None:
        """How many samples an accuracy run must have for the marks to hold."""
        return self.subset[scenario].samples if scenario in self.subset else self.samples

    def marks(self, target: str = "99", scenario: str | None = None) -> dict[str, Mark]:
        """The pass marks by metric, named as MLPerf's checker names them. A sole target serves for any."""
        targets = list(self.accuracy.values())
        marks = targets[0] if len(targets) == 1 else self.accuracy.get(target, {})
        if scenario in self.subset:
            marks = self.subset[scenario].marks
        return {name: Mark(*mark) if isinstance(mark, tuple) else Mark(mark) for name, mark in marks.items()}


class Span(Struct, frozen=True, kw_only=True):
    """A range of releases, both ends included."""

    since: str | None = None
    until: str | None = None


class Offer(Span, frozen=True, kw_only=True):
    """`[[impl.KIND.offer]]`: one way to run some models. A cell passes if any way, at any precision, does."""

    models: _Names
    precisions: _Names  # The usual one first.
    without: tuple[Scenario, ...] = ()
    only_sm: tuple[_Sm, ...] = ()
    max_gpus: _Count = 1
    host_offload: bool = False
    beams: _Count | None = None
    overhead_gib: Annotated[float, Meta(ge=0, le=1e6)] = 0.5  # On each GPU, beside weights and KV cache.
    separate: str = ""  # Why the suite cannot drive it, although the implementation has it.


class Gate(Span, frozen=True, kw_only=True):
    """`[[impl.KIND.gate]]`."""

    models: _Names | None = None  # With none, every model.
    excepted: tuple[str, ...] = field(default=(), name="except")
    precision: str | None = None

    min_sm: _Sm | None = None
    max_sm: _Sm | None = None
    sms: tuple[_Sm, ...] = ()
    min_memory_gib: _Amount | None = None  # Of all the cell's GPUs together.
    min_gpus: _Count | None = None
    needs_gpu: bool = False
    never: bool = False

    doubt: bool = False
    rebuild: bool = False  # Building for the GPU lifts this doubt, and preflight looks at the build itself.
    reason: _Text

    def covers(self, model: str) -> bool:
        return model not in self.excepted and (self.models is None or model in self.models)


class Kind(Struct, frozen=True, kw_only=True):
    """`[impl.KIND]`."""

    title: _Text
    releases: tuple[str, ...] = ()  # Oldest first.
    undriven: tuple[str, ...] = ()  # Releases that exist, and that the suite cannot run.
    needs_gpu: bool = False
    tiny_size: bool = False  # It has --size=tiny, which fits anywhere and is the default on a CPU.
    cpu_precision: str | None = None
    probes: bool = False  # Its offers name GPU probes, not models.
    offer: tuple[Offer, ...] = ()
    gate: tuple[Gate, ...] = ()

    def includes(self, span: Span, release: str | None) -> bool:
        if release is None:
            return True
        first = self.releases.index(span.since) if span.since else 0
        last = self.releases.index(span.until) if span.until else len(self.releases)
        return first <= self.releases.index(release) <= last
