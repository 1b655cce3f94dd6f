"""What the client is asked, and what it answers. Both are files in the folder that it is given."""

from typing import Literal

from msgspec import Struct

from mlconform.client.greedy import Step
from mlconform.records import Capability, Failure

REQUEST_FILE, RESULT_FILE = "request.json", "result.json"
USER_CONF, LOADGEN_FOLDER = "user.conf", "loadgen"
# The key travels in the environment, so that it is in no file and no command line.
KEY_VARIABLE = "MLCONFORM_API_KEY"

Manner = Literal[
    "in the timed run",
    "in accuracy mode",
    "unstreamed",
    "streamed",
    "under load",
    "in an earlier scenario",
    "when asked again",
]


class Reply(Struct, frozen=True, kw_only=True):
    sample: int
    manner: Manner
    text: str
    finish_reason: str
    prompt_tokens: int
    completion_tokens: int


class Task(Struct, frozen=True, kw_only=True, tag_field="task"):
    url: str
    patience: float  # Seconds for which the server may answer no request at all.


class Await(Task, frozen=True, kw_only=True, tag="await"):
    """Waits until the server has generated."""

    names: list[str]  # That it may know the model by, the likeliest first.
    name_is_certain: bool  # Otherwise it is asked for its own.
    seconds_to_load: float


class Survey(Task, frozen=True, kw_only=True, tag="survey"):
    model: str
    seconds_each: float
    end_token: int | None
    too_long: str | None  # A prompt that exceeds the context, if that is known.


class Run(Task, frozen=True, kw_only=True, tag="run"):
    """A LoadGen run, with its settings in `USER_CONF`."""

    model: str
    loadgen_name: str
    scenario: str  # As LoadGen spells it.
    prompts: list[str]
    max_tokens: int
    accuracy: bool = False  # Each prompt is then also sent alone and under load.
    earlier: list[Reply] = []  # To be compared with those.


Request = Await | Survey | Run


class Greeting(Struct, frozen=True, kw_only=True):
    """What is learnt of a server as it becomes ready."""

    model: str
    tokens_per_word: float
    counts_prompts: bool  # Whether its `usage` gave a likely length for the prompt.
    seconds: float  # That its first answer took.
    context: int | None = None
    version: str = ""


class Result(Struct, kw_only=True, omit_defaults=True):
    failure: Failure | None = None
    greeting: Greeting | None = None
    capabilities: list[Capability] = []
    fatal_probe: str = ""  # The capability after whose probe the server generated no more.
    replies: list[Reply] = []
    # By sample, where its replies differ: the server's own account of its near-ties.
    choices: dict[int, list[Step]] = {}


class Expected(Struct, frozen=True, kw_only=True):
    """What a build leaves for the accuracy stage: the eager model's answers, or why there are none."""

    prompts: list[str] = []
    answers: list[list[Step]] = []
    lacking: str = ""
