"""What a kind of implementation must provide. `offers` and `harness` are enough for a new one.

An implementation only runs things and says where the evidence lies. The runner judges that evidence, so no
kind can pass a cell by itself.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, final

from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import StageFailure
from mlconform.implementations.job import Cell, Job
from mlconform.loadgen.settings import DEFAULT_QUERIES
from mlconform.options import RunOptions
from mlconform.records import Capability, Finding, Gpu, Prediction, Stage

Settings = TypeVar("Settings")


@dataclass(frozen=True)
class Artifact:
    """A file or folder of weights or data that a cell reads."""

    path: Path
    purpose: str  # As it reads in a message: "the GPT-J checkpoint".
    fix: str  # How to get it.
    certain: bool = True  # False if the cell may do without it; its absence is then only a warning.
    is_checkpoint: bool = False  # If it is a folder, it must hold weights.


@dataclass(frozen=True)
class Needs:
    """What a cell needs of the host. Preflight checks these in the same way for every kind."""

    artifacts: Sequence[Artifact] = ()
    programs: Sequence[str] = ()  # Names on PATH, or absolute paths.
    writable: Sequence[Path] = ()
    cuda: str | None = None  # The CUDA version that the driver must support, such as "12.4".
    engine_gib: float = 0.0  # Disk space for the engine.
    engine_folder: Path | None = None  # Where it is written, if not in the engine cache.
    host_memory_gib: float = 0.0
    shared_memory_gib: float = 0.0


@dataclass(frozen=True)
class KnownFault:
    """A fault in the code under test. It explains a failure that the runner finds, and never excuses one."""

    sign: str  # A regular expression, to be found in the failure's reason.
    cause: str
    fix: str


@dataclass(frozen=True)
class ProofTerms:
    """What is particular to a cell when the runner gathers its proofs. Each text is a clause for reports."""

    answer_format: AnswerFormat | None = None  # In place of the model's in markers.toml.
    answers_waived: str = ""  # Why the answers are not to be logged or checked.
    gpu_use_waived: str = ""  # Why the work is done by processes that the cell does not start.
    settings_out_of_reach: str = ""  # Why the harness may not get all that `Load.user_conf` holds.
    accuracy_unscored: str = ""  # Why --full-accuracy does not score a data set.
    has_accuracy_mode: bool = False  # Whether `accuracy_mode` works.
    accuracy_is_judged: bool = True  # Whether the accuracy stage would fail wrong answers.
    rewrites_engine: bool = False  # Whether the harness builds the engine again, in its place.
    # Why the accuracy stage takes its answers from a performance run, and not from LoadGen's accuracy mode.
    accuracy_mode_avoided: str = ""
    known_faults: Sequence[KnownFault] = ()
    # What else the right answers depend on. Two cells' answers are compared only where this is equal.
    answers_depend_on: str = ""
    # For a kind that keeps running: with less on its cards, the weights are elsewhere.
    least_gpu_mib: int = 0


@dataclass(frozen=True)
class Variation:
    """Which of its entry's variants an implementation is."""

    values: Mapping[str, str] = field(default_factory=dict)  # By each key that varies, as reports show them.
    matrix_label: str = ""  # For ids: the keys of the entry's `matrix`.
    flag_labels: Mapping[str, str] = field(default_factory=dict)  # And those that only a flag lists.

    @property
    def label(self) -> str:
        return "-".join(filter(None, [self.matrix_label, *self.flag_labels.values()]))

    def for_cell(self, cell: Cell) -> "Variation":
        """A list of batch sizes makes no variants of a cell that takes none."""
        if cell.batch_size or "batch_size" not in self.flag_labels:
            return self
        values, labels = (
            {k: v for k, v in d.items() if k != "batch_size"} for d in (self.values, self.flag_labels)
        )
        return Variation(values, self.matrix_label, labels)


class Implementation(ABC, Generic[Settings]):
    """One entry of the lab file. Creating it, and everything that takes no `Job`, only reads files."""

    kind: ClassVar[str]
    settings_type: ClassVar[type]  # A msgspec Struct with the keys of `[impl.NAME]`, less `kind`.
    needs_gpu: bool = False
    engine_has_batch_size: ClassVar[bool] = True  # If not, one engine serves every batch size.
    takes_precision: ClassVar[bool] = False  # Whether a list in --precision makes variants of it.
    # If so, `start` leaves processes on the cards, and a model's scenarios share them.
    keeps_running: ClassVar[bool] = False
    # If so, a stage that passes may leave its process on the cards for the next, until `stop`.
    keeps_loaded: ClassVar[bool] = False
    works_ahead: ClassVar[bool] = False  # Whether `work_ahead` is worth calling.
    # The runner sets these, once it is made.
    variation = Variation()
    entry_checksum = ""

    def __init__(self, name: str, settings: Settings, options: RunOptions, folder: Path) -> None:
        """`folder` is the lab file's, or the working folder. Bad settings raise `InputError`."""
        self.name = name
        self.settings = settings
        self.options = options
        self.folder = folder

    @abstractmethod
    def offers(self) -> Mapping[str, Sequence[str]]:
        """The models that get cells, each with its scenarios."""

    def stages(self, cell: Cell) -> Sequence[Stage]:
        """Those that this kind runs. The runner adds `answers` and `compliance`."""
        return ("preflight", "build", "harness")

    def proof_terms(self, cell: Cell) -> ProofTerms:
        return ProofTerms()

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        """The gates' answer, given `available` GPUs of this kind."""
        return Prediction("untested", f"{self.name} has no gates")

    def variant(self, cell: Cell) -> dict[str, str]:
        """What else decides this cell's result, such as size or precision. Reports show it."""
        return {}

    def versions(self) -> dict[str, str]:
        """Release, commit, image and libraries. Asked before the run and again after each cell."""
        return {}

    def side_effects(self) -> Sequence[str]:
        """What running this does to the host. Shown before the run."""
        return ()

    def needs(self, cell: Cell) -> Needs:
        return Needs()

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        """Preflight findings that are particular to this kind. With no cell, those of its set-up."""
        return ()

    def exclusive_resource(self) -> str | None:
        """Names something that only one cell on this host may use at a time, such as a checkout."""
        return None

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        return 4 * 3600.0 if stage in ("build", "accuracy") else 3600.0

    def default_batch_size(self, cell: Cell) -> int | None:
        """Where --fit-batch starts halving, or `None` if this cell takes no batch size."""
        return None

    @final
    def cell_for(self, model: str, scenario: str, gpu: Gpu, gpu_count: int) -> Cell:
        """With --batch-size, if this cell takes one."""
        cell = Cell(model, scenario, gpu, gpu_count)
        takes_batch = self.options.batch_size and self.default_batch_size(cell)
        return replace(cell, batch_size=self.options.batch_size) if takes_batch else cell

    def chosen_batch_size(self, cell: Cell) -> int | None:
        """The one that the user asked for, by a flag or a key. It is part of the cell's identity."""
        return cell.batch_size

    @final
    def cell_id(self, cell: Cell, card: int | None = None) -> str:
        place = cell.gpu.slug if card is None else f"{cell.gpu.slug}.{card}"
        parts = (self.name, cell.model, cell.scenario, place, self.variation.for_cell(cell).label)
        return "-".join(filter(None, parts))

    @property
    def stays_on_cards(self) -> bool:
        """If so, a model's scenarios share one lease, and `stop` is called before it ends."""
        return self.keeps_running or self.keeps_loaded

    @property
    def full_name(self) -> str:
        """Variants of a `matrix` may differ in their image or checkout, so each has versions of its own."""
        label = self.variation.matrix_label
        return f"{self.name}[{label}]" if label else self.name

    def default_queries(self, cell: Cell) -> int:
        """How many queries to run when --queries does not say."""
        return DEFAULT_QUERIES

    def server_qps(self, cell: Cell) -> float:
        """A query rate that this cell can keep up with."""
        return 10.0

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        """Everything of this kind's that could change the engine. Cells with equal keys share one build.

        The runner adds the implementation's name, the model, the batch size, the GPU kind and the driver.
        """
        return {"scenario": cell.scenario, "settings": repr(self.settings), **self.versions()}

    def caches_engines(self, cell: Cell) -> bool:
        """Whether `engine_key` is complete enough for an engine to be trusted in a later run."""
        return False

    def work_ahead(self, builds: Sequence[Cell], folder: Path, processes: int) -> None:
        """Starts, and does not wait for, what these coming builds can do with no GPU. `close` ends it.

        `folder` is new and empty. Each build must still work by itself, and be judged as if it had.
        """

    def build(self, job: Job) -> Sequence[Path]:
        """Builds the engine and returns its files. The runner requires them to be new, and not all empty."""
        raise StageFailure(f"{self.name} lists a build stage but has no build", category="bad-config")

    def start(self, job: Job) -> None:
        """With `keeps_running`, it ends each cell's build stage. Does nothing if the engine is up already."""

    def capabilities(self, job: Job) -> Sequence[Capability]:
        """Of what `start` has started."""
        return ()

    def stop(self) -> None:
        """Ends what has stayed on the cards, before they are given back or a failed stage is tried again."""

    def is_resident(self, pid: int) -> bool | None:
        """Whether a process that was on a card before the cell is the one under test. `None`: it may be."""
        return False

    @abstractmethod
    def harness(self, job: Job) -> Path:
        """Runs `job.load` and returns a folder in `job.work_dir` with LoadGen's logs, at any depth."""

    def accuracy(self, job: Job) -> Path:
        """Like `harness`, in accuracy mode. Raises `StageFailure` unless the answers are right."""
        raise StageFailure(f"{self.name} has no accuracy check", category="bad-config")

    def judge_accuracy(self, job: Job, results: Path) -> None:
        """Raises `StageFailure` unless the answers in this folder of LoadGen's logs are right.

        It is called once the run of `accuracy` has its proofs, so a GPU that it uses counts for nothing.
        """

    def accuracy_mode(self, job: Job) -> Path:
        """Like `accuracy`, but for `job.load.samples` only and with no scoring. TEST01 uses it."""
        raise StageFailure(f"{self.name} has no small accuracy run", category="bad-config")

    def probe(self, job: Job) -> None:
        """Runs a GPU probe. Raises `StageFailure` unless the numbers are right."""
        raise StageFailure(f"{self.name} has no probes", category="bad-config")

    def close(self) -> None:
        """Frees what was kept between cells, such as a container. Must end in a bounded time.

        More cells may follow, where another variant has had a turn.
        """
