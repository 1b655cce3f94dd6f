"""A few hundred bytes that stand for a cell's answers, and how two such digests differ.

A checksum alone would differ on every GPU, by rounding. So each sample also has nine numbers: its first
tokens, its label, or random sums of its values, which keep the distance between two answers roughly as it is.
Reports compare digests, so this module imports NumPy only to make one.
"""

import hashlib
import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from mlconform.records import AnswerDigest

if TYPE_CHECKING:
    from mlconform.answers.sketches import Sketch
    from mlconform.catalog.schema import AnswerFormat

_MOST_SAMPLES = 8
_SUMS = 8
_SAMPLE = struct.Struct(f"<I4s{_SUMS + 1}f")  # Its index, its checksum, the sums and the answer's size.
_LARGEST_FLOAT32 = 3e38
_NOT_ALIKE = 1.0
ROUNDING_SHARE = 0.1  # Of the tolerance.
_NOISE_MARGIN = 3
# On another kind of GPU a near-tie soon changes a token, and with it all that follow.
_FIRST_TOKENS = 3

_Answer = tuple[bytes, tuple[float, ...]]


class Difference(NamedTuple):
    differing: int
    compared: int
    furthest: float | None  # The relative distance, where answers are numbers.
    is_gross: bool  # Most answers differ, and further than rounding or a near-tie takes them.

    def __str__(self) -> str:
        distance = f", by up to {self.furthest:.0%}" if self.furthest else ""
        return f"{self.differing} of {self.compared} samples{distance}"


def digest_of(sketches: Sequence["Sketch"], form: "AnswerFormat", basis: object) -> AnswerDigest | None:
    """`None` for a model that rightly answers anew each time."""
    from mlconform.answers import agreement

    if form.repeats == "never":
        return None
    firsts = sorted(agreement.first_answers(sketches).items())[:_MOST_SAMPLES]
    answers = [(sample, *_reduced(sketch, form.kind)) for sample, sketch in firsts]
    repeats = agreement.unequal(agreement.repeats_in(sketches))[: _MOST_SAMPLES**2]
    noise = (_distance(form.kind, *(_reduced(each, form.kind) for each in pair)) for pair in repeats)
    return AnswerDigest(
        kind=form.kind,
        basis=hashlib.sha256(ascii(basis).encode()).hexdigest()[:8],
        tolerance=form.tolerance,
        noise=round(max(noise, default=0.0), 6),
        samples=b"".join(_SAMPLE.pack(n % 2**32, checksum, *sums) for n, checksum, sums in answers).hex(),
    )


def are_comparable(one: AnswerDigest, other: AnswerDigest) -> bool:
    if (one.kind, one.basis) != (other.kind, other.basis) or (
        one.kind == "bytes" and one.noise + other.noise
    ):
        return False
    return one.samples == other.samples or not _unpacked(one.samples).keys().isdisjoint(
        _unpacked(other.samples)
    )


def difference(one: AnswerDigest, other: AnswerDigest, *, same_kind_of_gpu: bool) -> Difference | None:
    """`None` unless they can be compared, and differ by more than rounding explains."""
    if one.samples == other.samples or not are_comparable(one, other):
        return None
    ours, theirs = _unpacked(one.samples), _unpacked(other.samples)
    pairs = [(ours[sample], theirs[sample]) for sample in ours if sample in theirs]
    distances = [_distance(one.kind, *pair) for pair in pairs]
    noise = max(one.noise, other.noise)
    if one.kind in ("labels", "tokens", "bytes"):
        gross = sum(a[1][:_FIRST_TOKENS] != b[1][:_FIRST_TOKENS] for a, b in pairs)
        if same_kind_of_gpu and not noise:
            differing, near_ties = sum(map(bool, distances)), int(one.kind == "tokens" and not gross)
        else:  # `bytes` have no first tokens, so nothing is said of them here: they may only be rounded.
            differing, near_ties = gross, len(pairs) // 2 if one.kind == "tokens" else 1
        furthest = None
    else:
        rounding = max(one.tolerance * ROUNDING_SHARE, noise * _NOISE_MARGIN)
        differing, near_ties = sum(each > rounding for each in distances), int(one.kind == "boxes")
        gross, furthest = sum(each > max(one.tolerance, rounding) for each in distances), max(distances)
    if differing <= near_ties:
        return None
    return Difference(differing, len(pairs), furthest, is_gross=gross >= 2 and 2 * gross > len(pairs))


def _reduced(sketch: "Sketch", kind: str) -> _Answer:
    import numpy as np

    checksum, values = bytes.fromhex(sketch.digest[:8]), sketch.values.astype(np.float64)
    if kind == "bytes":
        return checksum, (0.0,) * (_SUMS + 1)
    if kind in ("labels", "tokens"):  # The checksum of the whole would cover scores, which rounding moves.
        first = [*values[: _SUMS + 1].tolist(), *[0.0] * (_SUMS + 1)]
        return hashlib.sha256(sketch.kept).digest()[:4], tuple(first[: _SUMS + 1])
    # Signs from a hash, since NumPy's generators may change between its releases.
    signs = np.frombuffer(hashlib.shake_128().digest(len(values)), np.uint8) % 2 * 2.0 - 1
    sums = np.bincount(np.arange(len(values)) % _SUMS, values * signs, _SUMS)
    numbers = np.clip([*sums, np.linalg.norm(values)], -_LARGEST_FLOAT32, _LARGEST_FLOAT32)
    return checksum, tuple(numbers.tolist())


def _distance(kind: str, one: _Answer, other: _Answer) -> float:
    if one[0] == other[0]:
        return 0.0
    if kind in ("labels", "tokens", "bytes"):
        return _NOT_ALIKE
    (*ours, our_size), (*theirs, their_size) = one[1], other[1]
    size = max(our_size, their_size)
    return max(math.dist(ours, theirs), abs(our_size - their_size)) / size if size > 0 else 0.0


@lru_cache(maxsize=256)
def _unpacked(samples: str) -> dict[int, _Answer]:
    try:
        rows = _SAMPLE.iter_unpack(bytes.fromhex(samples))
    except (ValueError, struct.error):  # Edited, or of a later release.
        return {}
    return {sample: (checksum, tuple(numbers)) for sample, checksum, *numbers in rows}
