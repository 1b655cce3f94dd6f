"""The names that tests and kinds of implementation may rely on. docs/extending.md shows their use."""

from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import InputError, StageFailure
from mlconform.execution.command import Command
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Artifact, Implementation, KnownFault, Needs, ProofTerms
from mlconform.loadgen.settings import Load
from mlconform.options import RunOptions
from mlconform.plugin.assertions import assert_passed, assert_proven
from mlconform.records import (
    Capability,
    CellRecord,
    Check,
    Device,
    Finding,
    Gpu,
    LoadgenVerdict,
    Prediction,
    Proof,
    Report,
    Stage,
    StageRecord,
)
from mlconform.report import load_run
from mlconform.runner.cell_run import CellRun, Outcome

__all__ = [
    "AnswerFormat",
    "Artifact",
    "Capability",
    "Cell",
    "CellRecord",
    "CellRun",
    "Check",
    "Command",
    "Device",
    "Finding",
    "Gpu",
    "Implementation",
    "InputError",
    "Job",
    "KnownFault",
    "Load",
    "LoadgenVerdict",
    "Needs",
    "Outcome",
    "Prediction",
    "Proof",
    "ProofTerms",
    "Report",
    "RunOptions",
    "Stage",
    "StageFailure",
    "StageRecord",
    "assert_passed",
    "assert_proven",
    "load_run",
]
