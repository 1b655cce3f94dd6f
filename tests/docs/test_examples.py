"""Every fenced block of the manual is held to the product. A block that nothing here claims fails.

The word after the fence marks a block, and is all that most blocks need:

    sh        Our commands are run, and must succeed. commands.py lists those that can only be parsed.
              Another's program is never run, and must be one of `FOREIGN` in by_language.py.
    console   Each `$ ` line is typed, and must print what is shown. `...` stands for anything.
    toml      It is loaded as a lab file, a signature file or part of a catalog, as its keys suggest.
    ini, crontab    The commands in it are treated as `sh`.

For any other block, or one that needs files around it, write a function in claims.py, and put
`@holds(PAGE, SOME_TEXT_OF_THE_BLOCK)` on it. It may take `block` and any fixtures.
What needs torch, such as the tutorial, is run by test_with_torch.py.
"""

import inspect
import re

import pytest

from tests.docs.by_language import check_commands, check_console, check_toml, check_unit
from tests.docs.claims import CLAIMS
from tests.docs.pages import (
    PAGES,
    TUTORIAL,
    Block,
    blocks_in,
    blocks_of,
    exchanges_in,
    prose_of,
    shows,
)

BLOCKS = blocks_of(*PAGES)


def check_for(block):
    claimed = [check for page, text, check in CLAIMS if page == block.page and text in block.text]
    if block.language == "console" and not claimed and not any(shown for _, shown in exchanges_in(block)):
        return check_commands
    by_language = {"console": check_console, "toml": check_toml, "ini": check_unit}
    by_language |= {"sh": check_commands, "crontab": check_commands}
    return claimed[0] if claimed else by_language.get(block.language)


def test_every_block_is_held():
    unheld = [str(block) for block in BLOCKS if not check_for(block)]
    assert unheld == [], "The top of this file says how to mark a block."


def test_every_claim_finds_its_block():
    found = {check_for(block) for block in BLOCKS}
    assert [check.__name__ for _, _, check in CLAIMS if check not in found] == []


def test_no_fence_is_passed_over():
    assert [page for page in PAGES if re.search(r"^[ >]*(```|~~~)", prose_of(page), flags=re.M)] == []


def test_a_new_block_is_not_held_until_it_is_marked():
    page = "```python\nx\n```\n\n1. Then:\n\n   ~~~\n   y\n   ~~~\n\n```sh\nls\n```\n"
    assert [(block.text, check_for(block)) for block in blocks_in("docs/new.md", page)] == [
        ("x\n", None),
        ("y\n", None),
        ("ls\n", check_commands),
    ]


@pytest.mark.parametrize(
    ("shown", "same"),
    [
        ("one  two\nthree", True),
        ("...\ntwo\n...", True),
        ("one ... two three ...", True),
        ("one two", False),
        ("two three", False),
        ("... three ... one", False),
        ("... wo ...", False),
    ],
)
def test_shown_output_is_compared_word_for_word(shown, same):
    assert shows(shown, "one two three\n") == same


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pytest -m gtpj --checkout=x", "not a marker"),
        ("pytest --checkout=x --gpu=rtx4091", "rtx4091"),
        ("pytest tests/gone.py", "tests/gone.py"),
        ("pytest tests -m quik", "quik"),
        ("mlconform lab -- --retries=many", "--retries"),
        ("mlconform doctor --checkout=x --model=gtpj", "gtpj"),
        ("mlconform prune --kep=3", "--kep"),
        ("pip install '.[bultin]'", "bultin"),
        ("make tests", "tests"),
        ("export MLCONFORM_" + "MISSPELT=1", "MISSPELT"),
        ("git clone <a repository> here", "placeholder"),
        ("sbatch night.sh", "FOREIGN"),
    ],
)
@pytest.mark.usefixtures("child_environment")
def test_a_wrong_command_is_found(line, complaint, request):
    with pytest.raises(AssertionError, match=complaint):
        check_commands(Block("README.md", 1, "sh", line), request)


def fixtures_for(block):
    return list(inspect.signature(check_for(block)).parameters)


HELD = [
    block for block in BLOCKS if check_for(block) and (block.page, block.language) != (TUTORIAL, "console")
]
TYPED = [block for block in HELD if {"terminal", "request"}.intersection(fixtures_for(block))]


@pytest.mark.parametrize("block", [block for block in HELD if block not in TYPED], ids=str)
def test_example_that_is_read(block, request):
    check_for(block)(*map(request.getfixturevalue, fixtures_for(block)))


@pytest.mark.usefixtures("child_environment")
@pytest.mark.parametrize("block", TYPED, ids=str)
def test_example_that_is_typed(block, request):
    check_for(block)(*map(request.getfixturevalue, fixtures_for(block)))
