"""Lines that hold no secret, but a word that often stands beside one. Harnesses print them by the million."""

# By name: the word, and a line with it.
CHATTER = {
    "sentence": ("token", "generated {n} tokens in 0.{n} s"),
    "count": ("token", "tokens: {n}"),
    "settings": ("token", "max_tokens={n} tokens/s={n}.1"),
    "json": ("token", '{{"id": "cmpl-{id}", "tokens": {n}, "finish_reason": "length"}}'),
    "json-token": ("token", '{{"id": "cmpl-{id}", "token": {n}, "logprob": -0.{n}}}'),
    "token": ("token", "request {id}: sampled token {n} at step {n}"),
    "first-token": ("token", "Time to first token: {n}.5ms, per-token: {n} ms"),
    "tokenizer": ("token", "[INFO] tokenizer encoded prompt {id}"),
    "rate": ("token", "Tokens per second: {n}.25"),
    "flags": ("token", "worker {n}: generate --max-tokens {n} --batch-size 8"),
    "progress": ("token", " 45%|████▌     | {n}/9999 [00:12<00:15, {n}.3 tokens/s]"),
    "key": ("key", "cache_key={id} hit, key: block{n}"),
    "keys": ("key", "Missing keys: ['h.{n}.attn.key.weight', 'past_key_values']"),
    "curl": ("curl", '127.0.0.1 - "POST http://node{n}/v1/completions?n=1" 200 "curl/8.5.0"'),
    "login": ("login", "me@login-1 rank {n}: step {n} done"),
    "signal": ("sig", "assigned block {n} to request {id}, awaiting signal"),
    "author": ("auth", "sample {n}: the author of the article says"),
    "rule": ("--", "------------ step {n} ------------"),
}


def lines_like(template, size, random):
    """Whole lines of at least `size` bytes in all, which differ as a real log's do."""
    lines = []
    while size > 0:
        lines.append(template.format(n=random.randrange(1, 2000), id=random.randbytes(8).hex()) + "\n")
        size -= len(lines[-1].encode())
    return "".join(lines)
