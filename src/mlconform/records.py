"""The typed records that every layer shares. `Report` is `report.json`.

Stored runs must open in every later release, so a field added here needs a default.
"""

from typing import Literal, get_args

from msgspec import Struct, field

SCHEMA_VERSION = 1

Scenario = Literal["Offline", "Server", "SingleStream", "MultiStream", "Interactive"]
Stage = Literal["preflight", "build", "harness", "answers", "accuracy", "compliance", "probe"]
Status = Literal["pass", "fail", "error", "known-fail", "unsupported", "absent", "not-run"]
Category = Literal[
    "unsupported-arch",
    "gpu-memory",
    "host-memory",
    "disk-space",
    "corrupt-artifact",
    "missing-artifact",
    "bad-config",
    "unknown-system",
    "dependency",
    "driver",
    "cpu-fallback",
    "container",
    "automation",
    "network",
    "permission",
    "engine-mismatch",
    "accuracy",
    "invalid-run",
    "timeout",
    "unknown",
    "none",
]
Confidence = Literal["certain", "guess"]

SCENARIOS: tuple[Scenario, ...] = get_args(Scenario)
STAGES: tuple[Stage, ...] = get_args(Stage)
STATUSES: tuple[Status, ...] = get_args(Status)
CATEGORIES: tuple[Category, ...] = get_args(Category)

FAILED: frozenset[Status] = frozenset({"fail", "error", "known-fail"})

# Leads a cause whose category is a guess.
GUESS = "A guess: "
# Leads the part of a reason that is the tool's own message.
QUOTING = "The log says: "
# What a GPU probe's cell has in place of a LoadGen scenario.
PROBE_SCENARIO = "Probe"
# Among an implementation's versions: a checksum of its table in the lab file.
LAB_ENTRY = "lab_entry"
# The name of the figure by which a cell's speed is judged, in any scenario but Offline.
MEAN_LATENCY = "Mean latency"


class Gpu(Struct, frozen=True):
    """A kind of GPU, or the CPU."""

    slug: str
    name: str
    sm: int  # Compute capability times ten: 8.9 is 89. The CPU has 0.
    memory_gib: float
    unified_memory: bool = False  # Jetson and the like share their memory with the host.

    @property
    def is_cpu(self) -> bool:
        return self.slug == "cpu"


CPU = Gpu(slug="cpu", name="CPU", sm=0, memory_gib=0.0)


class Device(Struct, frozen=True):
    """One physical card, or one MIG slice of it."""

    index: int  # As nvidia-smi counts. Slices carry their card's index.
    uuid: str
    gpu: Gpu
    parent_uuid: str = ""  # Set for a MIG slice.


class Prediction(Struct, frozen=True):
    """What the gates expect of a cell. Never a result."""

    prediction: Literal["supported", "untested", "unsupported"]
    reason: str
    gpu_count: int = 1  # How many GPUs the cell takes.
    not_offered: bool = False  # The implementation lacks the model or scenario, on any GPU.


class Finding(Struct, frozen=True):
    """A problem seen before a run. An error is a certain failure; a doubt is a warning."""

    severity: Literal["error", "warning"]
    category: Category
    message: str
    fix: str


class Evidence(Struct, frozen=True):
    line: int  # Counted from 1.
    text: str


class Diagnosis(Struct, frozen=True):
    """The root cause found in a log."""

    category: Category
    cause: str
    fix: str = ""
    evidence: tuple[Evidence, ...] = ()
    confidence: Confidence = "certain"


class Circumstances(Struct, frozen=True, kw_only=True):
    """What the suite knows of a failed stage, beside its log."""

    stage: str = ""
    gpu: Gpu | None = None
    warnings: tuple[Finding, ...] = ()  # Preflight's.
    host_ran_out: bool = False  # The kernel ended some process for lack of RAM during the stage.


class Failure(Struct, frozen=True):
    """A `StageFailure`, as one of our child processes hands it back."""

    category: Category
    reason: str
    fix: str


class Metric(Struct, frozen=True):
    name: str
    value: float
    unit: str = ""


class LoadgenVerdict(Struct, kw_only=True):
    """Our judgement of one LoadGen result folder."""

    scenario: str | None
    valid: bool | None  # As LoadGen printed it. An accuracy run or an unfinished one prints nothing.
    verdict: Literal["ok", "short", "fault"]
    metric: Metric | None = None  # The summary's first figure.
    mode: str | None = None
    queries: int | None = None  # In Offline, the samples of its one query.
    figures: list[Metric] = []
    problems: list[str] = []  # Why the verdict is `fault`.
    notes: list[str] = []
    latency_bound_missed: bool = False
    version: str = ""
    audit: str = ""  # The compliance test that it is a run of, such as "TEST01".


class Telemetry(Struct, kw_only=True, omit_defaults=True):
    """The highest readings of one GPU during a cell. What NVML does not answer is left out."""

    uuid: str
    peak_memory_mib: int | None = None
    peak_power_watts: float | None = None
    peak_temperature_celsius: int | None = None
    throttling: list[str] = []


class Proof(Struct, frozen=True):
    """One thing that a pass claims, and what was seen of it."""

    name: str  # "attempt", "gpu", "answers", or an audit's, such as "TEST04".
    status: Literal["held", "broken", "unproven"]
    observed: str  # For an unproven one, why no evidence could be had.
    wanted: str = ""


class Capability(Struct, frozen=True):
    """Something that servers differ in. It never sets a status."""

    name: str
    supported: bool | None  # `None` if it could not be tried.
    observed: str
    needed_by: str = ""  # Those of MLPerf's clients that rely on it.


class AnswerDigest(Struct, frozen=True, kw_only=True):
    """Enough of a cell's answers to tell whether another night or card gave the same ones."""

    kind: str  # As in `[model.NAME.answers]`.
    basis: str  # Answers are compared only where this is equal. It stands for the samples and the weights.
    tolerance: float  # The relative distance past which two answers are not the same one.
    noise: float = 0.0  # The furthest that the run's own repeats were apart. 1 stands for "not alike".
    samples: str = ""  # Packed by `answers/digests.py`.


class Check(Struct, kw_only=True, omit_defaults=True):
    """A test that a user added."""

    id: str  # As pytest names it.
    status: Literal["pass", "fail", "skipped", "not-run"]
    reason: str = ""
    host: str = ""  # Set for a test of the run. A cell's tests have their cell's.


class StageRecord(Struct, kw_only=True, omit_defaults=True):
    status: Status
    seconds: float | None = None
    log: str | None = None  # Relative to the run's folder, like every path in a report.
    category: Category = "none"
    reason: str = ""
    fix: str = ""
    evidence: list[Evidence] = []
    notes: list[str] = []
    cached: bool = False  # The engine came from an earlier run.
    shared_with: str = ""  # The id of the cell of this run whose build this one uses, or failed with.
    proofs: list[Proof] = []
    measured: int = 1  # A slow build may be made again, and `seconds` is then the shorter time.
    confidence: Confidence | None = None  # Of a known category.
    seconds_ahead: float = 0.0  # Work for a build that was done before its turn, and is not in `seconds`.

    @property
    def work_seconds(self) -> float:
        """What a build's time is compared by, since it should not depend on what ran before."""
        return round((self.seconds or 0.0) + self.seconds_ahead, 3)


class Attempt(Struct, kw_only=True):
    """A try at a stage that failed and was followed by another."""

    stage: str
    result: StageRecord
    batch_size: int | None = None


class CellRecord(Struct, kw_only=True):
    """One implementation, model, scenario and GPU on one host."""

    impl: str
    model: str
    scenario: str
    gpu: str
    host: str = ""
    status: Status
    reason: str = ""
    category: Category = "none"
    fix: str = ""
    rerun: str = ""
    loadgen_dir: str | None = None
    stages: dict[str, StageRecord] = {}  # Every stage that was selected or needed, in order.
    deselected: list[str] = []  # Its other stages, of which a pass says nothing.
    run_started: str = ""  # In a merged or resumed run, when the run that gave this result began.
    id: str = ""  # The part of its tests' ids in brackets.
    card: int | None = None  # With --each-gpu, the card's place among those of its kind on the host.
    gpu_uuids: list[str] = []
    variant: dict[str, str] = {}  # What else decides the result: size, precision, engine, release.
    batch_size: int | None = None
    prediction: Prediction | None = None
    loadgen: LoadgenVerdict | None = None
    telemetry: list[Telemetry] = []
    warnings: list[str] = []
    attempts: list[Attempt] = []
    flaky: bool = False  # It passed only on a retry.
    known_failure: str = ""  # The lab file's reason, where an entry covers this cell.
    unexpected_pass: bool = False  # It passed although the lab file expects it to fail.
    unproven: list[str] = []  # What its result does not show, and why.
    checks: list[Check] = []
    conditions: dict[str, str] = {}  # What was asked of it that decides the result too, such as a batch size.
    label: str = ""  # Where a run makes several variants, the part of `id` that names this one.
    not_offered: bool = False  # It is `unsupported` only because the implementation lacks it.
    remeasured: list[LoadgenVerdict] = []  # Further runs, made to confirm its speed.
    answers: AnswerDigest | None = None
    capabilities: list[Capability] = []
    confidence: Confidence | None = None  # Of a known category. A guess has not decided the status.


class HostRecord(Struct, kw_only=True):
    name: str
    gpus: list[Device] = []
    environment: dict[str, str] = {}  # Driver, CUDA, operating system, package versions.
    implementations: dict[str, dict[str, str]] = {}  # By name: kind, release, commit, image, TensorRT.
    chosen_gpus: list[str] = []  # What --gpu named. With none, the run was of all that it could see.
    cuda_visible_devices: str | None = None  # Empty if it hid every card.
    hidden_gpus: list[Device] = []  # By that variable.
    unseen_gpus: list[Device] = []  # Cards that earlier runs on this host saw, and this one did not.
    forgets_lost_gpus: bool = False  # The lab has said that the host should have no others.


class RunInfo(Struct, kw_only=True):
    started: str  # ISO 8601, with a zone.
    finished: str | None = None  # Never set for a run that was killed.
    id: str = ""
    hosts: list[HostRecord] = []
    command: str = ""
    arguments: list[str] = []  # The flags that chose and shaped the cells, for --resume.
    expected: dict[str, list[str]] = {}  # The lab file's hosts, each with the kinds of GPU it should have.
    warnings: list[str] = []
    stopped: str = ""  # Why the run ended early, if it did.
    checks: list[Check] = []  # Users' tests that ran for no cell.
    has_conditions: bool = False  # Otherwise its cells' `conditions` are worked out from `arguments`.
    max_slowdown: float | None = None  # A cell that is this many times slower than usual has regressed.


class Report(Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    run: RunInfo
    cells: list[CellRecord] = field(default_factory=list)


def variant_of(cell: CellRecord) -> dict[str, str]:
    """All that tells the cell from another of its implementation, model, scenario and card."""
    return cell.variant | cell.conditions if cell.conditions else cell.variant


def failed_stage(cell: CellRecord) -> tuple[str, StageRecord] | None:
    return next(((name, stage) for name, stage in cell.stages.items() if stage.status in FAILED), None)


def failed_checks(checks: list[Check]) -> list[Check]:
    return [check for check in checks if check.status == "fail"]
