"""The rules on answers, on logs that are made up."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mlconform.answers import agreement, sketches
from mlconform.catalog.models import all_models, find_model
from mlconform.errors import InputError
from mlconform.loadgen.logs import LoggedAnswer, logged_answers

SAMPLES = [0, 1, 2, 3, 2, 0, 3, 1]
seeds = st.integers(0, 2**32 - 1)


def read(model, answers, samples=SAMPLES):
    logged = [LoggedAnswer(sample, answer.tobytes()) for sample, answer in zip(samples, answers, strict=True)]
    return sketches.read(logged, find_model(model).answers)


def flaw_in(model, answers):
    reading = read(model, answers)
    return reading.flaw or next(agreement.flaws_within(reading.sketches, find_model(model).answers), None)


@given(seed=seeds, noise=st.floats(0, 0.05), number_type=st.sampled_from(["float16", "float32"]))
def test_noisy_logits_pass_in_either_type_and_random_ones_do_not(seed, noise, number_type):
    rng = np.random.default_rng(seed)
    right = rng.normal(0, 4, (4, 768))
    answers = (right[SAMPLES] + rng.normal(0, 4 * noise, (8, 768))).astype(number_type)
    assert read("bert", answers).number_type == number_type
    assert flaw_in("bert", answers) is None
    assert flaw_in("bert", rng.normal(0, 4, (8, 768)).astype(number_type))


@given(seed=seeds)
def test_one_answer_behind_noise_is_still_one_answer(seed):
    rng = np.random.default_rng(seed)
    answers = (rng.normal(0, 4, 768) + rng.normal(0, 0.01, (8, 768))).astype("float32")
    assert "the same answer" in flaw_in("bert", answers).observed


@given(seed=seeds, place=st.integers(0, 767), value=st.sampled_from([np.nan, np.inf, -np.inf]))
def test_one_number_that_is_not_finite_fails(seed, place, value):
    answers = np.random.default_rng(seed).normal(0, 4, (4, 768)).astype("float32")[SAMPLES]
    answers[5, place] = value
    assert f"at place {place}" in flaw_in("bert", answers).observed


@given(seed=seeds, number_type=st.sampled_from(["int32", "int64"]))
def test_texts_may_part_ways_and_one_may_begin_otherwise(seed, number_type):
    rng = np.random.default_rng(seed)
    answers = rng.integers(3, 32000, (4, 60))[SAMPLES]
    answers[4:, 5:] = rng.integers(3, 32000, (4, 55))
    answers[7, 0] += 1
    assert flaw_in("gptj", answers.astype(number_type)) is None


def test_an_end_token_may_stand_inside_an_answer_or_be_missing():
    answers = np.array([[10 + sample, 2, 50, 60] for sample in SAMPLES], "int32")
    assert flaw_in("llama2-70b", answers) is None


def test_a_scenario_may_put_start_tokens_first():
    texts = np.random.default_rng(0).integers(3, 32000, (4, 20)).astype("int32")
    led_in = np.hstack([np.full((4, 2), 128000, "int32"), texts])
    plain, same, other = (
        read("llama3.1-8b", each, range(4)).sketches for each in (texts, led_in, led_in[::-1])
    )
    form, names = find_model("llama3.1-8b").answers, ("here", "there")
    assert list(agreement.flaws_between(plain, same, form, names)) == []
    assert list(agreement.flaws_between(plain, other, form, names))


@given(
    model=st.sampled_from(sorted(all_models())),
    answers=st.lists(
        st.builds(
            LoggedAnswer,
            st.integers(0, 3),
            st.binary(max_size=64),
            st.none() | st.integers(-1, 20),
            st.none() | st.binary(max_size=9),
        ),
        max_size=8,
    ),
)
@example(model="resnet50", answers=[LoggedAnswer(0, bytes.fromhex("0100807f"))])  # A signalling NaN.
# NumPy's kind alone. Any kind would include an earlier test's unclosed socket, whenever that is collected.
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_bytes_get_a_verdict(model, answers):
    form = find_model(model).answers
    reading = sketches.read(answers, form)
    assert reading.flaw or len(reading.sketches) == len(answers)
    assert all(flaw.observed and flaw.wanted for flaw in agreement.flaws_within(reading.sketches, form))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_numbers_too_large_for_a_sketch_are_kept_finite():
    form = msgspec.structs.replace(find_model("bert").answers, types=("float64",))
    [sketch] = sketches.read([LoggedAnswer(0, np.full(768, 1e300).tobytes())], form).sketches
    assert set(sketch.values) == {np.finfo(np.float32).max}


@given(
    answers=st.lists(st.binary(max_size=40), max_size=6),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    cut=st.integers(1, 30),
)
def test_a_log_reads_back_whole_or_is_refused(tmp_path_factory, answers, encoding, cut):
    entries = [{"seq_id": n, "qsl_idx": n, "data": data.hex().upper()} for n, data in enumerate(answers)]
    text, log = json.dumps(entries, indent=1), tmp_path_factory.getbasetemp() / "log.json"
    log.write_text(text, encoding, newline="\r\n")
    assert [answer.data for answer in logged_answers(log)] == answers
    log.write_text(text[:-cut], encoding)
    with pytest.raises(InputError, match="cut off"):
        list(logged_answers(log))


@given(seed=seeds, lead=st.integers(1, 2))
def test_start_tokens_do_not_hide_random_answers(seed, lead):
    answers = np.random.default_rng(seed).permutation(32000)[:160].reshape(8, 20).astype("int32")
    answers[:, :lead] = 128000
    assert flaw_in("llama3.1-8b", answers[SAMPLES]) is None
    assert flaw_in("llama3.1-8b", answers).wanted == f"the same first {lead + 1} tokens"


@pytest.mark.parametrize(
    ("model", "length", "number_type", "is_sound"),
    [("bert", 768, "float32", False), ("gptj", 40, "int32", False), ("3d-unet", 1000, "uint8", True)],
)
def test_the_end_of_a_batch_left_at_zero(model, length, number_type, is_sound):
    answers = np.random.default_rng(0).integers(1, 3, (4, length)).astype(number_type)
    answers[2:] = 0
    flaw = flaw_in(model, answers[SAMPLES])
    assert flaw is None if is_sound else "Samples 2, 3 all got nothing but zeros" in flaw.observed


def test_a_near_tie_may_change_one_label_but_not_two():
    labels = np.array([[10 * sample] for sample in SAMPLES], "int32")
    labels[7] += 1
    assert flaw_in("resnet50", labels) is None
    labels[6] += 1
    assert flaw_in("resnet50", labels).wanted == "the same label"
