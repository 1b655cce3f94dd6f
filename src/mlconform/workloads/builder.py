"""Makes an engine: exports a workload's programs, and writes the weights and a manifest beside them."""

from pathlib import Path

import msgspec
from torch import nn

from mlconform.workloads import engine, exporting, recorded, weight_file
from mlconform.workloads.ahead import Handover
from mlconform.workloads.base import Tensors, Workload
from mlconform.workloads.progress import say
from mlconform.workloads.weight_file import Layout
from mlconform.workloads.weights import named_tensors


def build(workload: Workload, folder: Path, handover: Handover | None = None) -> list[str]:
    """Returns notes for the report."""
    buffers = workload.buffers()  # Before anything slow, so that a batch that cannot fit fails at once.
    say("Making the model")
    model = workload.model()
    weights = named_tensors(model)

    say("Writing the weights")  # First, since the programs may still be on their way.
    stored = {name: t for name, t in weights.items() if workload.checkpoint or workload.is_stored(name)}
    starts, size = weight_file.write(folder / engine.WEIGHTS_FILE, stored.values())
    offsets = dict(zip(stored, starts, strict=True))
    recorded.record(workload, folder)

    programs = _make_programs(workload, model, buffers, folder, handover)
    manifest = engine.Manifest(
        recipe=workload.recipe,
        checkpoint=str(workload.checkpoint) if workload.checkpoint else None,
        gain=workload.gain,
        weight_bytes=size,
        weights={name: engine.WeightRecord(Layout.of(t), offsets.get(name)) for name, t in weights.items()},
        buffers={name: Layout.of(tensor) for name, tensor in buffers.items()},
        programs=programs,
    )
    (folder / engine.MANIFEST_FILE).write_bytes(msgspec.json.encode(manifest))
    millions = sum(parameter.numel() for parameter in model.parameters()) / 1e6
    source = f"from {workload.recipe.weights}" if workload.checkpoint else "seeded"
    return [f"{millions:,.2f} million parameters, {source}. {workload.summary()}"]


def _make_programs(
    workload: Workload, model: nn.Module, buffers: Tensors, folder: Path, handover: Handover | None
) -> dict[str, engine.ProgramRecord]:
    """Adds their outputs to `buffers`."""
    if compiled := workload.recipe.format == "aoti":
        engine.configure_inductor(workload.recipe, workload.device)
    names = {id(tensor): name for name, tensor in named_tensors(model).items()}
    inputs = dict(buffers) if workload.programs_stand_alone else buffers
    records = {}
    for name, program in workload.programs(model).items():
        weights, path = named_tensors(program.module), engine.program_file(folder, name)
        outputs = handover.take(name, (weights, inputs), path) if handover else None
        if outputs is None:
            say(f"Exporting {name}")
            exported, outputs = exporting.export(program, weights, inputs)
            say(f"Saving {name}")
            exporting.save(exported, path, compiled=compiled)
        records[name] = engine.ProgramRecord(
            weights=[names[id(tensor)] for tensor in weights.values()],
            inputs=list(inputs),
            outputs=list(outputs),
        )
        buffers |= {n: out.zeros(workload.device) for n, out in outputs.items() if n not in buffers}
    return records
