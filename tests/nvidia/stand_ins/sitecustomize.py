"""Gives the rig's Python what NVIDIA's container would, without a change to the checkout."""

import importlib.machinery
import sys
from pathlib import Path


def _fit_published_nvmitten(systems):
    """The nvmitten of v4.1's image was never published. The next one asks for the system's id like this."""
    systems.SystemConfiguration.extras = property(lambda system: {"id": system.get_id()})


def _mount_checkout_at_work(builder):
    """The one path for which Whisper's builder needs the container's mount. A test cannot mount there."""
    construct = builder.TRTLLMQuantizerOp.__init__

    def construct_with_mount(self, *args, **kwargs):
        if (script := Path(kwargs.get("script_path", ""))).is_relative_to("/work"):
            kwargs["script_path"] = Path.cwd() / script.relative_to("/work")
        construct(self, *args, **kwargs)

    builder.TRTLLMQuantizerOp.__init__ = construct_with_mount


def _add_cuda(torch):
    if torch.__spec__.submodule_search_locations:  # Or it is the stand-in for a PyTorch that is never used.
        importlib.import_module("cuda_torch").add_cuda(torch)


class _AfterImport:
    def __init__(self, patches):
        self._patches = patches

    def find_spec(self, name, path=None, target=None):
        if name not in self._patches:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                execute(module)
                self._patches[name](module)

            spec.loader.exec_module = execute_and_patch
        return spec


sys.meta_path.insert(
    0,
    _AfterImport(
        {
            "code.common.systems.systems": _fit_published_nvmitten,
            "code.llmlib.builder": _mount_checkout_at_work,
            "torch": _add_cuda,
        }
    ),
)
