"""Build: the cell has an engine, made now or by an earlier cell or run. A server is also started."""

from mlconform.implementations.job import Job
from mlconform.records import StageRecord
from mlconform.runner.engines import CellEngine
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork


def _run(work: CellWork) -> StageRecord:
    work.release_engine()
    engine = work.engine = CellEngine(work.record.id, work.impl, work.cell, work.bench, work.record.gpu_uuids)
    show = work.bench.progress(f"{work.record.id} build")
    with engine.exclusively(lambda: show("waiting for another cell to build this engine")):
        if (shared := engine.from_this_run()) is None:
            return _build_and_share(work, engine)
    if shared.status != "pass" or not work.impl.keeps_running:
        return shared
    result = work.as_job("build", lambda job: _start(work, engine, job))
    if result.status == "pass":
        result.shared_with, result.cached = shared.shared_with, shared.cached
    return result


def _build_and_share(work: CellWork, engine: CellEngine) -> StageRecord:
    result = _build(work, engine)
    if result.status == "pass" and not result.cached:
        result = _confirm_time(work, engine, result)
    if work.reservation and work.reservation.blame_card(result):
        engine.withdraw()  # Another card may do better, so the others build for themselves.
    elif result.status == "pass" or not work.will_retry:
        engine.share(result)
    return result


def _build(work: CellWork, engine: CellEngine, *, afresh: bool = False) -> StageRecord:
    from_cache: list[bool] = []

    def step(job: Job) -> None:
        from_cache.append(engine.obtain(job, afresh=afresh))
        if work.impl.keeps_running:
            _start(work, engine, job)

    result = work.as_job("build", step)
    result.cached = any(from_cache)
    return result


def _start(work: CellWork, engine: CellEngine, job: Job) -> None:
    """A large model that has fallen back to the CPU would take hours to get through a run."""
    engine.lend_to(job)
    with work.on_the_gpu(job):
        work.impl.start(job)
    assert work.reservation
    with work.reservation.forgiving_programs():
        work.record.capabilities = list(work.impl.capabilities(job))


def _confirm_time(work: CellWork, engine: CellEngine, first: StageRecord) -> StageRecord:
    seconds = first.work_seconds
    if not (reason := work.bench.usual_speeds.why_build_again(work.record, seconds)):
        return first
    second = _build(work, engine, afresh=True)
    second.notes.append(f"{reason} So it was built again, and the shorter time counts.")
    second.seconds, second.measured = min(seconds, second.seconds or 0.0), 2
    return second


STAGE = StageDefinition("build", _run, needs=("preflight",), retry_from="build", most_runs=2)
