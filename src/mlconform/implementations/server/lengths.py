"""Whether a run really had the long prompts and the several new tokens that it is meant to test."""

from collections.abc import Sequence

from mlconform.client import prompts
from mlconform.client.contract import Greeting, Reply
from mlconform.errors import StageFailure
from mlconform.implementations.job import Job


def review(
    job: Job, replies: Sequence[Reply], texts: Sequence[str], greeting: Greeting, *, seeded: bool
) -> None:
    """Adds to the job's notes and warnings. Raises `StageFailure` if prompts were cut."""
    for reply in replies:
        # Our own tokenizer has a token for each character.
        text = " ".join(texts[reply.sample]) if seeded else texts[reply.sample]
        if prompts.is_likely(reply.prompt_tokens, text):
            continue
        seen = f"The server counts {reply.prompt_tokens} tokens in a prompt of at least {len(text.split())}"
        if greeting.counts_prompts:
            raise StageFailure(
                f"{seen}, so it cuts long prompts short in silence.",
                category="invalid-run",
                fix="Give the server a longer context. To test it with shorter prompts, set `context`.",
            )
        job.warnings.append(f"{seen}, so nothing shows that it reads its prompts whole.")
        break
    if brief := {reply.sample for reply in replies if reply.completion_tokens < 2}:
        job.warnings.append(
            f"{len(brief)} of {len(texts)} prompts got one token or none, which tests no decoding. "
            "LoadGen counts two for each."
        )
    sizes = [reply.prompt_tokens for reply in replies] or [0]
    job.notes.append(
        f"{len(replies)} requests, with prompts of {min(sizes)} to {max(sizes)} tokens, were answered "
        f"whole, with {sum(reply.completion_tokens for reply in replies)} tokens."
    )
