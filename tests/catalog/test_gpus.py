import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.catalog import gpus
from mlconform.catalog.gpus import all_gpus, find_gpu, identify, require_gpu, satisfies
from mlconform.errors import InputError

# As NVML gives them, with MiB.
REAL_DEVICES = [
    ("Tesla P100-PCIE-12GB", 12288, "p100", 60),
    ("Tesla V100-SXM2-16GB", 16384, "v100", 70),
    ("Tesla V100-SXM2-32GB-LS", 32768, "v100", 70),
    ("Tesla V100S-PCIE-32GB", 32768, "v100s", 70),
    ("Tesla T4", 15360, "t4", 75),
    ("NVIDIA A10", 23028, "a10", 86),
    ("NVIDIA A10G", 23028, "a10g", 86),
    ("NVIDIA A100-PCIE-40GB", 40960, "a100-40gb", 80),
    ("NVIDIA A100 80GB PCIe", 81920, "a100-80gb", 80),
    ("NVIDIA A100-SXM4-80GB MIG 1g.10gb", 9728, "a100-mig-1g.10gb", 80),
    ("NVIDIA A100-SXM4-40GB MIG 1c.3g.20gb", 19968, "a100-mig-1c.3g.20gb", 80),
    ("NVIDIA A30 MIG 1g.6gb+me", 5952, "a30-mig-1g.6gb", 80),
    ("NVIDIA L4", 23034, "l4", 89),
    ("NVIDIA L40", 46068, "l40", 89),
    ("NVIDIA L40S", 46068, "l40s", 89),
    ("NVIDIA H20", 97871, "h20", 90),
    ("NVIDIA H100 80GB HBM3", 81559, "h100", 90),
    ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", 40192, "h100-mig-3g.40gb", 90),
    ("NVIDIA H100 PCIe", 81559, "h100-pcie", 90),
    ("NVIDIA H100 NVL", 95830, "h100-nvl", 90),
    ("NVIDIA H200", 143771, "h200", 90),
    ("NVIDIA H200 NVL", 143771, "h200-nvl", 90),
    ("NVIDIA GH200 480GB", 97871, "gh200", 90),
    ("NVIDIA GH200 144G HBM3e", 146831, "gh200-144gb", 90),
    ("NVIDIA B200", 183359, "b200", 100),
    ("NVIDIA GB200", 189471, "gb200", 100),
    ("NVIDIA B300 SXM6 AC", 275040, "b300", 103),
    ("NVIDIA RTX A6000", 49140, "rtx-a6000", 86),
    ("NVIDIA RTX 6000 Ada Generation", 49140, "rtx6000-ada", 89),
    ("Quadro RTX 6000", 24576, "quadro-rtx6000", 75),
    ("NVIDIA RTX 2000E Ada Generation", 16380, "rtx2000e-ada", 89),
    ("NVIDIA RTX PRO 6000 Blackwell Workstation Edition", 97887, "rtx-pro-6000", 120),
    ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", 97887, "rtx-pro-6000-max-q", 120),
    ("GeForce RTX 2080 Ti", 11264, "rtx2080-ti", 75),
    ("NVIDIA GeForce RTX 2070 with Max-Q Design", 8192, "rtx2070-laptop", 75),
    ("NVIDIA GeForce RTX 3060", 12288, "rtx3060", 86),
    ("NVIDIA GeForce RTX 3060 Laptop GPU", 6144, "rtx3060-laptop", 86),
    ("NVIDIA GeForce RTX 4070 Ti SUPER", 16376, "rtx4070-ti-super", 89),
    ("NVIDIA GeForce RTX 4090", 24564, "rtx4090", 89),
    ("NVIDIA GeForce RTX 4090 D", 24564, "rtx4090-d", 89),
    ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, "rtx4090-laptop", 89),
    ("NVIDIA GeForce RTX 5090", 32607, "rtx5090", 120),
    ("NVIDIA Thor", 125772, "jetson-thor", 110),
]


@pytest.mark.parametrize(("name", "mib", "slug", "sm"), REAL_DEVICES)
def test_a_real_name_finds_its_card(name, mib, slug, sm):
    listed = require_gpu(name)
    assert (listed.slug, listed.sm) == (slug, sm)
    assert listed.memory_gib == pytest.approx(mib / 1024, rel=0.1)
    device = identify(name, sm, mib / 1024)
    assert (device.slug, device.memory_gib) == (slug, mib / 1024)
    assert satisfies(device, slug)
    assert satisfies(device, name)


def test_every_published_name_and_slug_resolves(published_rows):
    for name, slug in {(row["gpu_name"], row["gpu_slug"]) for row in published_rows}:
        assert slug in all_gpus()
        assert require_gpu(name).slug == slug, name


def test_every_entry_answers_to_its_own_slug_and_name():
    for slug, gpu in all_gpus().items():
        spellings = (slug, slug.upper(), gpu.name, f"NVIDIA {gpu.name}")
        assert [find_gpu(spelling) for spelling in spellings] == [gpu] * 4


@pytest.mark.parametrize("spelling", ["RTX 4090", "rtx-4090", "rtx_4090", "4090", " GeForce RTX4090 24GB "])
def test_everyday_spellings(spelling):
    assert require_gpu(spelling).slug == "rtx4090"


def test_a_stated_size_chooses_among_those_sold():
    assert [require_gpu(name).memory_gib for name in ("v100", "v100-32gb", "RTX 3060 8GB")] == [16, 32, 8]


@pytest.mark.parametrize(
    "name",
    [
        "A1",
        "A100X",
        "L4S",
        "H1000",
        "RTX 4095",
        "RTX 4090 Ti",
        "A10-4Q",
        "A100 20GB",
        "A100 MIG 10gb",
        "",
        "-",
    ],
)
def test_a_near_neighbour_is_no_match(name):
    assert find_gpu(name) is None


def test_an_unknown_gpu_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'rtx4090'"):
        require_gpu("rtx40900")


def test_a_device_that_the_catalog_lacks_is_described_by_nvml():
    device = identify("NVIDIA Z900 (Engineering Sample)", 130, 64.0)
    assert (device.slug, device.sm, device.memory_gib) == ("z900-engineering-sample", 130, 64.0)
    assert satisfies(device, "NVIDIA Z900 (Engineering Sample)")
    assert not satisfies(device, "h100")


def test_the_catalog_fills_in_what_nvml_does_not_say():
    assert identify("Tesla V100-PCIE-32GB", None, None) == require_gpu("v100-32gb")


def test_jetsons_that_share_a_name_are_told_apart_by_memory():
    slugs = [identify("Orin (nvgpu)", 87, gib).slug for gib in (61.3, 29.9, 15.3)]
    assert slugs == ["agx-orin-64gb", "agx-orin-32gb", "orin-nx"]
    assert identify("Orin (nvgpu)", 87, None).memory_gib == 0


@pytest.mark.parametrize(
    ("name", "sm", "slug", "shares"),
    [
        ("NVIDIA Thor", 110, "jetson-thor", True),
        ("NVIDIA Tegra NVIDIA Thor", None, "jetson-thor", True),
        ("NVIDIA Tegra Orin (nvgpu)", None, "agx-orin-64gb", True),
        ("NVIDIA Graphics Device", 110, "graphics-device", True),
        ("NVIDIA Graphics Device", 107, "graphics-device", False),
    ],
)
def test_shared_memory_is_known_by_the_name_or_the_sm(name, sm, slug, shares):
    device = identify(name, sm, 61.3)
    assert (device.slug, device.unified_memory) == (slug, shares)


def test_no_sm_has_both_shared_memory_and_memory_of_its_own():
    shared, own = ({g.sm for g in all_gpus().values() if g.unified_memory is kind} for kind in (True, False))
    assert shared & own == set()


@pytest.mark.parametrize(
    ("name", "slug"),
    [
        ("NVIDIA VR200", "vr200"),
        ("GR200-288GB", "vr200"),
        ("NVIDIA RTX PRO 4500 Blackwell Server Edition", "rtx-pro-4500"),
        ("NVIDIA Jetson AGX Thor 128G", "jetson-thor"),
        ("NVIDIA RTX PRO 4500 Blackwell 32GB", "rtx-pro-4500"),
        ("NVIDIA GB10", "gb10"),
    ],
)
def test_the_gpus_of_v6_1_are_known(name, slug):
    assert require_gpu(name).slug == slug


@pytest.mark.parametrize(
    ("present", "asked", "expected"),
    [
        ("a100-80gb", "a100", True),
        ("a100-80gb", "A100 40GB", False),
        ("a100-80gb", "a10", False),
        ("a100-mig-1g.10gb", "a100", False),
        ("a100-80gb", "a100-mig-1g.10gb", False),
        ("v100-32gb", "v100", True),
        ("v100", "v100-32gb", False),
        ("h100-pcie", "h100", False),
        ("l40s", "l40", False),
        ("rtx4090-laptop", "rtx4090", False),
        ("agx-orin-64gb", "agx-orin", True),
        ("orin-nx", "agx-orin", False),
        ("h100", "cpu", False),
        ("cpu", "CPU", True),
    ],
)
def test_what_answers_to_a_request(present, asked, expected):
    assert satisfies(require_gpu(present), asked) is expected


@given(st.text(max_size=300) | st.sampled_from(["cpu", "..", "a100 mig 0g.0gb", "h100 0gb"]))
def test_any_device_name_gives_a_safe_slug(name):
    device = identify(name, 90, 80.0)
    assert re.fullmatch(r"[a-z0-9][a-z0-9.-]*", device.slug)
    assert not device.is_cpu


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('z9 = { name = "Z9", sm = 8.9, gib = 24 }', "z9: Expected `int`"),
        ('z9 = { name = "Z9", sm = 89, gb = 24 }', "z9: unknown key 'gb'. Did you mean 'gib'"),
        ('z9 = { name = "Z9", sm = 89, gib = 24, aliases = ["Tesla T4"] }', "already means t4"),
        ('"Z 9" = { name = "Z9", sm = 89, gib = 24 }', "rename 'Z 9'"),
    ],
)
def test_a_mistake_in_the_catalog_is_named(tmp_path, monkeypatch, line, message):
    (tmp_path / "gpus.toml").write_text(gpus._FILE.read_text() + line)
    monkeypatch.setattr(gpus, "_FILE", tmp_path / "gpus.toml")
    with pytest.raises(InputError, match=message):
        gpus._catalog.__wrapped__()


@pytest.mark.parametrize("spelling", ["t4-mig-1g.10gb", "rtx4090-mig-1g.10gb", "h100-mig-9g.900gb"])
def test_a_slice_that_cannot_exist_is_unknown(spelling):
    assert find_gpu(spelling) is None


def test_an_unknown_size_suggests_the_same_chip():
    with pytest.raises(InputError, match="h100-nvl"):
        require_gpu("h100-48gb")
