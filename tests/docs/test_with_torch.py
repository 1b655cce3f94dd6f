"""The examples that run the built-in workloads, on the CPU. test_examples.py says how blocks are held."""

import re

import pytest

from tests.docs.commands import for_torch
from tests.docs.pages import TUTORIAL, blocks_of


def test_the_tutorial_from_top_to_bottom(terminal):
    install, *steps = blocks_of(TUTORIAL)
    assert install.text.startswith("make run")

    for block in steps:
        if block.language == "console":
            terminal.replay(block)
        else:
            named = re.match(r"# (\S+)\n", block.text)
            assert named, f"{block} must be `console`, or a file whose first line is `# NAME`"
            terminal.write(named[1], block.text)


@pytest.mark.parametrize("command", for_torch())
def test_a_command_passes_its_cells(command, terminal):
    terminal.become_clone()

    result = terminal.succeed(command)

    assert "pass" in result.statuses.values()
