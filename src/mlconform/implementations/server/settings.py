"""The keys of a `server` entry, and which of them go together."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta

from mlconform.catalog.models import all_models, find_model
from mlconform.errors import InputError
from mlconform.execution.container import ContainerSettings
from mlconform.implementations.placeholders import require_known, used_in
from mlconform.options import PRESETS, Program
from mlconform.records import Scenario

_Text = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
_Seconds = Annotated[float, Meta(gt=0, le=1e7)]

PLACEHOLDERS = (
    *("port", "weights", "model", "served_model", "context", "four_contexts"),
    *("dtype", "device", "gpu_count", "log_dir"),
)
USUAL_ANSWER_TOKENS = 32

_NOT_WITH = {
    "url": ("arguments", "executable", "cwd", "env", "image", "container"),
    "start": ("arguments", "executable"),
    "program": (),
}


class ServerSettings(ContainerSettings, kw_only=True):
    program: Program | None = None
    start: Annotated[list[str], Meta(min_length=1)] | None = None
    url: _Text | None = None

    models: Annotated[list[str], Meta(min_length=1)] | None = None
    scenarios: Annotated[list[Scenario], Meta(min_length=1)] | None = None
    weights: _Text | dict[str, _Text] = {}
    served_model: _Text | None = None
    api_key_env: Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")] | None = None
    executable: _Text | None = None
    arguments: list[str] = []
    cwd: Path | None = None
    env: dict[str, str] = {}
    gpu_count: Annotated[int, Meta(ge=1, le=1024)] | None = None
    context: Annotated[int, Meta(ge=256, le=10**7)] | None = None
    max_tokens: Annotated[int, Meta(ge=2, le=32768)] = USUAL_ANSWER_TOKENS
    server_qps: Annotated[float, Meta(gt=0, le=1e6)] | None = None
    request_timeout: _Seconds = 300.0
    eager: bool = True
    probes: bool = True  # Of its capabilities.
    gpu_use: Literal["checked", "unchecked"] = "checked"
    network: str = "host"  # The client runs on the host, and the server listens on loopback only.


def check(settings: ServerSettings) -> None:
    ways = [key for key in _NOT_WITH if getattr(settings, key)]
    if len(ways) != 1:
        raise InputError(
            f"a server needs exactly one of `program` ({', '.join(PRESETS)}), `start` and `url`, and "
            f"this has {' and '.join(f'`{key}`' for key in ways) or 'none'}. See docs/servers.md."
        )
    if idle := next((key for key in _NOT_WITH[ways[0]] if getattr(settings, key)), None):
        raise InputError(f"`{idle}` has no effect beside `{ways[0]}`. Remove it.")
    if not settings.models and (not settings.program or isinstance(settings.weights, str)):
        raise InputError(
            '`models` is missing. Name the model that it serves, as in models = ["llama3.1-8b"].'
        )
    if settings.image and settings.network != "host":
        raise InputError("`network`: the client reaches a server only on the host's own. Remove the key.")
    require_known("arguments", settings.arguments, PLACEHOLDERS)
    if settings.start and "port" not in require_known("start", settings.start, PLACEHOLDERS) | used_in(
        settings.env.values()
    ):
        raise InputError("`start` must pass {port} to the server. Put it in an argument, or in `env`.")


def language_models(spellings: list[str] | None) -> list[str]:
    """Those named, or all."""
    known = [name for name, model in all_models().items() if model.longest_prompt]
    names = list(dict.fromkeys(find_model(spelling).name for spelling in spellings or known))
    if others := [name for name in names if name not in known]:
        raise InputError(f"{others[0]} is no model that completes a text. Choose from: {', '.join(known)}.")
    return names


def base_url(text: str) -> str:
    """Without the `/v1` that OpenAI's own clients want. An error does not quote it, as it may hold a key."""
    try:
        parts = urlsplit(text.strip())
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound or len(text.split()) > 1:
        raise InputError('`url` is no address. Write it like "http://127.0.0.1:8000".')
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError("`url` must end with its path, and hold no password. For a key, use `api_key_env`.")
    path = parts.path.rstrip("/").removesuffix("/completions").removesuffix("/chat").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc}{path}"
