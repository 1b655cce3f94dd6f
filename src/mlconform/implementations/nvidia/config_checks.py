"""What is wrong with the configs that a cell may use, or with all of the user's."""

import ast
from collections.abc import Collection, Iterator

from msgspec import structs

from mlconform.catalog.gpus import find_gpu
from mlconform.implementations.nvidia.advice import (
    config_advice,
    config_command,
    register_advice,
    severity,
)
from mlconform.implementations.nvidia.artifacts import source_of
from mlconform.implementations.nvidia.class_checks import check_classes
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Setting
from mlconform.implementations.nvidia.layouts.tables import TableLayout
from mlconform.implementations.nvidia.releases import V4_0, V5_1
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.starter import most_samples, starting_precision
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.records import Finding

# A zero or empty value of these is known to break a run. Of the others it is only suspect.
_FATAL_WHEN_EMPTY = frozenset(
    {
        *("gpu_batch_size", "gpu_res2res3_loop_count", "gpu_copy_streams", "precision", "input_dtype"),
        *("input_format", "tensor_path", "map_path", "model_path", "cache_file"),
    }
)
_NEVER_ZERO = (
    "_qps",
    "_latency_ns",
    "_parallelism",
    "_streams",
    "_count_override",
    "workspace_size",
    "active_sms",
)
# A paged KV cache holds sequences at their real lengths, and makes the rest wait. Upstream's own batch
# sizes reach this many times what would fit at full length.
_PAGED_ALLOWANCE = 8
# Their longest sequences are so far above the usual ones that a full-length sum says nothing.
_LONG_CONTEXT_MODELS = ("llama3.1-405b", "deepseek-r1", "gpt-oss-120b")
_STUB_FIX = "Delete these lines, so that the inherited values apply, or give them real values."
_LOOP_COUNT_NOTE = (
    " The batch size is divided by gpu_res2res3_loop_count, so that zero, not the batch size, is what ends "
    "the build with a ZeroDivisionError."
)


def check_all_configs(site: Site) -> Iterator[Finding]:
    """What is sure to break some cell. They are warnings here, since the other cells can still run."""
    for benchmark, scenario in site.configured_pairs():
        fatal = (
            finding
            for finding in check_users_configs(site, benchmark, scenario)
            if finding.severity == "error"
        )
        yield from _unless_doubtful(fatal, is_doubtful=True)


def check_users_configs(site: Site, benchmark: str, scenario: str) -> Iterator[Finding]:
    """Every config that the user may have written for the pair, whichever GPU it is for."""
    for file in site.config_files(benchmark, scenario):
        yield from _file_findings(site, file)
        for config in file.configs:
            # A run does not use the Triton class that the generator adds, unless it is asked to.
            if site.layout.is_users(file.path) and config.variant.harness == "custom":
                yield from _config_findings(site, benchmark, config, site.flags)


def check_workload(workload: NvidiaWorkload) -> Iterator[Finding]:
    site = workload.site
    if workload.cell.gpu.is_cpu:  # There is no GPU to choose among the configs by.
        yield from check_users_configs(site, workload.name, workload.scenario)
        return
    # Each system's file is a doubt where a run imports only one, and we may not know which.
    files = [] if workload.generated else workload.files
    for file in files:
        is_doubtful = not site.layout.registers_systems and len(files) > 1
        yield from _unless_doubtful(_file_findings(site, file), is_doubtful)
    overridden = {*site.flags, *(["gpu_batch_size"] if workload.cell.batch_size else [])}
    by_config = [list(_config_findings(site, workload.name, each, overridden)) for each in workload.configs]
    one_may_work = any(all(finding.severity != "error" for finding in findings) for findings in by_config)
    for findings in by_config:
        yield from _unless_doubtful(iter(findings), one_may_work)
    if not workload.configs and not any(file.is_broken for file in files):
        yield _no_config(workload)
    yield from _lacking_fields(workload)
    yield from _oversized_batch(workload)


def _unless_doubtful(findings: Iterator[Finding], is_doubtful: bool) -> Iterator[Finding]:
    return (structs.replace(finding, severity="warning") if is_doubtful else finding for finding in findings)


def _no_config(workload: NvidiaWorkload) -> Finding:
    site, cell = workload.site, workload.cell
    # Upstream goes by PCI id, so a GPU whose name we do not know may still be one of its own.
    certain = site.is_certain and (
        bool(site.system_name) or (site.systems.is_complete and bool(find_gpu(cell.gpu.slug)))
    )
    gpus = f"{cell.gpu_count} x {cell.gpu.name}"
    if site.layout.registers_systems and site.systems.by_name and not workload.systems:
        message = f"No system with {gpus} is registered in {site.root}, so NVIDIA's code would do nothing."
        return Finding(severity(certain), "unknown-system", message, register_advice(workload))
    certain &= all(file.is_exact for file in workload.files)
    certain &= site.release < V5_1 or not workload.files  # From then on, flags alone can make up a config.
    certain &= "config_ver" not in site.flags
    message = f"{site.root} has no config for {workload} on {site.system_name or gpus}."
    system = workload.systems[0].name if len(workload.systems) == 1 else ""
    return Finding(severity(certain), "bad-config", message, config_advice(workload, system))


def _lacking_fields(workload: NvidiaWorkload) -> Iterator[Finding]:
    """Warnings, since a base class that we do not follow may set them."""
    site, configs = workload.site, workload.configs
    are_users_classes = all(
        site.layout.is_users(c.path) and c.is_exact and c.name != "EXPORTS" for c in configs
    )
    if not (configs and are_users_classes):
        return
    needed = [] if workload.cell.batch_size else ["gpu_batch_size"]
    is_llm_on_a_card = workload.benchmark.llm and not workload.cell.gpu.unified_memory
    if is_llm_on_a_card and "Only fp8 supported" in source_of(site.root / "code" / workload.benchmark.name):
        needed.append("use_fp8")
    for name in needed:
        if name not in site.flags and all(c.get(name) is None or c.get(name) is False for c in configs):
            message = (
                f"{configs[0].path}:{configs[0].line} does not set {name}, and no engine is built without it."
            )
            yield Finding("warning", "bad-config", message, f"Set it as `{config_command(workload)}` does.")


def _oversized_batch(workload: NvidiaWorkload) -> Iterator[Finding]:
    cell = workload.cell
    size = cell.batch_size or workload.configured_batch_size
    precision = workload.precision or starting_precision(cell.model, cell.gpu, workload.site.release)
    are_upstreams = workload.configs and not any(
        workload.site.layout.is_users(c.path) for c in workload.configs
    )
    if are_upstreams and not cell.batch_size:
        return
    if not (size and precision) or cell.model in _LONG_CONTEXT_MODELS:
        return
    most = most_samples(cell, precision, workload.gpus_per_engine or cell.gpu_count)
    is_paged = (workload.benchmark.llm or cell.model == "whisper") and workload.site.release >= V4_0
    if most is not None and size > most * (_PAGED_ALLOWANCE if is_paged else 1):
        settings = [c.settings["gpu_batch_size"] for c in workload.configs if "gpu_batch_size" in c.settings]
        where = f" ({settings[0].path.parent}/{settings[0]})" if settings and not cell.batch_size else ""
        yield Finding(
            "warning",
            "gpu-memory",
            f"A batch size of {size}{where} is unlikely to fit the {cell.gpu.memory_gib:.0f} GiB of "
            f"{cell.gpu.name}, which hold about {most} full-size samples of {cell.model}.",
            f"Lower gpu_batch_size, or run with --fit-batch. `{config_command(workload)}` suggests a size.",
        )


def _config_findings(
    site: Site, benchmark: str, config: Config, overridden: Collection[str]
) -> Iterator[Finding]:
    settings = sorted(
        (each for each in config.settings.values() if each.name not in overridden), key=lambda each: each.line
    )
    empty = [each for each in settings if _is_empty(each.value)]
    fatal = [each for each in empty if each.name in _FATAL_WHEN_EMPTY]
    suspect = [
        each
        for each in empty
        if each not in fatal and _looks_unfilled(each) and site.layout.is_users(each.path)
    ]
    for group, certain, verdict in ((fatal, config.is_exact, "break"), (suspect, False, "may break")):
        for path in dict.fromkeys(each.path for each in group):
            stubs = [each for each in group if each.path == path]
            message = f"{path} has zero or empty fields that {verdict} the run: {', '.join(map(str, stubs))}."
            message += _LOOP_COUNT_NOTE * any(each.name == "gpu_res2res3_loop_count" for each in stubs)
            yield Finding(severity(certain), "bad-config", message, _STUB_FIX)
    for each in settings:
        if each.name == "gpu_batch_size" and each not in empty:
            yield from _wrong_batch_type(site, config, each)
            yield from _unknown_components(site, benchmark, config, each)


def _looks_unfilled(setting: Setting) -> bool:
    """Zero is a real choice for many fields, but not for a rate or a count, nor as the generator's stub."""
    return setting.annotated or setting.name.endswith(_NEVER_ZERO)


def _is_empty(value: object) -> bool:
    if isinstance(value, dict):
        return not value or (
            all(type(size) is int for size in value.values()) and any(size <= 0 for size in value.values())
        )
    return not isinstance(value, bool) and value in (0, "")


def _wrong_batch_type(site: Site, config: Config, setting: Setting) -> Iterator[Finding]:
    release = site.release
    if release.batch_by_component and isinstance(setting.value, int):
        wanted, example = "a dict by component", f"{{'COMPONENT': {setting.value}}}"
    elif not release.batch_by_component and isinstance(setting.value, dict):
        wanted, example = "a whole number", "8"
    else:
        return
    yield Finding(
        severity(config.is_exact),
        "bad-config",
        f"{setting.path.parent}/{setting} has the wrong type: {release.name} takes {wanted}.",
        f"Write it as {example}. `mlconform config` prints a config in this release's format.",
    )


def _unknown_components(site: Site, benchmark: str, config: Config, setting: Setting) -> Iterator[Finding]:
    if not isinstance(setting.value, dict) or not (known := site.components(benchmark)):
        return
    if unknown := [key for key in setting.value if isinstance(key, str) and key.lower() not in known]:
        yield Finding(
            severity(config.is_exact),
            "bad-config",
            f"{setting.path.parent}/{setting} names {unknown[0]!r}, which is no component of {benchmark}.",
            f"Its components are: {', '.join(dict.fromkeys(known.values()))}.",
        )


def _file_findings(site: Site, file: ConfigFile) -> Iterator[Finding]:
    """What stops the whole file from being imported, whichever of its configs is wanted."""
    if file.problem:
        fix = (
            "Correct it there, and save it as UTF-8." if file.is_broken else "Check the file and its rights."
        )
        yield Finding(severity(file.is_broken), "bad-config", f"{file.problem}.", fix)
    elif isinstance(site.layout, TableLayout):
        if not file.configs and file.source and any(isinstance(s, ast.ClassDef) for s in file.source.body):
            message = f"{file.path} holds classes, but {site.release.name} reads an EXPORTS table."
            yield Finding("warning", "bad-config", message, "`mlconform config` prints one in that format.")
    elif site.layout.is_users(file.path):
        yield from check_classes(site, file)
