"""The model and data files that a cell reads, how surely it does, and how to get each."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from mlconform.errors import InputError
from mlconform.files import read_text
from mlconform.implementations.nvidia.advice import setup_advice
from mlconform.implementations.nvidia.releases import V5_1
from mlconform.implementations.nvidia.starter import starting_precision
from mlconform.implementations.nvidia.supplies import Recipe, recipes, rows_of
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.implementations.protocol import Artifact


def artifacts(workload: NvidiaWorkload) -> list[Artifact]:
    return list(makers(workload))


def recipes_for(workload: NvidiaWorkload) -> list[Recipe]:
    split = workload.parallelism("tensor_parallelism") or workload.cell.gpu_count
    return recipes(workload.cell, workload.site.release, _precision(workload), split)


def makers(workload: NvidiaWorkload) -> dict[Artifact, Recipe | None]:
    """Each file that the cell reads, with the step that makes it."""
    site, steps = workload.site, recipes_for(workload)
    models = [step for step in steps if step.kind != "data"]
    data = [step for step in steps if step.kind == "data"]
    # A mount, or the user's container, may supply what is missing here.
    certain = not site.settings.container and not site.settings.mounts
    data_paths = list(_data_paths(workload, data))
    wanted = [
        *((path, sure, "model") for path, sure in _model_paths(workload, models)),
        *((path, sure and site.is_certain, "data") for path, sure in data_paths),
        *((file, False, "data") for path, _ in data_paths for file in _token_files(workload, path)),
        # Upstream's code fixes these, outside the scratch folder.
        *((path, False, "files") for step in steps for path in step.makes if Path(path).is_absolute()),
    ]
    found: dict[Path, tuple[Artifact, Recipe | None]] = {}
    for path, sure, what in wanted:
        if Path(path).is_absolute() and site.settings.uses_container:
            continue  # It names a place in the container.
        on_host, purpose = site.host_path(path), f"the {workload.benchmark.name} {what}"
        maker = _maker(path, steps)
        artifact = Artifact(on_host, purpose, _fix(workload, maker), certain and sure, what == "model")
        found.setdefault(on_host, (artifact, maker))
    return dict(found.values())


def _precision(workload: NvidiaWorkload) -> str:
    cell = workload.cell
    usual = starting_precision(cell.model, cell.gpu, workload.site.release)
    usual = usual or ("fp8" if workload.benchmark.llm or cell.model == "sdxl" else "int8")
    return workload.precision or ("fp16" if workload.high_accuracy and usual == "int8" else usual)


def _maker(path: str, steps: list[Recipe]) -> Recipe | None:
    """The step that makes this path. A config may also name a file in what it makes, or a folder above."""
    wanted = Path(path)
    made = [(Path(made), step) for step in steps for made in step.paths]
    exact = [step for place, step in made if place == wanted]
    near = [step for place, step in made if place in wanted.parents or wanted in place.parents]
    # The preprocessing of images writes each format into a folder beside the others.
    beside = [step for place, step in made if place.name == "int8_linear" and place.parent == wanted.parent]
    return next(iter(exact + near + beside), None)


def _fix(workload: NvidiaWorkload, step: Recipe | None) -> str:
    if step is None:
        how = ["The config names this path, and no step of NVIDIA's makes it. Put it there, or correct that."]
    else:
        run = f"In closed/NVIDIA, inside NVIDIA's container, run `{step.command}`." if step.command else ""
        how = [f"{step.title}.", step.note, run]
    return " ".join(filter(None, [*how, setup_advice(workload), "Check that --scratch is the right folder."]))


def _model_paths(workload: NvidiaWorkload, steps: list[Recipe]) -> Iterator[tuple[str, bool]]:
    """Each with whether the build is sure to read it."""
    if isinstance(configured := workload.setting("model_path"), str) and configured:
        # For a language model, it may be only the source of a checkpoint that is already quantized.
        if configured.startswith(("build/", "/")):
            yield configured, workload.site.is_certain and not workload.benchmark.llm
        return
    source = source_of(workload.site.root / "code" / workload.benchmark.name)
    for step in steps:
        yield from ((path, False) for path in step.spare if workload.site.host_path(path).exists())
        for path in _in_scratch(step):
            # With neither precision's file there, it does not matter which one the build would choose.
            is_chosen = not step.precisions or workload.precision is not None or _has_no_model(workload)
            yield path, is_chosen and _is_borne_out(path, workload, source)


def _has_no_model(workload: NvidiaWorkload) -> bool:
    made = (path for row in rows_of(workload.cell.model) for path in row.paths)
    folders = {"/".join(Path(path).parts[:3]) for path in made if path.startswith("build/models/")}
    found = (workload.site.host_path(folder).rglob("*") for folder in folders)
    return not any(
        path.is_file() and path.suffix not in (".txt", ".json") for paths in found for path in paths
    )


def _is_borne_out(path: str, workload: NvidiaWorkload, source: str) -> bool:
    """Submitters' copies rename these files, so something here must agree with our table."""
    parts = Path(path).parts
    if workload.site.is_certain:
        is_named = re.search(rf"{re.escape('/'.join(parts[-2:]))}/?['\"]", source)
        return bool(is_named and workload.configs)
    # With no code to go by, a scratch folder in upstream's layout shows a download that did not finish.
    return "build/models" not in source and workload.site.host_path("/".join(parts[:3])).is_dir()


def _data_paths(workload: NvidiaWorkload, steps: list[Recipe]) -> Iterator[tuple[str, bool]]:
    if workload.cell.model == "dlrm-v2":
        return  # Its harness derives the files of `tensor_path` when they are missing.
    configured = workload.setting("tensor_path")
    if isinstance(configured, str) and configured and not {"$", "\0"} & set(configured):
        yield from ((path, True) for path in configured.split(",") if path)
    else:
        yield from ((path, False) for step in steps for path in _in_scratch(step))


def _in_scratch(step: Recipe) -> list[str]:
    return [path for path in step.makes if not Path(path).is_absolute()]


def _token_files(workload: NvidiaWorkload, path: str) -> Iterator[str]:
    """From v5.1, a language model's `tensor_path` is the folder of these."""
    if workload.site.release >= V5_1 and workload.benchmark.llm and workload.site.host_path(path).is_dir():
        yield from (f"{path.rstrip('/')}/{name}.npy" for name in ("input_ids_padded", "input_lens"))


@cache
def source_of(folder: Path) -> str:
    texts = []
    for path in folder.glob("*/*.py"):
        with suppress(InputError):
            texts.append(read_text(path, limit_mib=1))
    return "\n".join(texts)
