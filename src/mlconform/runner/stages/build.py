"""Build: the cell has an engine, made now or by an earlier cell or run."""

from mlconform.records import StageRecord
from mlconform.runner.engines import CellEngine
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork


def _run(work: CellWork) -> StageRecord:
    work.release_engine()
    engine = work.engine = CellEngine(work.record.id, work.impl, work.cell, work.bench)
    show = work.bench.progress(f"{work.record.id} build")
    with engine.exclusively(lambda: show("waiting for another cell to build this engine")):
        if shared := engine.from_this_run():
            return shared
        from_cache: list[bool] = []
        result = work.as_job("build", lambda job: from_cache.append(engine.obtain(job)))
        result.cached = any(from_cache)
        if result.status == "pass" and not result.cached:
            result = _confirm_time(work, engine, result)
        if work.reservation and work.reservation.blame_card(result):
            engine.withdraw()  # Another card may do better, so the others build for themselves.
        elif result.status == "pass" or not work.will_retry:
            engine.share(result)
    return result


def _confirm_time(work: CellWork, engine: CellEngine, first: StageRecord) -> StageRecord:
    seconds = first.seconds or 0.0
    if not (reason := work.bench.usual_speeds.why_build_again(work.record, seconds)):
        return first
    second = work.as_job("build", lambda job: engine.obtain(job, afresh=True))
    second.notes.append(f"{reason} So it was built again, and the shorter time counts.")
    second.seconds, second.measured = min(seconds, second.seconds or 0.0), 2
    return second


STAGE = StageDefinition("build", _run, needs=("preflight",), retry_from="build", most_runs=2)
