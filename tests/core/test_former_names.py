"""Programs that were written against an earlier release still find what they import."""

from importlib import import_module

import pytest

# A module's former path, its present one, and what it offered.
MOVED = {
    "lab.assignments": ("slurm.assignments", "Assignment slug_of assign gpus_by_host ci_matrix"),
    "lab.engine_cache": (
        "engine_cache",
        "DEFAULT_LIMIT_GIB Stamp Manifest default_cache_dir digest EngineCache",
    ),
    "lab.jobs": ("slurm.jobs", "Night run_so_far"),
    "lab.leases": ("hardware.leases", "LOST_GPU_FIX Lease Leases"),
    "lab.results": ("slurm.results", "ANY_NODE gather"),
    "lab.resuming": ("slurm.resuming", "NightPlan save_plan load_plan is_complete"),
    "lab.slurm": ("slurm.commands", "SlurmError JobState FORGOTTEN Slurm"),
    "lab.submission": ("slurm.submission", "JOBS_FOLDER Submission prepare run_dir_of"),
}
RENAMED = {
    "execution.container.engine.Engine": "execution.container.engine.ContainerEngine",
    "implementations.mlc.home.Entry": "implementations.mlc.home.MlcCacheEntry",
    "implementations.mlc.stages.Stages": "implementations.mlc.stages.MlcStages",
    "implementations.nvidia.workload.Workload": "implementations.nvidia.workload.NvidiaWorkload",
    "implementations.server.entry.Entry": "implementations.server.entry.ServerEntry",
    "journal.Entry": "journal.JournalLine",
    "lab.engine_cache.Entry": "engine_cache.CachedEngine",
    "lab.jobs.Job": "slurm.jobs.SlurmJob",
    "runner.stages.Stages": "runner.work.CellWork",
    "workloads.registry.Entry": "workloads.registry.WorkloadEntry",
}
FORMER = RENAMED | {
    f"{former}.{name}": f"{present}.{name}"
    for former, (present, names) in MOVED.items()
    for name in names.split()
}


def find(path):
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"mlconform.{module}"), name)


@pytest.mark.parametrize("former", FORMER)
def test_a_former_name_gives_the_present_thing(former):
    assert find(former) is find(FORMER[former])
