"""Follows a call through the scripts' dependencies without running it, to see where it must stop.

Scripts also set variables in code, which we do not run. A variable that code may set is unknown, and whatever
hangs on one is a doubt, never a certain failure.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

from mlconform.errors import suggest
from mlconform.implementations.mlc.home import STATE_FILE, Home, MlcCacheEntry
from mlconform.implementations.mlc.scripts import Meta, Script, items, split_tags, table
from mlconform.implementations.mlc.variables import Variables, covers
from mlconform.records import Finding

Amendments = Mapping[str, Sequence[Meta]]  # `add_deps_recursive`, by the name of the dependency to change.

UPDATE_SCRIPTS = "Update the scripts (`mlc pull repo`)"

_DEEPEST = 40
_MOST_CALLS = 5000
_STAGES = ("deps", "prehook_deps", "posthook_deps", "post_deps")


@dataclass(frozen=True)
class Call:
    """One script's request for another."""

    request: Meta  # A dependency as a meta file writes it: tags, version, env and so on.
    caller: str
    amendments: Amendments = field(default_factory=dict)
    certain: bool = True  # Whether it is sure to be made.
    depth: int = 0
    sources: Mapping[str, str] = field(default_factory=dict)  # By variation: the variable it was made from.


@dataclass
class Visit:
    call: Call
    script: Script
    variations: list[str]
    bodies: list[Meta]
    rivals: list[Script]  # Others that answer the same tags.
    entry: MlcCacheEntry | None = None  # If set, the script is not run, nor is anything below it.
    exports: Variables = field(default_factory=Variables)

    @cached_property
    def declared(self) -> list[str]:
        return [str(key) for body in self.bodies for key in items(body.get("new_env_keys"))]

    @cached_property
    def amendments(self) -> Amendments:
        """The caller's, then its own."""
        merged = dict(self.call.amendments)
        for body, key in product(self.bodies, ("adr", "add_deps_recursive")):
            for name, change in table(body.get(key)).items():
                merged[name] = (*merged.get(name, ()), table(change))
        return merged


class Chain:
    def __init__(self, home: Home) -> None:
        self.home = home
        self.findings: list[Finding] = []
        self.visits: list[Visit] = []
        self._seen: dict[tuple[object, ...], Visit | None] = {}
        self._live: dict[str, list[MlcCacheEntry]] = {}
        for entry in home.entries:
            if entry.is_live:
                self._live.setdefault(entry.owner_uid, []).append(entry)

    def enter_container(self) -> None:
        """From here on the host's cache does not count."""
        self._live, self._seen = {}, {}

    def follow(self, call: Call, variables: Variables) -> Visit | None:
        """Follows a call and all that it leads to, and adds what it exports to `variables`."""
        key = (str(call.request.get("tags")), str(call.request.get("version")), call.certain)
        if key not in self._seen and call.depth < _DEEPEST and len(self._seen) < _MOST_CALLS:
            self._seen[key] = None
            inner = variables.copy()
            if visit := self.enter(call, inner):
                self._seen[key] = visit
                self._load(visit) if visit.entry else self.run(visit, inner)
        if visit := self._seen.get(key):
            variables.absorb(visit.exports)
        return visit

    def enter(self, call: Call, variables: Variables) -> Visit | None:
        """Selects the script and applies its variations to `variables`, but follows no dependency."""
        tags, wanted = split_tags(call.request.get("tags"))
        candidates = self._candidates(call, tags, wanted)
        if not candidates:
            return None
        cached = {script: self._entries(script, call, wanted) for script in candidates}
        script = next((script for script in candidates if cached[script]), candidates[0])
        chosen = script.expand(wanted)
        version = str(call.request.get("version") or script.meta.get("default_version"))
        bodies = [script.meta, table(table(script.meta.get("versions")).get(version)), *script.bodies(chosen)]
        visit = Visit(call, script, chosen, bodies, [other for other in candidates if other is not script])
        forced = call.request.get("force_cache") and script.meta.get("can_force_cache")
        renewed = call.request.get("new") or call.request.get("renew")
        if (forced or any(body.get("cache") for body in bodies)) and not renewed:
            visit.entry = min(cached[script], key=lambda entry: entry.env is None, default=None)
        for banned in map(items, items(script.meta.get("invalid_variation_combinations"))):
            if banned and set(map(str, banned)) <= set(chosen):
                together = " with ".join(f"`{tag}`" for tag in banned)
                self._report(
                    call,
                    f"The script {script.name} refuses {together}.",
                    "Choose another `version` or model.",
                )
        variables.enter(call.request, bodies)
        self.visits.append(visit)
        return visit

    def run(self, visit: Visit, variables: Variables) -> None:
        made = self.run_all(visit, _dependencies(visit.bodies, "deps"), variables)
        variables.forget(visit.script.assigned_keys)
        for stage in _STAGES[1:]:
            made += self.run_all(visit, _dependencies(visit.bodies, stage), variables)
        self._require_keys(visit, made, variables)
        visit.exports = variables.exported(visit.declared)

    def run_all(self, visit: Visit, dependencies: Iterable[Meta], variables: Variables) -> list[Visit]:
        amendments = visit.amendments
        made = []
        for dependency in dependencies:
            enabled, skipped = variables.enables(dependency), variables.skips(dependency)
            if enabled and not skipped:
                request, sources = _request(dependency, visit, amendments, variables)
                certain = visit.call.certain and skipped is False
                call = Call(request, visit.script.name, amendments, certain, visit.call.depth + 1, sources)
                made.append(self.follow(call, variables))
            elif enabled is None and not skipped:
                # Too unlikely to be worth a warning, but what it would export is no longer known to be unset.
                for script in self.home.scripts.find(split_tags(dependency.get("tags"))[0]):
                    variables.patterns.update(map(str, items(script.meta.get("new_env_keys"))))
        return [visit for visit in made if visit]

    def _candidates(self, call: Call, tags: list[str], wanted: list[str]) -> list[Script]:
        found = self.home.scripts.find(tags)
        if not found and tags:
            message = f"{call.caller} asks for `{','.join(tags)}`, and no installed script has those tags."
            self._report(call, message, f"{UPDATE_SCRIPTS}, or restore the checkout with git.")
        found = [script for script in found if script.meta]  # A damaged one is reported by itself.
        fitting = [script for script in found if all(map(script.variation, wanted))]
        if found and not fitting:
            closest = min(found, key=lambda script: sum(not script.variation(tag) for tag in wanted))
            self.findings.append(lacking_variations(call, closest, wanted))
        return fitting

    def _entries(self, script: Script, call: Call, wanted: list[str]) -> list[MlcCacheEntry]:
        needed = {f"_{tag}" for tag in wanted if "#" not in tag}
        if version := call.request.get("version"):
            needed.add(f"version-{version}")
        return [entry for entry in self._live.get(script.uid, ()) if needed <= entry.tags]

    def _load(self, visit: Visit) -> None:
        assert visit.entry
        if visit.entry.env is None:
            message = (
                f"The cache entry {visit.entry.folder} is needed, and its {STATE_FILE} is lost or damaged."
            )
            self._report(visit.call, message, visit.entry.removal)
            visit.exports.patterns.update(visit.declared)
        visit.exports.update(visit.entry.env or {})

    def _require_keys(self, visit: Visit, made: Sequence[Visit], variables: Variables) -> None:
        """Finds the `KeyError` that comes of the wrong script answering, or of an outdated entry."""
        made = [dependency for dependency in made if dependency.rivals or dependency.entry]
        unset = [key for key in visit.script.read_keys if variables.is_unset(key)] if made else []
        for key, dependency in product(unset, made):
            rival = next(
                (r for r in dependency.rivals if covers(items(r.meta.get("new_env_keys")), key)), None
            )
            outdated = dependency.entry and covers(dependency.declared, key)
            if not (rival or outdated) or key not in visit.script.required_keys:
                continue
            start = f"{visit.script.name} stops with KeyError {key}"
            if dependency.entry and outdated:
                message = f"{start}: the cache entry {dependency.entry.folder} does not export it."
                self._report(dependency.call, message, dependency.entry.removal)
            elif rival:
                self._report(
                    dependency.call,
                    f"{start}: its tags `{dependency.call.request['tags']}` are ambiguous, and select "
                    f"{dependency.script.name} in place of {rival.name}.",
                    f"{UPDATE_SCRIPTS}, or add a tag that only {rival.name} has to that dependency in "
                    f"{visit.script.path}. Clearing the cache does not help.",
                )

    def _report(self, call: Call, message: str, fix: str) -> None:
        self.findings.append(Finding("error" if call.certain else "warning", "automation", message, fix))


def lacking_variations(call: Call, script: Script, wanted: Sequence[str]) -> Finding:
    lacking = [tag for tag in wanted if not script.variation(tag)]
    if variable := next((call.sources[tag] for tag in lacking if tag in call.sources), None):
        fix = f'{UPDATE_SCRIPTS}, or pass the variable empty: args = ["--env.{variable}="].'
    elif call.depth:
        fix = f"Choose another `version`. Or: {UPDATE_SCRIPTS}."
    else:
        names = [name for name in script.variations if "," not in name]
        hint = f" {suggest(lacking[0], names)}" if names else ""
        fix = f"{UPDATE_SCRIPTS}, or correct the lab file.{hint}"
    return Finding(
        "error" if call.certain else "warning",
        "automation",
        f"{call.caller} asks {script.name} for the variation {' and '.join(f'`_{tag}`' for tag in lacking)}, "
        f"which {script.path} does not define.",
        fix,
    )


def docker_dependencies(visit: Visit) -> list[Meta]:
    """What `--docker` runs on the host before it starts the container."""
    return _dependencies([table(body.get("docker")) for body in visit.bodies], "deps")


def in_doubt(visit: Visit) -> Visit:
    return replace(visit, call=replace(visit.call, certain=False))


def _dependencies(bodies: Sequence[Meta], stage: str) -> list[Meta]:
    """The script's own, then its variations'. One of theirs replaces the first that has the same names."""
    found: list[Meta] = []
    for position, body in enumerate(bodies):
        for dependency in map(table, items(body.get(stage))):
            names = set(map(str, items(dependency.get("names"))))
            twins = (i for i, d in enumerate(found) if names == set(map(str, items(d.get("names")))))
            if position and names and (twin := next(twins, None)) is not None:
                found[twin] = dependency
            elif dependency.get("tags"):
                found.append(dependency)
    return found


def _request(
    dependency: Meta, caller: Visit, amendments: Amendments, variables: Variables
) -> tuple[Meta, dict[str, str]]:
    request: dict[str, Any] = dict(dependency)
    tags = [str(dependency.get("tags"))]
    for change in (
        change for name in items(dependency.get("names")) for change in amendments.get(str(name), ())
    ):
        if variables.enables(change) and variables.skips(change) is False:
            tags.append(str(change.get("tags", "")))
            request |= {**change, "env": table(request.get("env")) | table(change.get("env"))}
    sources = variables.variations_for(request)
    tags += [f"_{tag}" for tag in sources]
    if dependency.get("inherit_variation_tags"):
        left_out = items(dependency.get("skip_inherit_variation_groups"))
        script = caller.script
        tags += [
            f"_{tag}"
            for tag in caller.variations
            if script.variations.get(script.variation(tag) or "", {}).get("group") not in left_out
            and not {f"-_{tag}", f"_-{tag}"} & set(tags[0].split(","))
        ]
    return request | {"tags": ",".join(filter(None, tags))}, sources
