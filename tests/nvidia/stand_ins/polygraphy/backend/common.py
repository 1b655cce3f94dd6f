from pathlib import Path


def bytes_from_path(path):
    return Path(path).read_bytes()
