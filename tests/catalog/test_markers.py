import codecs

import pytest

from mlconform.catalog import gates
from mlconform.catalog.gpus import require_gpu
from mlconform.catalog.markers import load_markers, markers
from mlconform.catalog.models import Bounds, all_models, find_model
from mlconform.errors import InputError
from tests.support.suite import CHECKOUT

NEW_MODEL = '[model.vit]\ntitle = "ViT"\nscenarios = ["Offline"]\n'
SUBSET = "subset.Offline = { samples = 5, marks = { F1 = [2, 1] } }\n"
GATE = '[[impl.nvidia.gate]]\nreason = "because"\n'


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("GPT-J", "gptj"),
        ("bert-99.9", "bert"),
        ("Llama3_1-8B", "llama3.1-8b"),
        ("llama3_1-405b", "llama3.1-405b"),
        ("stable-diffusion-xl", "sdxl"),
        (" 3D UNet ", "3d-unet"),
        ("dlrm_v2", "dlrm-v2"),
        ("wan22-a14b", "wan-2.2-t2v-a14b"),
    ],
)
def test_a_model_answers_to_its_aliases(spelling, name):
    assert find_model(spelling).name == name


def test_a_mistyped_model_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'retinanet'"):
        find_model("retinaet")


def test_bounds_belong_to_their_scenario():
    assert find_model("resnet50").bounds("Server") == Bounds(latency_ms=15)
    assert find_model("resnet50").bounds("Offline") == Bounds()
    assert find_model("llama2-70b").bounds("Server") == Bounds(ttft_ms=2000, tpot_ms=200)
    assert find_model("llama2-70b").bounds("Interactive") == Bounds(ttft_ms=450, tpot_ms=40)
    assert [name for name, model in all_models().items() if model.percentile != 90] == ["pointpainting"]


def test_pass_marks_have_one_side_or_two():
    bert, sdxl = find_model("bert"), find_model("sdxl")
    assert bert.marks()["F1"].accepts(90.0)
    assert not bert.marks("99.9")["F1"].accepts(90.0)
    assert not bert.marks()["F1"].accepts(float("nan"))
    assert [sdxl.marks()["FID_SCORE"].accepts(value) for value in (22.9, 23.5, 24.0)] == [False, True, False]
    assert all(model.marks(target) for model in all_models().values() for target in model.accuracy)


@pytest.mark.parametrize(
    ("model", "metric", "mark"),
    [
        ("bert", "F1", 90.874 * 0.99),
        ("whisper", "ACCURACY", (100 - 2.0671) * 0.99),
        ("mixtral-8x7b", "TOKENS_PER_SAMPLE", 144.84 * 0.9),
        ("dlrm-v3", "DLRM_AUC", 0.78663 * 0.999),
    ],
)
def test_marks_are_not_rounded(model, metric, mark):
    assert find_model(model).marks()[metric].lowest == pytest.approx(mark, rel=1e-12)


def test_every_model_says_for_how_many_samples_its_marks_hold():
    assert [name for name, model in all_models().items() if not model.samples] == []


def test_loadgen_names_are_those_of_mlperf_conf():
    names = [find_model(name).loadgen_name for name in ("gptj", "sdxl", "llama3.1-8b")]
    assert names == ["gptj", "stable-diffusion-xl", "llama3_1-8b"]


def test_a_model_and_its_gate_are_an_edit_to_data(edit_markers):
    edit_markers(
        f'{NEW_MODEL}parameters = 5e9\n[[impl.builtin.offer]]\nmodels = ["vit"]\nprecisions = ["fp16"]\n'
        '[[impl.builtin.gate]]\nmodels = ["vit"]\nmin_sm = 80\nreason = "its kernels"'
    )

    def predict(gpu):
        return gates.predict("builtin", "vit", "Offline", require_gpu(gpu), 1)

    assert gates.offered("builtin")["vit"] == ("Offline",)
    assert predict("t4").reason == "needs SM 80 or newer; T4 is SM 75 (its kernels)"
    assert "9.3 weights" in predict("rtx3070").reason
    assert predict("l4").prediction == "untested"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (GATE + "min_sn = 80", r"\[impl.nvidia\] gate \d+: unknown key 'min_sn'. Did you mean 'min_sm'"),
        (GATE + "min_sm = 8.9", r"gate \d+: Expected `int"),
        (GATE + "min_sm = 8", r"gate \d+: .*>= 10"),
        (GATE + "min_memory_gib = nan", r"gate \d+: .*min_memory_gib"),
        (GATE, "it asks for nothing"),
        (GATE + "min_sm = 90\nmax_sm = 80", "is above `max_sm`"),
        (GATE + 'min_sm = 80\nmodels = ["gtpj"]', "unknown model 'gtpj'. Did you mean 'gptj'"),
        (GATE + "min_sm = 80\nmodels = []", "length >= 1"),
        (GATE + 'min_sm = 80\nexcept = ["brt"]', "Did you mean 'bert'"),
        (GATE + 'min_sm = 80\nprecision = "fp9"', "unknown precision 'fp9'"),
        (GATE + 'min_sm = 80\nsince = "v4.2"', "unknown release 'v4.2'"),
        (GATE + 'min_sm = 80\nsince = "v5.0"\nuntil = "v4.0"', "is later than `until`"),
        ("[[impl.nvidia.gate]]\nmin_sm = 80", "missing required field `reason`"),
        ('[[impl.builtin.gate]]\nmin_sm = 80\nreason = "x"\nsince = "v4.0"', "None is listed"),
        (NEW_MODEL + 'aliases = ["gpt_j"]', "'gpt_j' already means gptj"),
        (NEW_MODEL + 'aliases = ["offline"]', "cannot be a marker"),
        (NEW_MODEL.replace("Offline", "Ofline"), r"\[model.vit\].*Did you mean 'Offline'"),
        (NEW_MODEL.replace("Offline", "Server"), r"needs exactly `server = \{ latency_ms"),
        (NEW_MODEL + "server = { latency_ms = 5 }", "no such scenario"),
        (NEW_MODEL + "accuracy.99 = { F1 = [2, 1] }", "no F1 can pass"),
        (NEW_MODEL + SUBSET.replace("Offline", "Server"), "subset: unknown scenario 'Server'"),
        (NEW_MODEL + SUBSET + "accuracy.99 = { acc = 1 }", "the same metrics"),
        (NEW_MODEL + SUBSET + "accuracy.99 = { F1 = 1 }", "no F1 can pass"),
        (NEW_MODEL.replace("vit]", "llama4.1-9b]"), r'needs quotes: \[model."llama4.1-9b"\]'),
        ("[modle.vit]", "Did you mean 'model'"),
        ("[model.bert]", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_place(edit_markers, more, message):
    path = edit_markers(more)
    with pytest.raises(InputError, match=message) as error:
        all_models()
    assert str(path) in str(error.value)


@pytest.mark.parametrize("save", [lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.encode("utf-16")])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, save):
    path = tmp_path / "markers.toml"
    path.write_bytes(save((CHECKOUT / "markers.toml").read_text().replace("\n", "\r\n")))
    assert load_markers(path) == markers()
