"""Each model's files serve a harness, its answers are accepted, and wrong ones are not."""

import numpy as np
import pytest

from mlconform.errors import StageFailure
from mlconform.implementations.reference.harnesses import harnesses

_TYPES = {
    "3d-unet": "uint8",
    "sdxl": "uint8",
    "gptj": "int64",
    "llama2-70b": "int64",
    "mixtral-8x7b": "int64",
}


def passed_on(answers):
    return [*answers[1:], answers[0]]


def one_passed_on(answers):
    return [answers[1], *answers[1:]]


def halved(answers):
    return [answer[: len(answer) // 2] for answer in answers]


def changing(model, change):
    def apply(answers):
        return [
            change(np.frombuffer(each, _TYPES.get(model, "float32")).copy()).tobytes() for each in answers
        ]

    return apply


def with_one_value_wrong(values):
    values[len(values) // 2] = (values[len(values) // 2] + 1) % 3 if values.dtype == "uint8" else 77
    return values


def with_the_neighbours_boxes(answers):
    """Under each sample's own index, so that only the boxes can tell."""
    own, others = (
        [np.frombuffer(answer, "float32").reshape(-1, 7).copy() for answer in each]
        for each in (answers, passed_on(answers))
    )
    for mine, theirs in zip(own, others, strict=True):
        theirs[:, 0] = mine[0, 0]
    return [boxes.tobytes() for boxes in others]


@pytest.mark.parametrize("model", harnesses())
def test_only_the_right_answers_are_accepted(bench, model):
    cell = bench(model)
    results = cell.answer()
    assert "answers agree with the eager model's" in cell.judge(results)

    faults = [
        passed_on,
        one_passed_on,
        halved,
        changing(model, np.zeros_like),
        lambda each: [b""] * len(each),
    ]
    if model == "retinanet":
        faults.append(with_the_neighbours_boxes)
    elif model != "sdxl":
        faults.append(changing(model, with_one_value_wrong))
    for fault in faults:
        with pytest.raises(StageFailure) as failure:
            cell.judge(results, fault)
        assert failure.value.category == "accuracy", failure.value.reason


@pytest.mark.parametrize("model", ["resnet50", "retinanet"])
def test_one_lost_convolution_shows(bench, model):
    lose = "[m for n, m in model.named_modules() if n.endswith('layer2.0.conv2')][0].weight.data.zero_()"
    cell = bench(model, {"env": {"FAULT": lose}})
    results = cell.answer()
    with pytest.raises(StageFailure, match="eager model's"):
        cell.judge(results)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_rounding_is_no_wrong_answer_and_hides_none(bench, precision):
    cell = bench("gptj", precision=precision)
    results = cell.answer()
    assert f"--dtype={'float16' if precision == 'fp16' else 'bfloat16'}" in cell.log
    assert "All 4 answers agree" in cell.judge(results)
    with pytest.raises(StageFailure, match="differs from the eager model's"):
        cell.judge(results, passed_on)
