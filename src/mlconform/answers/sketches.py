"""Reads a log's answers, checks their form, and keeps enough of each to compare it with others."""

import hashlib
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np
from msgspec import Struct

from mlconform.answers import form as forms
from mlconform.answers.form import Flaw, Values
from mlconform.catalog.schema import AnswerFormat, NumberType
from mlconform.files import MIB
from mlconform.loadgen.logs import LoggedAnswer

_MOST_VALUES_KEPT = 16_384
_BEST_BOXES_KEPT = 3
_ANSWERS_TO_GUESS_FROM = 16


class Sketch(Struct, frozen=True):
    sample: int
    length: int
    digest: str  # Of the whole answer.
    kept: bytes  # As float32: the tokens, the best boxes' scores, or evenly spaced values.

    @property
    def values(self) -> Values:
        return np.frombuffer(self.kept, np.float32)


@dataclass
class Reading:
    number_type: NumberType
    sketches: list[Sketch] = field(default_factory=list)
    flaw: Flaw | None = None  # The first, at which the reading stopped.


def read(logged: Iterable[LoggedAnswer], form: AnswerFormat, only: Container[int] | None = None) -> Reading:
    """`only` names the samples to read, in a log of a whole data set."""
    answers = (answer for answer in logged if only is None or answer.sample in only)
    head = list(islice(answers, 1))
    if head and len(head[0].data) < MIB:  # One large answer says enough, and many would fill the memory.
        head += islice(answers, _ANSWERS_TO_GUESS_FROM - 1)
    reading = Reading(forms.likeliest_type(head, form))
    for answer in chain(head, answers):
        if flaw := next(forms.flaws_of(answer, reading.number_type, form), None):
            reading.flaw = flaw
            return reading
        reading.sketches.append(_sketch(answer, reading.number_type, form))
    lengths = {sketch.sample: sketch.length for sketch in reading.sketches}
    reading.flaw = next(forms.cut_to_one_length(lengths, reading.number_type, form), None)
    if lengths and not any(sketch.length for sketch in reading.sketches):
        observed = f"The answer to sample {min(lengths)} is empty (0 bytes), and so is every other"
        reading.flaw = Flaw(observed, "answers that hold something")
    return reading


def _sketch(answer: LoggedAnswer, number_type: NumberType, form: AnswerFormat) -> Sketch:
    whole = values = forms.values_of(answer.data, number_type)
    if form.kind == "boxes":
        rows = values.reshape(-1, form.row)
        whole = np.delete(rows, forms.BOX_INDEX, axis=1)  # Or no two samples would ever have one answer.
        # Boxes with nearly equal scores change places, and those near the threshold come and go.
        kept = np.sort(np.append(rows[:, forms.BOX_SCORE], [0] * _BEST_BOXES_KEPT))[::-1][:_BEST_BOXES_KEPT]
    elif form.kind == "tokens":
        kept = forms.tokens_of(answer, values, form)[:_MOST_VALUES_KEPT]
    else:
        kept = values[:: len(values) // _MOST_VALUES_KEPT | 1]  # An odd step does not line up with rows.
    with np.errstate(over="ignore"):
        as_floats = np.nan_to_num(kept.astype(np.float32))
    return Sketch(
        answer.sample, len(values), hashlib.sha256(whole.data).hexdigest()[:32], as_floats.tobytes()
    )
