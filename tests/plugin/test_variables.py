"""Placeholders in the `env` of a `command` entry."""

import json
import sys

from tests.support import harness


def test_a_harness_may_take_its_log_folder_from_a_variable(conform, tmp_path):
    run = f'exec {sys.executable} {harness.__file__} run resnet50 "$SCENARIO" "$CONF" "$LOG_PATH"'
    lab = f"""
        [impl.mine]
        kind = "command"
        models = ["resnet50"]
        scenarios = ["Offline", "SingleStream"]
        build = ["sh", "-c", 'echo "$SCENARIO" > "$ENGINE/file"']
        run = ["sh", "-c", {json.dumps(run)}]
        [impl.mine.env]
        LOG_PATH = "{{log_dir}}"
        CONF = "{{user_conf}}"
        SCENARIO = "{{scenario}}"
        ENGINE = "{{engine_dir}}"
        KEPT = "{{time}} {{{{level}}}} ${{model}} {{{{model}}}} {{model}}"
        HARNESS = "note('saw', kept=os.environ['KEPT'], built=Path(os.environ['ENGINE'], 'file').read_text())"
    """
    result = conform("--gpu=cpu", lab=lab)
    assert [cell["status"] for cell in result.cells] == ["pass", "pass"], result.out
    saw = harness.events(tmp_path, "saw")
    assert [event["built"] for event in saw] == ["Offline\n", "SingleStream\n"]
    assert saw[0]["kept"] == "{time} {{level}} ${model} {model} resnet50"
