"""What `--weights` names: a folder here, or a model on the Hugging Face hub."""

import os
import re
from pathlib import Path

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def resolve(spelling: str, folder: Path = Path()) -> str:
    """An absolute path, or a hub id. `models/bert` is a folder if `models` is one, so a typo stays here."""
    path = folder / os.path.expanduser(spelling)  # noqa: PTH111  Unlike Path's, it accepts an unknown user.
    if _HUB_ID.fullmatch(spelling) and not path.parent.is_dir():
        return spelling
    return str(path.absolute())


def local_folder(weights: str | None) -> Path | None:
    return Path(weights) if weights and Path(weights).is_absolute() else None


def fingerprint(folder: Path) -> str:
    """Changes when a file of the checkpoint does. Reading them all would take as long as a build."""
    files = sorted(path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file())
    return repr(
        [
            (str(path.relative_to(folder)), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            for path in files
            if path.suffix in (".json", ".safetensors") and (status := path.stat())
        ]
    )
