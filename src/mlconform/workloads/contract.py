"""What one stage of the program is asked, and what it answers. Both are files in its working folder."""

from typing import Literal

from msgspec import Struct

from mlconform.catalog.schema import AnswerFormat
from mlconform.options import EngineFormat, Precision, Size
from mlconform.records import Failure as Failure

REQUEST_FILE = "request.json"
RESULT_FILE = "result.json"
USER_CONF = "user.conf"
LOADGEN_FOLDER = "loadgen"
REFERENCE_FILE = "reference.npz"  # The one file that is added to a built-in engine after its build.
# In the engine of one of MLCommons' harnesses. The second holds what it reads from its working folder.
INPUTS_FILE, WORKING_FILES = "inputs.json", "working"
# In a server's engine.
MODEL_FOLDER, GGUF_FILE, EXPECTED_FILE = "model", "model.gguf", "expected.json"
SEEDED_END_TOKEN = 2  # In the tokenizer of every seeded language model.

SERVER_READY = "The fork server is listening"
DISMISSAL = b"x"  # In place of an order, it ends a process that has stayed.
# In the folder of an engine's work ahead, beside its request. Whoever exports there holds it.
AHEAD_LOCK = "exporting.lock"


class Recipe(Struct, frozen=True, kw_only=True):
    """What an engine is made from."""

    model: str
    size: Size
    precision: Precision
    format: EngineFormat = "export"
    batch_size: int
    weights: str | None = None  # An absolute folder or a hub id. Without one, the weights are seeded.


class Task(Struct, frozen=True, kw_only=True, tag_field="stage"):
    device: Literal["cuda", "cpu"]
    stay_at: str = ""  # A socket's name. The process then takes this stage and later ones as orders there.


class Build(Task, frozen=True, kw_only=True, tag="build"):
    recipe: Recipe
    engine_dir: str
    ahead_dir: str = ""  # Where its programs may have been exported already.
    ahead_patience: float = 0.0  # The most seconds to wait for them.


class Serve(Task, frozen=True, kw_only=True, tag="serve"):
    """A LoadGen run, with its settings in `USER_CONF`."""

    recipe: Recipe
    engine_dir: str
    loadgen_name: str
    scenario: str  # As LoadGen spells it.
    samples: int
    accuracy: bool = False


class Probe(Task, frozen=True, kw_only=True, tag="probe"):
    name: str


class Supply(Task, frozen=True, kw_only=True, tag="supply"):
    """Makes what one of MLCommons' harnesses reads, and lists it in `INPUTS_FILE`."""

    recipe: Recipe
    engine_dir: str
    data: str | None = None  # A real data set. Without one, the samples are synthetic.


class Compare(Task, frozen=True, kw_only=True, tag="compare"):
    """Holds that harness's answers to the synthetic samples against the eager model."""

    recipe: Recipe
    engine_dir: str
    harness_dir: str
    accuracy_log: str
    answers: AnswerFormat


class Prepare(Task, frozen=True, kw_only=True, tag="prepare"):
    """Makes a server's weights, unless the recipe has some, and `EXPECTED_FILE`."""

    recipe: Recipe
    engine_dir: str
    context: int
    longest_prompt: int
    max_tokens: int
    gguf: bool = False
    eager: bool = True
    precision_is_known: bool = True  # Otherwise the server chooses one.


Request = Build | Serve | Probe | Supply | Compare | Prepare


class Inputs(Struct, frozen=True, kw_only=True):
    """Each path is absolute, or inside the engine's folder."""

    model: str
    data: str
    samples: int  # The data set has at least so many.
    listing: str = ""  # Where a harness of images takes a list of them.
    excerpt: str = ""  # The start of that list, so that a short run does not preprocess them all.


class Result(Struct, kw_only=True):
    notes: list[str] = []
    seconds_ahead: float = 0.0
    failure: Failure | None = None  # Only where the cause is certain. Any other is a traceback in the log.
