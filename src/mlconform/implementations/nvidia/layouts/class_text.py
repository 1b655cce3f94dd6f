"""Writes a starting config as classes, and the system that goes with it outside the checkout."""

from mlconform.implementations.nvidia.releases import RATE_FIELDS, V4_1, V5_0
from mlconform.implementations.nvidia.sizing import Code, Start

ANY_SYSTEM = "MATCHED_SYSTEM"
STAND_IN_MARK = "mlconform: no config that ships applies to this machine"


def in_the_checkout(start: Start) -> str:
    """A `custom.py` beside upstream's own configs, for a system that the user has registered."""
    return "from . import *\n" + _classes(start, "", f"KnownSystem.{start.system}")


def outside_the_checkout(start: Start) -> str:
    """A `custom.py` for whichever system upstream takes the machine for, since its own are matched first."""
    reset = "ConfigRegistry._reset()  # Or a config that ships for the same system would clash with this.\n"
    return _imports(start) + reset + _classes(start, "stock.", ANY_SYSTEM)


def unless_one_ships(start: Start, target: str, module: str) -> str:
    """A `custom.py` that imports `module` only if upstream has no config of its own for the machine."""
    base = f"stock.{start.names[1]}GPUBaseConfig"
    variant = f"HarnessType.{start.benchmark.harness}, AccuracyTarget.{target}"
    return f"""{_imports(start)}base = {base}
if not ConfigRegistry.get(base.benchmark, base.scenario, {ANY_SYSTEM}, {variant}):
    print({STAND_IN_MARK!r}, flush=True)
    import_module({f".{module}"!r}, __package__)
"""


def this_machine(system: str) -> str:
    """Its key is not the system's name, since one such as L4x1 would replace upstream's system."""
    return f"""# Registers whichever machine it is read on, with the GPUs that are visible there.
from code.common.systems.systems import SystemConfiguration

machine = SystemConfiguration.detect(no_auto_numa=True)
machine.set_id({system!r})
custom_systems = {{"THIS_MACHINE": machine}}
"""


def _imports(start: Start) -> str:
    return f"""from importlib import import_module

from code.common.systems.system_list import {ANY_SYSTEM}
from configs.configuration import *

stock = import_module({".".join(("configs", *start.names))!r})
"""


def _classes(start: Start, package: str, system: str) -> str:
    name = start.system.upper()
    harness = f"HarnessType.{start.benchmark.harness}"
    register = f"@ConfigRegistry.register({harness}, AccuracyTarget.{{}}, PowerSetting.MaxP)"
    lines = ["", "", register.format("k_99"), f"class {name}({package}{start.names[1]}GPUBaseConfig):"]
    lines += [
        f"    {field} = {value!r}"
        for field, value in {"system": Code(system), **_class_fields(start)}.items()
    ]
    if start.benchmark.two_targets:
        stricter = {"bert": "precision = 'fp16'"}
        if start.release >= V4_1:
            stricter["dlrm-v2"] = "interaction_op_precision = 'fp16'"
        lines += ["", "", register.format("k_99_9"), f"class {name}_HighAccuracy({name}):"]
        lines.append(f"    {stricter.get(start.cell.model, 'pass')}")
    return "\n".join(lines) + "\n"


def _class_fields(start: Start) -> dict[str, object]:
    sizes = start.benchmark.batch_sizes(start.batch_size)
    field, rate = RATE_FIELDS[start.cell.scenario]
    fields: dict[str, object] = {
        "gpu_batch_size": sizes if start.release.batch_by_component else start.batch_size,
        field: rate,
    }
    if start.benchmark.llm and start.release == V5_0:
        fields["precision"] = start.precision
        fields["trtllm_checkpoint_flags"] = start.checkpoint_flags
        fields["trtllm_build_flags"] = {
            "tensor_parallelism": start.split,
            "pipeline_parallelism": 1,
        }
    elif start.benchmark.llm:
        fields |= {"use_fp8": True} if start.precision == "fp8" else {}
        fields["tensor_parallelism"] = start.split
    elif start.cell.model == "sdxl" and start.release.batch_by_component:
        fields["precision"] = start.precision
    elif start.cell.model == "dlrm-v2":
        fields["embedding_weights_on_gpu_part"] = start.share_of_tables
    return fields
