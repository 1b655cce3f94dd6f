"""Whether each answer, taken by itself, is one that the model could have given."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mlconform.catalog.schema import AnswerFormat, NumberType
from mlconform.loadgen.logs import LoggedAnswer

Values = NDArray[Any]

BOX_INDEX, BOX_CORNERS, BOX_SCORE, BOX_CLASS = 0, slice(1, 5), 5, 6
# Corners are fractions of the picture, and not every harness clips them.
_CORNER_RANGE = (-1.0, 2.0)

_VALUES_TO_GUESS_FROM = 4096
_LARGEST_USUAL_NUMBER = 1000
# Read in the wrong type, a tenth or more of the values are odd. A few NaNs in the right one are fewer.
_ODD_SHARE_OF_A_MISREADING = 0.03
_LOW_BITS_OF_A_WIDENED_FLOAT = 0x1FFF
_VALUES_SHOWN = 6


class Flaw(NamedTuple):
    observed: str
    wanted: str

    def __str__(self) -> str:
        return f"{self.observed}; wanted {self.wanted}."


def shown(values: Values) -> str:
    head = ", ".join(
        f"{value:.6g}" if isinstance(value, float) else str(value)
        for value in values[:_VALUES_SHOWN].tolist()
    )
    return f"[{head}{', ...' if len(values) > _VALUES_SHOWN else ''}]"


def values_of(data: bytes, number_type: NumberType) -> Values:
    dtype = np.dtype(number_type).newbyteorder("<")
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def tokens_of(answer: LoggedAnswer, values: Values, form: AnswerFormat) -> Values:
    return values[:: max(len(values) // (answer.token_count or 1), 1)] if form.token_rows else values


def likeliest_type(answers: Sequence[LoggedAnswer], form: AnswerFormat) -> NumberType:
    """The log does not name the type, and it differs by harness. `token_count` may lie, so it has no say."""

    def misfit(number_type: NumberType) -> tuple[bool, bool, float, bool]:
        read = [values_of(answer.data, number_type) for answer in answers if answer.data]
        values = np.concatenate([each[:_VALUES_TO_GUESS_FROM] for each in read] or [np.zeros(0)])
        odd = float(_odd(values, form).mean()) if len(values) else 1.0
        others_are_wider = number_type != form.types[-1]
        return (
            bool(form.length and read and all(len(each) > form.length[1] for each in read)),
            others_are_wider and bool(read) and all(map(_looks_like_halves, read)),
            odd if odd > _ODD_SHARE_OF_A_MISREADING else 0.0,
            any(len(answer.data) % (np.dtype(number_type).itemsize * form.row) for answer in answers),
        )

    return min(form.types, key=misfit) if form.types[1:] else form.types[0]


def _odd(values: Values, form: AnswerFormat) -> Values:
    low, high = form.range or (-_LARGEST_USUAL_NUMBER, _LARGEST_USUAL_NUMBER)
    odd: Values = ~((values >= low) & (values <= high))
    return odd | _fractional(values) if form.kind == "labels" else odd


def _fractional(values: Values) -> Values:
    with np.errstate(invalid="ignore"):
        fractional: Values = values != np.floor(values)
    return fractional


def _looks_like_halves(values: Values) -> bool:
    """Small integers and round floats leave one half of a wider type empty."""
    if len(values) < 2 or len(values) % 2:
        return False
    if values.dtype.kind == "f":
        return not (values[::2].view(f"<u{values.itemsize}") & _LOW_BITS_OF_A_WIDENED_FLOAT).any()
    return not values[1::2].any()


def flaws_of(answer: LoggedAnswer, number_type: NumberType, form: AnswerFormat) -> Iterator[Flaw]:
    """The first is the one to show. The later checks rely on the earlier ones."""
    size, values = len(answer.data), values_of(answer.data, number_type)
    subject = f"The answer to sample {answer.sample}"
    if not size:
        if not form.may_be_empty and form.kind != "bytes":
            yield Flaw(f"{subject} is empty (0 bytes)", _wanted_size(form, " or ".join(form.types)))
        return
    fewest, most = form.length or (0, size)
    if size % (values.itemsize * form.row) or not fewest <= len(values) <= most:
        count = f"{size / values.itemsize:.10g} {number_type} values"
        yield Flaw(f"{subject} has {size} bytes, which is {count}", _wanted_size(form, number_type))
        return
    subject += f", read as {number_type},"
    if values.dtype.kind == "f":
        yield from _first(~np.isfinite(values), values, subject, "finite numbers, with no NaN or infinity")
    if form.kind == "boxes":
        yield from _box_flaws(answer, values.reshape(-1, form.row), subject, form)
    elif form.range:
        yield from _outside(form.range, values, subject, form.kind)
    if form.kind == "labels":
        yield from _first(_fractional(values), values, subject, "a whole number")
    if form.kind == "image" and (values[form.row :] == values[: -form.row]).all():
        yield Flaw(f"{subject} is one colour, {shown(values[: form.row])}, all over", "a picture")
    if form.kind == "tokens":
        yield from _token_flaws(answer, values, number_type, form)


def cut_to_one_length(lengths: dict[int, int], number_type: NumberType, form: AnswerFormat) -> Iterator[Flaw]:
    """`lengths` is by sample. An answer that is not padded is as long as its input, and inputs differ."""
    padded, seen = form.padded_length.get(number_type), set(lengths.values())
    if padded and len(lengths) >= form.distinct and len(seen) == 1 and padded not in seen:
        yield Flaw(
            f"The answer to sample {min(lengths)}, like every other, is cut off at {min(seen)} "
            f"{number_type} values",
            f"{padded} values, or a length that follows the input's",
        )


def _wanted_size(form: AnswerFormat, number_type: str) -> str:
    fewest, most = form.length or (0, 0)
    count = "whole" if not most else str(most) if fewest == most else f"{fewest} to {most}"
    rows = f", in rows of {form.row}" if form.row > 1 else ""
    return f"{count} {number_type} value{'' if most == 1 else 's'}{rows}"


def _first(wrong: Values, values: Values, subject: str, wanted: str) -> Iterator[Flaw]:
    if wrong.any():
        place = int(wrong.argmax())
        value = "NaN" if np.isnan(values[place]) else f"{values[place].item():.10g}"
        yield Flaw(f"{subject} holds {value} at place {place} of {shown(values)}", wanted)


def _outside(bounds: tuple[float, float], values: Values, subject: str, noun: str) -> Iterator[Flaw]:
    low, high = bounds
    if values.min() < low or values.max() > high:
        yield from _first(
            (values < low) | (values > high), values, subject, f"{noun} from {low:g} to {high:g}"
        )


def _box_flaws(answer: LoggedAnswer, rows: Values, subject: str, form: AnswerFormat) -> Iterator[Flaw]:
    indices = rows[:, BOX_INDEX]
    wanted = f"the index {answer.sample} in every box"
    yield from _first(indices != answer.sample, indices, f"{subject} among its boxes' indices", wanted)
    columns = {
        "corners": (rows[:, BOX_CORNERS].ravel(), _CORNER_RANGE),
        "scores": (rows[:, BOX_SCORE], (0, 1)),
        "classes": (rows[:, BOX_CLASS], form.range),
    }
    for noun, (values, bounds) in columns.items():
        if bounds:
            yield from _outside(bounds, values, f"{subject} among its boxes' {noun}", noun)


def _token_flaws(
    answer: LoggedAnswer, values: Values, number_type: NumberType, form: AnswerFormat
) -> Iterator[Flaw]:
    """The three rules of MLPerf's TEST06."""
    subject, tokens = f"The answer to sample {answer.sample}", tokens_of(answer, values, form)
    if form.counted and answer.token_count is not None and answer.token_count != len(tokens):
        yield Flaw(
            f"{subject} has {len(tokens)} {number_type} tokens, but its token count is {answer.token_count}",
            f"a count of {len(tokens)} (TEST06)",
        )
    if (first := answer.first_token) and not answer.data.startswith(first):
        reported = (
            shown(values_of(first, number_type)) if len(first) >= values.itemsize else f"0x{first.hex()}"
        )
        yield Flaw(
            f"{subject} begins {shown(tokens)}, but its first token was reported as {reported}",
            "an answer that begins with its first token (TEST06)",
        )
    # MLPerf lets an answer that is only an end token have a second, as LoadGen wants two tokens.
    if len(tokens) > 2 and tokens[-1] == tokens[-2] and int(tokens[-1]) in form.end_tokens:
        yield Flaw(
            f"{subject} ends {shown(tokens[-_VALUES_SHOWN:])}, repeating the end token {tokens[-1]}",
            "at most one end token at the end (TEST06)",
        )
