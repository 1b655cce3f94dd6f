import os
from pathlib import Path

import pytest

from mlconform.engine_cache import EngineCache, digest
from mlconform.implementations.build_inputs import fingerprint_inputs
from tests.support.harness import events, lab_entry


def builds(folder):
    return len(events(folder, "build"))


def engine_of(folder):
    return Path(events(folder, "build")[-1]["argv"][1], "model.engine")


@pytest.mark.quick
def test_a_second_run_shows_the_build_as_cached_unless_told_to_rebuild(conform, tmp_path):
    runs = [conform(lab=lab_entry()), conform(), conform("--rebuild")]
    assert [run.cell["stages"]["build"].get("cached", False) for run in runs] == [False, True, False]
    assert ("cached" in runs[1].out, builds(tmp_path)) == (True, 2)


def test_anything_that_could_change_the_engine_gives_a_new_one(conform, gpus, tmp_path):
    (tmp_path / "weights").mkdir()
    cards = gpus("h100")
    assert conform(lab=lab_entry(batch_size=4, inputs=["weights"])).ret == 0
    changes = [
        lambda: cards.set("", driver="590.1"),
        lambda: cards.set(0, name="NVIDIA H200"),
        lambda: (tmp_path / "weights/shard").write_text("new"),
        lambda: (tmp_path / "lab.toml").write_text(lab_entry(batch_size=2, inputs=["weights"])),
    ]
    for count, change in enumerate(changes, start=2):
        change()
        assert (conform().ret, builds(tmp_path)) == (0, count)


def test_editing_the_build_script_gives_a_new_engine(conform, tmp_path):
    lab = lab_entry(build=None) + 'build = ["sh", "build.sh", "{engine_dir}"]'
    (tmp_path / "build.sh").write_text('echo one > "$1/engine"')
    assert conform(lab=lab).ret == 0
    (tmp_path / "build.sh").write_text("exit 1")
    assert conform().cell["stages"]["build"]["status"] == "fail"


@pytest.mark.parametrize("damage", ["remove", "truncate", "alter", "manifest"])
def test_a_damaged_entry_is_built_again(conform, tmp_path, damage):
    conform(lab=lab_entry())
    engine = engine_of(tmp_path)
    before = engine.stat()
    if damage == "remove":
        engine.unlink()
    elif damage == "manifest":
        (engine.parent.parent / "manifest.json").write_text('{"run": ')
    else:
        engine.write_bytes(b"x" * (before.st_size if damage == "alter" else 3))
        os.utime(engine, ns=(before.st_atime_ns, before.st_mtime_ns))
    result = conform()
    assert (result.ret, builds(tmp_path)) == (0, 2)
    assert "The cached engine was not used" in result.cell["stages"]["build"]["notes"][0]


def test_what_a_failed_build_left_is_never_used(conform):
    half = "(engine_dir / 'model.engine').write_text('half'); sys.exit(1)"
    assert [conform(lab=lab_entry(build=half)).cell["status"] for _ in range(2)] == ["fail", "fail"]


def test_an_engine_that_no_longer_builds_does_not_pass_from_the_cache(conform):
    lab = lab_entry(build="assert first_time()")
    assert [conform(*flags, lab=lab).ret for flags in ([], ["--rebuild"], [])] == [0, 1, 1]


def test_without_the_cache_each_run_builds_once_and_keeps_nothing(conform, tmp_path):
    for _ in range(2):
        assert conform(lab=lab_entry(scenarios=None, cache=False)).ret == 0
    assert (builds(tmp_path), engine_of(tmp_path).exists()) == (2, False)


def test_trimming_takes_the_least_recently_used_but_none_in_use_and_nothing_foreign(tmp_path):
    cache = EngineCache(tmp_path)
    (tmp_path / "notes").mkdir()
    entries = {}
    for age, name in enumerate(["new", "old", "held", "used again"]):
        entry = entries[name] = cache.create(digest({"model": name}))
        (entry.engine_dir / "engine").write_bytes(bytes(10_000))
        entry.commit([entry.engine_dir / "engine"], run="run", reusable=True)
        os.utime(entry.folder / "manifest.json", (1000 - age, 1000 - age))
        if name != "held":
            entry.release()
    cache.find(digest({"model": "used again"})).release()
    assert cache.trim(25_000) == [entries["old"].folder]
    assert (tmp_path / "notes").exists()
    entries["held"].release()


def test_prune_removes_old_runs_and_engines_and_nothing_else(mlconform, tmp_path):
    (tmp_path / "lab.toml").write_text(lab_entry())
    for _ in range(3):
        assert mlconform("run", "--engine-cache=engines").ret == 0
    (tmp_path / "reports/notes").mkdir()
    prune = ["prune", "--keep=1", "--engine-cache=engines", "--engine-cache-limit=0", "--json"]
    assert mlconform(*prune, "--older-than=1", "--dry-run").json["runs"] == []
    removed = mlconform(*prune).json
    assert (len(removed["runs"]), len(removed["engines"])) == (2, 1)
    newest = (tmp_path / "reports/latest").resolve()
    assert {path.name for path in newest.parent.iterdir()} == {"latest", "notes", newest.name}


@pytest.mark.parametrize("changed", ["models/resnet50.cfg", "elsewhere/source", "weights.dat"])
def test_a_change_is_seen_behind_a_placeholder_a_link_or_among_the_artifacts(conform, tmp_path, changed):
    for name in ("models/resnet50.cfg", "elsewhere/source", "in/readme", "weights.dat"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("before")
    (tmp_path / "in/linked").symlink_to("../elsewhere")
    (tmp_path / "in/loop").symlink_to(".")
    lab = lab_entry(build=None, inputs=["in"], artifacts=["weights.dat"])
    assert conform(lab=lab + 'build = ["cp", "models/{model}.cfg", "{engine_dir}"]').ret == 0
    (tmp_path / changed).write_text("after")
    assert "cached" not in conform().cell["stages"]["build"]


def test_the_users_own_files_are_neither_overwritten_nor_pruned(conform, mlconform, tmp_path):
    site = tmp_path / "site/www"
    site.mkdir(parents=True)
    (site / "index.html").write_text("ours")
    refused = conform("--report-dir=site/www", lab=lab_entry())
    assert (refused.ret, (site / "index.html").read_text()) == (4, "ours")
    (site / "index.html").rename(site / "home.html")
    assert [conform("--report-dir=site/www").ret for _ in range(2)] == [0, 0]
    mlconform("prune", "site", "--keep=0")
    assert [path.name for path in site.iterdir()] == ["home.html"]


@pytest.mark.parametrize(
    ("argument", "file", "counts"),
    [
        ("Makefile", "Makefile", True),
        ("MODEL=graph.pb", "graph.pb", True),
        ("--model=models", "models/bert/weights", True),
        ("--log=build.log", "build.log", False),
        (".", "report.json", False),
    ],
)
def test_what_a_build_names_counts_as_its_input(tmp_path, argument, file, counts):
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_text("one")
    before = fingerprint_inputs(["sh", argument], [], tmp_path)
    (tmp_path / file).write_text("two")
    assert (fingerprint_inputs(["sh", argument], [], tmp_path) != before) == counts


def test_a_program_named_like_a_log_counts(tmp_path):
    program = tmp_path / "a.out"
    program.touch(0o755)
    before = fingerprint_inputs(["env", "./a.out"], [], tmp_path)
    program.write_text("compiled again")
    assert fingerprint_inputs(["env", "./a.out"], [], tmp_path) != before
