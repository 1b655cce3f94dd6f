"""The pytest front. The hooks here only decide which of the plugin's parts this process needs.

`mlconform run` imports this before pytest does, and pytest would warn of that but for: PYTEST_DONT_REWRITE
"""

from pathlib import Path

import pytest

from mlconform.errors import InputError
from mlconform.hardware.inventory import discover
from mlconform.hardware.targets import choose_targets
from mlconform.lab.labfile import load_lab
from mlconform.plugin import configuration, flags, markers
from mlconform.plugin.assertions import assert_passed, assert_proven
from mlconform.plugin.closed_pipe import ClosedPipe
from mlconform.plugin.collection import Collection
from mlconform.plugin.execution import Execution
from mlconform.plugin.interrupts import Interrupts
from mlconform.plugin.progress import DEFAULT_HEARTBEAT_SECONDS, Progress
from mlconform.plugin.recording import PLACEMENTS_FILE, Recording
from mlconform.redaction import redact
from mlconform.runner.cell_run import CellRun
from mlconform.runner.plan import make_plan
from mlconform.runner.state import RunState

__all__ = ["CellRun", "assert_passed", "assert_proven"]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("mlconform", "mlconform (write flags as --name=value)")
    for flag in flags.FLAGS:
        flag.add_to(group.addoption)
    parser.addini(configuration.PACKAGED_RUN, "set by `mlconform run`", type="bool", default=False)


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    """`-n auto` is a worker for each GPU."""
    if not configuration.is_conformance_run(config):
        return None
    try:
        targets = choose_targets(flags.split_names(config.option.mlconform_gpu or []), discover())
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
    return max(sum(len(target.devices) or target.gpu.is_cpu for target in targets), 1)


# Last, so that the markers of every other plugin are known when we check `-m`.
@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    if configuration.is_conformance_run(config) and not config.option.help:
        try:
            _configure(config)
        except InputError as error:
            raise pytest.UsageError(redact(str(error))) from None


@pytest.fixture
def cell() -> CellRun:
    """Gives way to the real one in a conformance run, and elsewhere says why there is none."""
    pytest.fail(
        "`cell` is for tests in or below a folder named `suites`. Move this test there.", pytrace=False
    )


def _configure(config: pytest.Config) -> None:
    worker_input = getattr(config, "workerinput", None)
    if worker_input:
        request = configuration.decode_request(worker_input["mlconform"])
        discover()  # For its side effect: each process initialises NVML for itself.
    else:
        request = configuration.make_request(config)
    lab = load_lab(request.lab_file)
    plan = make_plan(request, lab)
    markers.register_markers(config, plan)
    markers.respell_expression(config)

    interrupts = Interrupts()
    placements_file = Path(worker_input[PLACEMENTS_FILE]) if worker_input else None
    parts: list[object] = [
        interrupts,
        Collection(request, plan, placements_file),
        Execution(request, lab, plan),
    ]
    if worker_input:
        interrupts.follow_controller(RunState(request.run_dir))
    else:
        if lab.signatures:
            from mlconform.diagnosis import check_signature_files

            check_signature_files(lab.signatures)
        heartbeat = config.option.mlconform_heartbeat or DEFAULT_HEARTBEAT_SECONDS
        parts += [
            Recording(config, request, lab, plan, interrupts),
            Progress(RunState(request.run_dir), heartbeat),
        ]
        if config.pluginmanager.get_plugin("terminalreporter"):
            parts.append(ClosedPipe(config))
        _leave_failures_to_our_summary(config)
    for part in parts:
        config.pluginmanager.register(part, f"mlconform-{type(part).__name__.lower()}")


def _leave_failures_to_our_summary(config: pytest.Config) -> None:
    """pytest would print each failure twice more. `--tb` and `-r` still bring those back."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and config.option.tbstyle == "auto" and config.option.reportchars == "fE":
        terminal.summary_failures = lambda: None
        terminal.reportchars = terminal.reportchars.replace("f", "")
