"""The prompts: a few samples, as long as MLPerf's, made of words that any tokenizer has."""

import random

# Of the model's longest prompt. Their mean is near that of MLPerf's data sets for GPT-J and Llama 3.1 8B.
_SHARES = (1.0, 0.5, 0.25, 0.4, 0.125, 0.75, 0.33, 0.0625)
SAMPLES = len(_SHARES)

# Each sample has words of its own, since all long texts of the same words look alike to a weak model.
_WORDS = (
    "river stone water light green field north wind",
    "table chair house door room floor wall glass",
    "music sound voice song band note play dance",
    "money price bank trade cost sale fund market",
    "night star moon dark sleep dream cold quiet",
    "train road city bridge car drive street map",
    "bread milk fruit salt cook meal rice sweet",
    "book page word story write read paper line",
)
_GAUGE_WORDS = 128
# The count of tokens is only estimated, and a prompt that is too long would be refused.
_MARGIN = 0.9


def lengths(longest: int) -> list[int]:
    return [max(round(longest * share), 1) for share in _SHARES]


def words(count: int, sample: int | None = None) -> str:
    """Of one sample's words, or of all."""
    choices = (" ".join(_WORDS) if sample is None else _WORDS[sample]).split()
    return " ".join(random.Random(sample or 0).choices(choices, k=max(count, 1)))


def gauge() -> str:
    """A text whose count of tokens shows how many a word takes."""
    return words(_GAUGE_WORDS)


def is_likely(tokens: int, text: str) -> bool:
    """No tokenizer makes much fewer tokens than a text has words."""
    return tokens >= _MARGIN * len(text.split())


def tokens_per_word(tokens_in_gauge: int) -> float:
    return max(tokens_in_gauge / _GAUGE_WORDS, 1.0)


def fitted(longest: int, tokens_per_word: float) -> list[str]:
    counts = (int(length * _MARGIN / tokens_per_word) for length in lengths(longest))
    return [words(count, sample) for sample, count in enumerate(counts)]
