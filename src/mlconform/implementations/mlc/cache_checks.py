"""What is wrong with a home's cache, whichever call is made."""

import re
from collections.abc import Iterator

from mlconform.implementations.mlc.evidence import CODE_PATH
from mlconform.implementations.mlc.home import STATE_FILE, Home, MlcCacheEntry, exists
from mlconform.records import Finding

_MOST_LISTED = 10
_PATH_KEY = re.compile(r"_(PATH|DIR)\d*$")


def check_cache(home: Home) -> list[Finding]:
    """All are doubts: whether a call needs an entry is found by following that call."""
    findings = [
        Finding("warning", "automation", f"The cache entry {entry.folder} {fault}.", entry.removal)
        for entry in home.entries
        if entry.is_finished and (fault := _foreign(entry, home) or _stale(entry))
    ]
    if len(findings) > _MOST_LISTED:
        more = f"{len(findings) - _MOST_LISTED} more entries of {home.cache} are stale or damaged."
        findings[_MOST_LISTED:] = [Finding("warning", "automation", more, "Start a new MLC home.")]
    if len(checkouts := home.exported(CODE_PATH)) > 1:
        findings.append(
            Finding(
                "warning",
                "automation",
                f"{home.path} holds {len(checkouts)} checkouts of NVIDIA's code, and MLC's cache takes "
                "what was compiled in one for done in the others.",
                "Give each `version` and each kind of GPU a `home` of its own.",
            )
        )
    return findings


def _foreign(entry: MlcCacheEntry, home: Home) -> str | None:
    if not entry.meta:
        return "has a meta file that cannot be read"
    if not entry.owner_uid:
        return "does not name the script that made it, which stops any call that finds it"
    by_uid = home.scripts.by_uid
    if not by_uid:
        return None
    if not (owner := by_uid.get(entry.owner_uid)):
        return f"belongs to the script {entry.owner} ({entry.owner_uid}), which is not installed"
    for other in _claimed(entry, home):
        if other != owner.name:
            return f"is tagged as one of {other}'s, but belongs to another script, {owner.name}"
    return None


def _claimed(entry: MlcCacheEntry, home: Home) -> Iterator[str]:
    """The scripts that its tags say made it."""
    for tag in sorted(entry.tags):
        if tag.startswith("script-item-") and (
            script := home.scripts.by_uid.get(tag.removeprefix("script-item-"))
        ):
            yield script.name
    if not home.scripts.by_uid[entry.owner_uid].tags <= entry.tags:
        yield from (script.name for script in home.scripts.all if script.tags and script.tags <= entry.tags)


def _stale(entry: MlcCacheEntry) -> str | None:
    if entry.lost_dependencies:
        return f"is stale: {entry.lost_dependencies[0]} is gone, so mlcr will do that step again"
    if entry.env is None:
        return f"is stale: its {STATE_FILE} is lost or damaged"
    for key, value in entry.env.items():
        if _PATH_KEY.search(key) and isinstance(value, str) and _is_lost(value, entry):
            return f"is stale: it gives {key} as {value}, which is gone"
    return None


def _is_lost(value: str, entry: MlcCacheEntry) -> bool:
    if not value.startswith("/") or ":" in value or exists(value):
        return False
    # A checkout's entry names a folder for every benchmark that there ever was.
    checkout = entry.meta.get("dependent_cached_path")
    return not (checkout and value.startswith(f"{checkout}/"))
