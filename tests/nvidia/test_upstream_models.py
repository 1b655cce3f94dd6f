"""An unlisted card through upstream's own builders, loaders and harnesses, with generated configs.

Each release is skipped unless it is given.
"""

import pytest

from tests.nvidia.upstream import Upstream

MODELS = {
    "gptj": ("v4.1", ["Offline", "Server", "SingleStream"]),
    "bert": ("v4.1", ["Offline", "Server", "SingleStream"]),
    "llama3.1-8b": ("v5.1", ["Offline", "Server", "SingleStream", "Interactive"]),
    "whisper": ("v5.1", ["Offline"]),
    "sdxl": ("v5.1", ["Offline", "Server", "SingleStream"]),
}


@pytest.fixture
def upstream(model, tmp_path, gpus):
    tree = Upstream(MODELS[model][0], tmp_path, model)
    gpus("rtx4090")
    return tree


@pytest.fixture
def auto_run(upstream, model, conform):
    def run(*arguments, keys=()):
        lab = upstream.lab(f'models = ["{model}"]', *keys)
        return conform("--impl=up", "--auto-config", *arguments, lab=lab, env=upstream.activated_env)

    return run


@pytest.mark.parametrize("model", MODELS)
def test_an_unlisted_card_passes_every_scenario_in_an_unedited_checkout(upstream, model, auto_run):
    run = auto_run()

    assert {c["scenario"]: c["status"] for c in run.cells} == dict.fromkeys(MODELS[model][1], "pass"), run.out
    assert upstream.edits() == []
