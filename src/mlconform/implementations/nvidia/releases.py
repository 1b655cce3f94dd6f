"""How NVIDIA's code differs by release and by benchmark. Which GPUs can run what is in `markers.toml`."""

from dataclasses import dataclass
from math import gcd

from mlconform.errors import InputError, suggest


@dataclass(frozen=True, order=True)
class Release:
    name: str
    cuda: str  # Of the release's x86 image.
    batch_by_component: bool  # Whether `gpu_batch_size` is a dict.

    @property
    def legacy(self) -> bool:
        """Whether its configs are classes. A released name: our own code asks the release's layout."""
        return self <= V5_0


V3_1 = Release("v3.1", "12.2", batch_by_component=False)
V4_0 = Release("v4.0", "12.2", batch_by_component=False)
V4_1 = Release("v4.1", "12.4", batch_by_component=True)
V5_0 = Release("v5.0", "12.8", batch_by_component=True)
V5_1 = Release("v5.1", "12.9", batch_by_component=True)
V6_0 = Release("v6.0", "12.9", batch_by_component=True)
RELEASES = {release.name: release for release in (V3_1, V4_0, V4_1, V5_0, V5_1, V6_0)}

NOT_DRIVEN = (
    "mlconform recognises v6.1 and does not drive it: it is the package nv-mlpinf, which works in another "
    "way. Use v6.0 or earlier, test its server with --impl=trtllm (docs/servers.md), or wrap its commands "
    "in an entry of the kind `command`."
)


def find_release(spelling: str) -> Release:
    name = "v" + spelling.strip().lower().removeprefix("v")
    if name == "v6.1":
        raise InputError(NOT_DRIVEN)
    if name not in RELEASES:
        raise InputError(f"release '{spelling}' is not known. {suggest(name, RELEASES)}")
    return RELEASES[name]


@dataclass(frozen=True)
class Benchmark:
    name: str  # As `--benchmarks` takes it, and as folders of configs and engines are named.
    components: tuple[str, ...] = ()  # The keys of `gpu_batch_size`, if they are not just the name.
    harness: str = "Custom"  # Its default `HarnessType` up to v5.0.
    binary: str = ""  # The C++ harness in `build/bin`.
    llm: bool = False  # It runs on TensorRT-LLM, with tensor and pipeline parallelism.
    served: bool = False  # By default its harness is the client of a server.
    has_engine: bool = True
    two_targets: bool = False  # It has a 99.9% accuracy target beside the 99% one.
    plugins: tuple[str, ...] = ()  # Its own TensorRT plugins, as folders of `build/plugins`.

    @property
    def uses_trtllm(self) -> bool:
        return self.llm or self.name == "whisper"

    @property
    def is_split(self) -> bool:
        """Whether one engine spans a cell's GPUs. GPT-J's builder ignores a split."""
        return self.llm and self.name != "gptj"

    def batch_sizes(self, samples: int) -> dict[str, int]:
        """`gpu_batch_size` by component, for a batch of this many samples."""
        if self.name == "stable-diffusion-xl":
            # Guidance sends each prompt through twice, and upstream wants the decoder's batch to divide it.
            return {"clip1": 2 * samples, "clip2": 2 * samples, "unet": 2 * samples, "vae": gcd(samples, 8)}
        return dict.fromkeys(self.components or (self.name,), samples)

    def samples_in(self, batch_sizes: dict[str, int]) -> int:
        largest = max(batch_sizes.values())
        return max(largest // 2, 1) if "unet" in batch_sizes else largest


# By the model's name in `markers.toml`.
BENCHMARKS = {
    "resnet50": Benchmark("resnet50", harness="LWIS", binary="harness_default"),
    "retinanet": Benchmark(
        "retinanet",
        harness="LWIS",
        binary="harness_default",
        plugins=("NMSOptPlugin", "retinanetConcatPlugin"),
    ),
    "bert": Benchmark("bert", binary="harness_bert", two_targets=True),
    "rnnt": Benchmark("rnnt", binary="harness_rnnt", plugins=("RNNTOptPlugin",)),
    "3d-unet": Benchmark(
        "3d-unet",
        binary="harness_3dunet",
        plugins=("pixelShuffle3DPlugin", "conv3D1X1X1K4Plugin", "conv3D3X3X3C1K32Plugin"),
        two_targets=True,
    ),
    "dlrm-v2": Benchmark(
        "dlrm-v2", binary="harness_dlrm_v2", plugins=("DLRMv2EmbeddingLookupPlugin",), two_targets=True
    ),
    "gptj": Benchmark("gptj", binary="harness_llm", llm=True, two_targets=True),
    "sdxl": Benchmark("stable-diffusion-xl"),
    "llama2-70b": Benchmark("llama2-70b", binary="harness_llm", llm=True, two_targets=True),
    "mixtral-8x7b": Benchmark("mixtral-8x7b", binary="harness_llm", llm=True),
    "llama3.1-8b": Benchmark("llama3_1-8b", llm=True),
    "llama3.1-405b": Benchmark("llama3_1-405b", llm=True),
    "deepseek-r1": Benchmark("deepseek-r1", llm=True, served=True),
    "gpt-oss-120b": Benchmark("gpt-oss-120b", llm=True, served=True),
    "whisper": Benchmark("whisper", components=("encoder", "decoder")),
    "rgat": Benchmark("rgat", has_engine=False),
    "wan-2.2-t2v-a14b": Benchmark("wan22-a14b", has_engine=False),
    "qwen3-vl-235b-a22b": Benchmark("qwen3-vl-235b-a22b", has_engine=False),
}

# Upstream insists on the scenario's own field, although none of them shapes a run with no minimum duration
# but Server's. The values are the ones that we pass.
RATE_FIELDS = {
    "Offline": ("offline_expected_qps", 1),
    "Server": ("server_target_qps", 1),
    "Interactive": ("server_target_qps", 1),
    "SingleStream": ("single_stream_expected_latency_ns", 1_000_000),
    "MultiStream": ("multi_stream_expected_latency_ns", 1_000_000),
}


def upstream_names(model: str, scenario: str, release: Release) -> tuple[str, str]:
    """The values of `--benchmarks` and `--scenarios`."""
    name = BENCHMARKS[model].name
    if scenario == "Interactive" and release <= V5_0:
        return f"{name}-interactive", "Server"
    return name, scenario
