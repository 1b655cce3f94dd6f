"""How far each command of the manual can be taken here: it is run, or parsed, or its program is another's."""

import re

from tests.docs.pages import PAGES, TUTORIAL, blocks_of, commands_in, script_of

# Our commands that match one of these only go through the real parsers. All the others are run.
_CANNOT_RUN = {
    "a checkout": r"--checkout=",
    "a server": r"--impl=(vllm|sglang|trtllm|llama\.cpp|transformers)",
    "a download": r"--weights=\S+=[\w.-]+/[\w.-]+( |$)",
    "a cluster": r"^mlconform lab (?!.*--(dry-run|matrix))",
    "minutes of compiling": r"--engine=aoti",
    "the time of our own tests": r"^pytest .*\btests\b",
}
_BUILT_IN = re.compile(r"^(pytest|mlconform run) .*--(precision=|size=|impl=(builtin|probes))")


def is_ours(command):
    return command.program in ("mlconform", "pytest")


def lacks(command):
    """What this host would need to run it, or `None`."""
    return next((need for need, pattern in _CANNOT_RUN.items() if re.search(pattern, str(command))), None)


def needs_torch(block, command):
    """Elsewhere, a lab file puts a stand-in in the place of the built-in workloads."""
    return block.page == "docs/builtin.md" or bool(_BUILT_IN.search(str(command)))


def for_torch():
    return list(
        dict.fromkeys(
            str(command)
            for block in blocks_of(*PAGES)
            for command in commands_in(script_of(block))
            if block.page != TUTORIAL
            and is_ours(command)
            and needs_torch(block, command)
            and not lacks(command)
        )
    )
