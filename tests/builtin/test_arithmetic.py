"""The pieces that judge numbers, and the probes."""

import json

import pytest

from mlconform.errors import StageFailure
from mlconform.implementations.builtin import Probes
from mlconform.workloads.registry import PROBES

torch = pytest.importorskip("torch")
np = pytest.importorskip("numpy")
accuracy = pytest.importorskip("mlconform.workloads.accuracy")
probes = pytest.importorskip("mlconform.workloads.probes")
signals = pytest.importorskip("mlconform.workloads.signals")
weight_file = pytest.importorskip("mlconform.workloads.weight_file")

CPU = torch.device("cpu")


def noise(seed, rows=1):
    return np.random.default_rng(seed).standard_normal((rows, 200)).astype(np.float32)


def comparison(sample, given, wanted, shortfall=0.0):
    return accuracy.Comparison(sample, given, wanted, np.full(len(given), shortfall, np.float32))


def test_the_error_is_relative_and_the_worst_rows():
    wanted = noise(0, rows=2) * [[1000], [1]]

    assert accuracy.judge([comparison(0, wanted * [[1], [1.005]], wanted)], 1e-2) == pytest.approx(5e-3)
    with pytest.raises(StageFailure, match=r"relative error 2\.0e-02"):
        accuracy.judge([comparison(0, wanted * [[1], [1.02]], wanted)], 1e-2)


def test_a_constant_answer_fails_even_within_the_tolerance():
    common = noise(0)
    constant = [comparison(sample, common, common + 0.001 * noise(sample + 1)) for sample in range(2)]

    with pytest.raises(StageFailure, match="does not depend on the input"):
        accuracy.judge(constant, 1e-2)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf])
def test_a_reference_that_says_nothing_passes_nothing(value):
    same = np.full((1, 10), value, np.float32)

    with pytest.raises(StageFailure, match="reference itself"):
        accuracy.judge([comparison(0, same, same)], 1e-2)


def test_a_near_tie_passes_and_a_wrong_token_does_not():
    logits = noise(0)

    assert accuracy.judge([comparison(0, logits, logits, shortfall=0.004)], 1e-2) == pytest.approx(1e-3)
    with pytest.raises(StageFailure):
        accuracy.judge([comparison(0, logits, logits, shortfall=0.2)], 1e-2)


def test_a_rerouted_token_passes_and_a_garbled_one_does_not():
    wanted = noise(0, rows=5)
    rerouted, garbled = wanted.copy(), wanted.copy()
    rerouted[3] += 0.2 * noise(1)[0]
    garbled[3] = noise(1)[0]

    assert accuracy.judge([comparison(0, rerouted, wanted)], 1e-2, routed=True) == 0
    with pytest.raises(StageFailure):
        accuracy.judge([comparison(0, garbled, wanted)], 1e-2, routed=True)


def test_a_sample_with_no_answer_fails(tmp_path):
    entries = [{"qsl_idx": 0, "data": "0000803F"}, {"qsl_idx": 1, "data": ""}]
    (tmp_path / "mlperf_log_accuracy.json").write_text(json.dumps(entries))

    with pytest.raises(StageFailure, match="2 of 3 samples have no answer"):
        accuracy.read_answers(tmp_path, 3)


@pytest.mark.parametrize("length", [1022, 50_000, 1021 * 64])
def test_a_digest_keeps_distances_and_misses_no_value(length):
    output = torch.randn(1, length, generator=torch.Generator().manual_seed(length)) + 5
    changed = output.clone()
    changed[0, -1] += 100

    assert signals.digest(output).norm().item() == pytest.approx(output.norm().item(), rel=0.1)
    assert (signals.digest(changed) - signals.digest(output)).norm().item() == pytest.approx(100, rel=1e-3)


def test_weights_come_back_with_their_values_and_layouts(tmp_path):
    tensors = [
        torch.tensor(3),
        torch.randn(7).bfloat16(),
        torch.randn(5, 3, 2, 2).to(memory_format=torch.channels_last),
        torch.randn(2100, 2100)[1:],  # Several pieces, and not at the start of its storage.
        torch.arange(4).expand(2, 4),
    ]
    offsets, size = weight_file.write(tmp_path / "weights", tensors)
    block = weight_file.read(tmp_path / "weights", size, CPU)

    for tensor, offset in zip(tensors, offsets, strict=True):
        loaded = weight_file.Layout.of(tensor).view(block, offset)
        assert torch.equal(loaded, tensor)
        assert loaded.stride() == tensor.stride()


def test_the_probe_suite_runs_on_the_cpu(conform):
    result = conform("--impl=probes", "--gpu=cpu")

    statuses = {cell["model"]: cell["status"] for cell in result.cells}
    assert statuses == dict.fromkeys(PROBES, "pass") | {"tf32": "unsupported"}, result.out


def test_a_device_that_ignores_tf32_does_not_pass_its_probe(bench):
    with pytest.raises(StageFailure, match="ran in plain fp32") as caught:
        bench("tf32", kind=Probes).run("probe")

    assert caught.value.category == "unsupported-arch"


@pytest.mark.parametrize("name", PROBES)
@pytest.mark.parametrize("factor", [2, float("nan")])
def test_one_wrong_row_fails_each_probe(monkeypatch, name, factor):
    execute, tolerance = probes.PROBES[name]

    def faulty(device):
        result, exact = execute(device)
        result = result.double()
        result[..., 17, :] *= factor
        return result, exact

    monkeypatch.setitem(probes.PROBES, name, (faulty, tolerance))
    with pytest.raises(StageFailure, match="wrong numbers"):
        probes.run(name, CPU)


@pytest.mark.parametrize("least_shard", [700, 4096, 100_000])
def test_weights_in_shards_come_back_whole_and_a_damaged_shard_is_named(tmp_path, monkeypatch, least_shard):
    monkeypatch.setattr(weight_file, "_LEAST_SHARD_BYTES", least_shard)
    monkeypatch.setattr(weight_file, "_PIECE_BYTES", 1000)
    random = torch.Generator().manual_seed(least_shard)
    tensors = [torch.randn(length, generator=random) for length in (1, 3000, 17, 128, 40_000, 5)]
    path = tmp_path / "weights.bin"

    offsets, size = weight_file.write(path, tensors)
    block = weight_file.read(path, size, CPU)

    for tensor, offset in zip(tensors, offsets, strict=True):
        assert torch.equal(weight_file.Layout.of(tensor).view(block, offset), tensor)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) == size
    (tmp_path / "weights.1.bin").write_bytes(b"short")
    with pytest.raises(EOFError, match=r"weights\.1\.bin is cut short"):
        weight_file.read(path, size, CPU)
