"""What must be built in a checkout before a cell can run, and with which commands.

`mlconform setup` prints these, and preflight names them as fixes.
"""

import re
import shlex

from mlconform.implementations.nvidia.releases import V3_1, V4_0, V4_1, V5_0, V5_1, V6_0
from mlconform.implementations.nvidia.workload import NvidiaWorkload

CMAKE_CACHE = "build/TRTLLM/cpp/build/CMakeCache.txt"

_SM_LINE = re.compile(r'build_wheel\.py.* -a="([^"$]+)"')
_SHIPPED_SMS = {V3_1: "90;89-real", V4_0: "90;89-real", V4_1: "90-real"}
# v6.0 has one image for each of these words, and none for the other models.
_IMAGE_WORDS = {
    "sdxl": "sdxl",
    "whisper": "whisper",
    "wan-2.2-t2v-a14b": "wan",
    "qwen3-vl-235b-a22b": "q3vl",
}
_DEPENDENCIES = {
    "3rdparty/trtllm": "NVIDIA/TensorRT-LLM",
    "3rdparty/mlc-inference": "mlcommons/inference",
    "3rdparty/mitten": "NVIDIA/mitten",
}


def compiled_sms(workload: NvidiaWorkload, *, as_shipped: bool = False) -> str | None:
    """What Makefile.build compiles TensorRT-LLM for, where a line of it fixes that for this cell."""
    site = workload.site
    if site.release not in _SHIPPED_SMS or not workload.benchmark.llm or workload.cell.gpu.unified_memory:
        return None
    if as_shipped or not site.root.exists():
        return _SHIPPED_SMS[site.release]
    makefile = site.checkout.text("Makefile.build")
    code = "\n".join(line for line in makefile.splitlines() if not line.lstrip().startswith("#"))
    return next(reversed(_SM_LINE.findall(code)), None)


def sm_line_command(workload: NvidiaWorkload, *, as_shipped: bool = False) -> str:
    """Empty if the line has the cell's GPU, or if no such line decides."""
    sms, sm = compiled_sms(workload, as_shipped=as_shipped), workload.cell.gpu.sm
    if sms is None or _includes(sms, sm):
        return ""
    return shlex.join(["sed", "-i", f's/-a="{sms}"/-a="{sms};{sm}-real"/', "Makefile.build"])


def built_for_others(workload: NvidiaWorkload) -> str:
    """The SMs of the last build of TensorRT-LLM, if the cell uses it and its GPU is not among them."""
    cache = workload.site.checkout.text(CMAKE_CACHE) if workload.benchmark.uses_trtllm else ""
    found = re.search(r"^CMAKE_CUDA_ARCHITECTURES:\w+=(\S+)", cache, re.MULTILINE)
    return found[1] if found and not _includes(found[1], workload.cell.gpu.sm) else ""


def build_command(workload: NvidiaWorkload) -> str:
    # Without the variable, reading the Makefile calls a host inside NVIDIA, with no timeout.
    return f"make {_build_arguments(workload)} EXTERNAL_USER=1"


def _build_arguments(workload: NvidiaWorkload) -> str:
    release, benchmark, gpu = workload.site.release, workload.benchmark, workload.cell.gpu
    if release >= V6_0:  # It has no target `build`: the image holds LoadGen and TensorRT-LLM.
        compiled = benchmark.binary and not benchmark.llm
        return "link_dirs" + " build_plugins build_harness" * bool(compiled)
    if workload.cell.model == "rgat" and release == V5_1:
        return "build INSTALL_RGAT_DEPS=1"
    if not benchmark.uses_trtllm:
        return "build"
    # Left to itself, the Makefile builds TensorRT-LLM only on some GPUs, and goes by the host's first.
    return "build BUILD_TRTLLM=1" + _architecture(workload) * (release >= V5_0 and bool(gpu.sm))


def image_variables(workload: NvidiaWorkload) -> str | None:
    """What `make prebuild` needs beyond the usual. `None` if the release has no image for the model."""
    release, model = workload.site.release, workload.cell.model
    if release == V4_1:  # It mounts these without defining them, and Docker refuses the empty names.
        return " SSH_KEY_MOUNT_PATH=/unused/ssh VSCODE_EXTENSION_MOUNT_PATH=/unused/vscode"
    if release < V6_0:
        return " INSTALL_RGAT_DEPS=1" * (model == "rgat" and release == V5_1)
    if not (word := "llama" if workload.benchmark.llm else _IMAGE_WORDS.get(model)):
        return None
    # Without FORCE_BUILD, it first asks a registry inside NVIDIA for a finished image.
    release_image = f" ENV=release FORCE_BUILD=1{_architecture(workload)}"
    return f" BENCHMARK={word}" + release_image * workload.benchmark.uses_trtllm


def dependencies(workload: NvidiaWorkload) -> dict[str, str]:
    """By folder, the command that clones what the published tree leaves out."""
    wanted = _DEPENDENCIES if workload.site.release >= V6_0 else {}
    return {
        name: f"git clone --depth 1 https://github.com/{repo}.git {name}" for name, repo in wanted.items()
    }


def harness_binary(workload: NvidiaWorkload) -> str:
    """Its path, if the cell's harness is compiled. From v5.0 that of the language models is in Python."""
    release, benchmark = workload.site.release, workload.benchmark
    if not benchmark.binary or workload.variant.harness != "custom" or (benchmark.llm and release >= V5_0):
        return ""
    return f"build/bin/{'harness_gpt' if benchmark.llm and release == V3_1 else benchmark.binary}"


def other_products(workload: NvidiaWorkload) -> dict[str, str]:
    """What else `build_command` leaves that the cell reads. Each path has what it is."""
    site, benchmark = workload.site, workload.benchmark
    products = {f"build/plugins/{name}": "a TensorRT plugin" for name in benchmark.plugins}
    if site.release < V6_0 and site.variables.get("ENV") != "release":  # That image has it in /opt.
        products["build/inference"] = "LoadGen's repository, whose tools the code imports when it starts"
    if site.release < V6_0 and benchmark.uses_trtllm:
        products["build/TRTLLM"] = "TensorRT-LLM, whose scripts build the engine"
    return products


def wheels(workload: NvidiaWorkload) -> dict[str, str]:
    """By module, the wheel that `make build` ends with. Its folders are there from the start."""
    if workload.site.release not in (V5_0, V5_1) or harness_binary(workload):
        return {}  # The harness is compiled last, and v6.0 has these in its image.
    trtllm = {"tensorrt_llm": "build/TRTLLM/build/tensorrt*.whl"} if workload.benchmark.uses_trtllm else {}
    return {**trtllm, "mlperf_loadgen": "build/inference/loadgen/*loadgen*.whl"}


def build_advice(workload: NvidiaWorkload) -> str:
    commands = [command for command in (sm_line_command(workload), build_command(workload)) if command]
    return (
        f"Run {', then '.join(f'`{command}`' for command in commands)} in {workload.site.root}, inside the "
        "container that will run the tests."
    )


def _includes(sms: str, sm: int) -> bool:
    return not sm or not {str(sm), "all", "native"}.isdisjoint(re.findall(r"\d+|[a-z]+", sms))


def _architecture(workload: NvidiaWorkload) -> str:
    return f" TRTLLM_BUILD_ARCH={workload.cell.gpu.sm}-real"
