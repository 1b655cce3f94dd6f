import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.errors import InputError
from mlconform.files import decode_text, write_atomically
from mlconform.lab.labfile import load_lab
from mlconform.options import RunOptions

CLEAN = """# Zürich lab
[impl.mine]
kind = "command"
models = ["resnet50"]
scenarios = ["Offline", "Server"]
run = ["./run.sh", "{log_dir}"]
cwd = "harness"
"""


def load(tmp_path, content, names=()):
    path = tmp_path / "lab.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_lab(path).implementations(list(names), RunOptions())


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("impl", "Impl").replace("kind", "KIND").replace("command", "Command"),
        CLEAN.replace("Offline", "offline").replace("resnet50", "ResNet50").replace("models", "Models"),
    ],
    ids=["bom", "utf-16", "utf-16-without-bom", "cp1252", "crlf", "case-of-keys", "case-of-values"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    [impl] = load(tmp_path, saved)
    assert impl.offers() == {"resnet50": ["Offline", "Server"]}
    assert impl.settings.cwd == tmp_path / "harness"


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("models", "modles", "Did you mean 'models'?"),
        ("[impl.", "[impls.", "Did you mean 'impl'?"),
        ('"command"', '"comand"', "Did you mean 'command'?"),
        ('kind = "command"', "", "`kind` is missing"),
        ("resnet50", "resnte50", "Did you mean 'resnet50'?"),
        ("Offline", "Ofline", "Did you mean 'Offline'?"),
        ("{log_dir}", "{logdir}", "Did you mean 'log_dir'?"),
        ("{log_dir}", "logs", "must pass {log_dir}"),
        ("./run.sh", "{batch_size}", "batch_size = N"),
        ('["./run.sh", "{log_dir}"]', '"./run.sh {log_dir}"', "Expected `array`, got `str` - at `run`"),
        ('["resnet50"]', "[]", "length >= 1"),
        ('cwd = "harness"', "cwd = 3", "path"),
        ('cwd = "harness"', 'cwd = "a"\nCWD = "b"', "given twice"),
        ('cwd = "harness"', "cwd = ", "line 7"),
        ("impl.mine", 'impl."../up"', "rename '../up'"),
        ('cwd = "harness"', '[[known_failure]]\nmodel = "bert"', "reason"),
        ('cwd = "harness"', '[[known_failure]]\nreason = "x"\ncategory = "oom"', "Choose from"),
    ],
)
def test_a_mistake_names_the_file_and_the_way_out(tmp_path, old, new, advice):
    with pytest.raises(InputError) as error:
        load(tmp_path, CLEAN.replace(old, new))
    assert str(tmp_path / "lab.toml") in str(error.value)
    assert advice in str(error.value)


def test_a_kind_chooses_the_entries_of_that_kind(tmp_path):
    two = CLEAN + CLEAN.replace("mine", "other")
    assert [impl.name for impl in load(tmp_path, two, ["command", "MINE"])] == ["mine", "other"]


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "lab.toml").open("wb") as stream:
        stream.truncate(50 * 2**30)
    with pytest.raises(InputError, match="over the limit of 4 MiB"):
        load_lab(tmp_path / "lab.toml")


@given(position=st.integers(0, len(CLEAN)), length=st.integers(0, 12), junk=st.binary(max_size=6))
def test_a_damaged_file_loads_or_gets_a_clear_error(tmp_path_factory, position, length, junk):
    clean = CLEAN.encode()
    try:
        loaded = load(tmp_path_factory.mktemp("lab"), clean[:position] + junk + clean[position + length :])
    except InputError as error:
        loaded = "lab.toml" in str(error)
    assert loaded


@pytest.mark.parametrize(
    ("saved", "text"),
    [
        ("/données: 5 €".encode("cp1252"), "/données: 5 €"),
        ("│ ".encode() + "Zoë".encode("cp1252") + " │".encode(), "│ Zoë │"),
        (b"50%\b\b\b" * 99, "50%\b\b\b" * 99),
        (bytes(8) + b"Killed", "\0" * 8 + "Killed"),
        ("{}".encode("utf-16-le"), "{}"),
    ],
    ids=["windows-1252", "stray-byte", "backspaces", "hole", "two-characters"],
)
def test_files_that_a_guess_would_get_wrong(saved, text):
    assert decode_text(saved) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff")))
def test_text_survives_every_marked_encoding(text):
    assert {decode_text(text.encode(encoding)) for encoding in ("utf-8-sig", "utf-16", "utf-32")} == {text}


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    path = tmp_path / "report.json"
    path.write_text("old")
    with pytest.raises(TypeError):
        write_atomically(path, None)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("report.json", "old")]
