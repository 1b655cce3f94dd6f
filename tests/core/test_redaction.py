import random
import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.redaction import printable, redact, remember_secrets
from mlconform.secret_shapes import SHAPES, Shape, mask_shapes
from tests.support.chatter import CHATTER, lines_like

VALUE = "s3cr3tV4lue9"
NAMES = [
    *("token", "secret", "password", "passwd", "passphrase", "credential", "credentials", "jwt"),
    *("auth_config", "apikey", "access-key", "secret_key", "private_key", "licensekey"),
]
TEMPLATES = [
    "HF_TOKEN={}",
    "export NGC_API_KEY='{}'",
    "{{'AWS_SECRET_ACCESS_KEY': '{}', 'PATH': '/bin'}}",
    '"password": "{}"',
    "mlcr --hf_token={} --quiet",
    "docker login --password {}",
    "['login', '--token', '{}']",
    "Authorization: Bearer {}",
    "Authorization: Basic {}",
    "git clone https://user:{}@example.org/repo",
    "https://example.org/weights?X-Amz-Signature={}&x=1",
    "using hf_{0}{0} for the download",
    "ghp_{0}{0}",
    "SLURM_JWT={}",
    "as eyJhbGciOiJIUzI1NiJ9.eyJzdW4iOiJsYWIifQ.{} for Slurm",
    'DOCKER_AUTH_CONFIG={{"auths":{{"registry":{{"auth":"{}"}}}}}}',
    "curl -u me:{} https://example.org",
    "curl -fsSLu 'me:two {}' https://example.org",
    "['curl', '--user', 'me:{}']",
    "docker login -u me -p {} registry",
    "['podman', 'login', '-p', '{}']",
    'curl -H "Accept: a; q=1" -u me:{} https://example.org',
    "docker --config /c login -p {}",
    "curl \\\n  -u me:{} \\\n  https://example.org",
    "docker login \\\n  -p {} registry",
    "sshpass -p {} ssh host",
    "https://example.org/api?private_token=1-{}&ref=main",
    "PRIVATE-TOKEN: 1-{}",
    "A=1\0HF_TOKEN={}\0B=2",
    "https://example.org/login?user=me&passwd=1-{}",
    "https://{0}{0}@example.org/repo",
    "\u0130 before it, which is longer in lower case\nmy_\u017fecret={}",
    "curl \\\n  --user me:{}",
    *(f"{start}{{0}}{{0}}" for start in ("gho_", "ghs_", "ghu_", "github_pat_", "glpat-", "nvapi-", "xoxb-")),
    *(f"{header}-token: 1-{{}}" for header in ("job", "deploy", "auth")),
    *(form.replace("NAME", name) for form in ("NAME: {}", "--NAME {}", "/?NAME=1,{}") for name in NAMES),
    "AUTH_TOKEN=Basic {}",
    "--token 'Basic {}'",
    "/?key={}",
    "/?a=1&amp;auth={}",
]


@pytest.mark.parametrize("template", TEMPLATES)
def test_secrets_are_masked(template):
    masked = redact(template.format(VALUE))
    assert VALUE not in masked
    assert "***" in masked


@pytest.mark.parametrize("lead", ["token: ", 'api_key="', "--secret ", "/?key=", "Bearer ", "TOKEN=`"])
def test_a_keyword_that_is_taken_for_a_secret_still_masks_its_own(lead):
    texts = [lead + template.format(VALUE) for template in (*TEMPLATES, "Bearer {}")]
    assert [text for text in texts if VALUE in redact(text)] == []


def test_overlapping_secrets_get_one_mask_of_their_length():
    text = f"a token=ghp_{VALUE}{VALUE}.é b"
    assert redact(text) == "a token=*** b"
    assert redact(text, same_length=True) == f"a token={'*' * 31} b"


@pytest.mark.timeout(20)
def test_a_line_of_nothing_but_keywords_is_read_once():
    assert redact("token=" * 200_000) == "token=***"


@pytest.mark.parametrize(
    "line",
    [
        "max_num_tokens=2048 TOKENIZERS_PARALLELISM=false",
        "Setting pad_token=<|endoftext|> and eos_token: </s>",
        "Time per output token: 61442794",
        "*.Server.use_token_latencies = 1",
        "KeyError: 'CM_MLPERF_INFERENCE_RESULTS_PATH'",
        "git@example.org:lab/repo.git and https://example.org:8080/a@b",
        "from huggingface_hub import hf_hub_download",
        "docker run -u 1000:1000 -p 80:80 image",
        "docker run \\\n  -u 1000:1000 \\\n  -p 80:80 \\\n  image",
        "  -p PORT, --port PORT  where it listens",
        "me@login-1:~$ docker login registry && mkdir -p build",
        "max_token=2048, and the token: 12.5 ms",
    ],
)
def test_ordinary_lines_are_left_alone(line):
    assert redact(line) == line


@pytest.mark.parametrize("name", CHATTER)
def test_among_harmless_lines_only_the_one_with_a_secret_is_read_closely(name, monkeypatch):
    """Reading every line that has a word like "tokens" makes a talkative harness many times slower."""
    read, secrets_in = [], Shape.secrets_in

    def counted(shape, line):
        read.append(line)
        return secrets_in(shape, line)

    monkeypatch.setattr(Shape, "secrets_in", counted)
    chatter = lines_like(CHATTER[name][1], 2000, random.Random(0))
    assert redact(f"{chatter}HF_TOKEN={VALUE}\n{chatter}") == f"{chatter}HF_TOKEN=***\n{chatter}"
    assert read == [f"HF_TOKEN={VALUE}"]


def near_misses(count, seed=0):
    """Lines with secrets, each changed a little: a piece is dropped, put in capitals, or replaced."""
    choose = random.Random(seed)
    lines = [re.findall(r"(?s)[A-Za-z]+|.", template.format(VALUE)) for template in TEMPLATES]
    spare = [*"\t\r\n\0\\\u0131\u212a", "12.5", "none", "pad_", "per ", "sig", "-U", "AKIA0123456789ABCDEF"]
    spare += sorted({piece for line in lines for piece in line})
    for _ in range(count):
        pieces = list(choose.choice(lines))
        for _ in range(choose.randrange(4)):
            at, other = choose.randrange(len(pieces)), choose.choice(spare)
            pieces[at] = choose.choice(["", pieces[at].upper(), other, other + pieces[at]])
        yield "".join(pieces)


def test_the_signs_of_a_shape_pass_over_nothing_that_its_pattern_would_mask():
    used = set()
    for text in near_misses(8000):
        wanted = [list(line) for line in text.split("\n")]
        for shape, (line, characters) in product(SHAPES, zip(text.split("\n"), wanted, strict=True)):
            for start, end in shape.secrets_in(line):
                characters[start:end] = "*" * (end - start)
                used.add(shape)
        assert mask_shapes(text, lambda secret: "*" * len(secret)) == "\n".join(map("".join, wanted)), text
    assert [shape.pattern for shape in SHAPES if shape not in used] == [], "add an example to TEMPLATES"


def test_the_value_of_a_secret_variable_is_masked_wherever_it_turns_up(tmp_path):
    remember_secrets({"LAB_TOKEN": "plainlookingword", "SSH_KEY": str(tmp_path), "MODEL": "anotherword"})
    assert redact(f"got plainlookingword, {tmp_path}, anotherword") == f"got ***, {tmp_path}, anotherword"


@pytest.mark.parametrize(
    ("name", "value", "is_secret"),
    [
        ("MODEL_KEY", "llama3.1-8b", False),
        ("CACHE_KEY", "nightly-v4", False),
        ("MODEL_KEY", "9f8e7d6c5b4a3210", True),
        ("SIGNING_KEY", "correct-horse", True),
    ],
)
def test_a_key_may_be_a_tables(name, value, is_secret):
    remember_secrets({name: value})
    assert redact(value) == ("***" if is_secret else value)


@given(st.text())
def test_printable_text_has_no_control_characters(text):
    assert not any(ord(character) < 32 or 127 <= ord(character) < 160 for character in printable(text))
