"""Prompts that a seeded model can tell apart, and a tokenizer for them."""

import json
import random
import string
from pathlib import Path

from tokenizers import ByteLevelBPETokenizer

from mlconform.workloads.contract import SEEDED_END_TOKEN

END_TOKEN = SEEDED_END_TOKEN
SPECIAL_TOKENS = ("<unk>", "<s>", "</s>")
CHAT_TEMPLATE = "{% for message in messages %}{{ message['content'] }}{% endfor %}"

_LETTERS_IN_A_PROMPT = 3
# A byte-level tokenizer spells a space and a line's end as these.
_CHARACTERS = (*map(chr, range(ord("!"), ord("~") + 1)), "\u0120", "\u010a")


def gibberish(sample: int, length: int, alphabet: str = string.ascii_letters) -> str:
    """Each sample has letters of its own: seeded attention averages, and all long texts average alike."""
    letters = alphabet[sample * _LETTERS_IN_A_PROMPT :][:_LETTERS_IN_A_PROMPT]
    return "".join(random.Random(sample).choices(letters, k=length))


def vocabulary(size: int) -> list[str]:
    tokens = [*SPECIAL_TOKENS, *_CHARACTERS]
    return tokens + [f"[{number}]" for number in range(len(tokens), size)]


def write_tokenizer(folder: Path, size: int) -> None:
    """A token for each character, in files that transformers 4 and 5 both read."""
    tokens = vocabulary(size)
    names = dict(zip(("unk_token", "bos_token", "eos_token"), SPECIAL_TOKENS, strict=True))
    tokenizer = ByteLevelBPETokenizer({token: number for number, token in enumerate(tokens)}, [])
    tokenizer.save(str(folder / "tokenizer.json"))
    tokenizer.save_model(str(folder))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"tokenizer_class": "GPT2Tokenizer", "chat_template": CHAT_TEMPLATE, **names})
    )
