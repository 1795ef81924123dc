"""Finds the fine-tunes in a folder, and gives each its name and its clips."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from stretto.models.catalog import UNPRINTABLE, Collection, Entry, Pause
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits import naming
from stretto.models.gpt_sovits.characters import BRACKETED, MOST_VOICES, named_file, voices_of
from stretto.models.gpt_sovits.conditioning import LONGEST_CLIP, SHORTEST_CLIP
from stretto.models.gpt_sovits.configs import read_character
from stretto.models.gpt_sovits.folders import CONFIG, HALF_FOLDER, MOST_FOLDERS, Home, Walk
from stretto.models.gpt_sovits.naming import GPT, HALVES, SOVITS, folded, path_parts, readable
from stretto.models.gpt_sovits.pairing import Training, trainings_in
from stretto.models.registry import uncollected_family
from stretto.models.voice import CLIP_EXTENSIONS

FAMILY = "gpt-sovits"
CONFIG_KEYS = {GPT: "gpt_path", SOVITS: "sovits_path"}
ARCHIVES = (".zip", ".7z", ".rar")


class Found(NamedTuple):
    """What one home holds."""

    models: tuple[tuple[str, Entry], ...]
    base_files: tuple[Path, ...]
    problems: tuple[str, ...]


def discover(folder: Path, pause: Pause) -> Collection:
    walk = Walk(os.path.abspath(folder), pause)  # noqa: PTH100
    found = {home.path: _found_in(home) for home in walk.homes()}
    problems = [*walk.problems, *(problem for each in found.values() for problem in each.problems)]
    models = _with_distinct_names(walk.root, found, problems)
    base_files = tuple(file for each in found.values() for file in each.base_files)
    return Collection(models, base_files, tuple(problems))


def character_in(folder: Path) -> Collection:
    """The fine-tunes of a folder that was given as one model, unless it holds a base model."""
    if naming.base_in(folder):
        return Collection()
    walk = Walk(os.path.abspath(folder))  # noqa: PTH100
    found = {home.path: _found_in(home) for home in walk.homes(one_character=True)}
    problems = [*walk.problems, *(problem for each in found.values() for problem in each.problems)]
    models = dict(found[walk.root].models) or _with_distinct_names(walk.root, found, problems)
    return Collection(models, (), tuple(problems))


def _found_in(home: Home) -> Found:
    """A scan reads only the homes that have changed."""
    last = _last_reading(home.path, home.root, home.is_shared)
    if not last or last[0][0] != home:
        last[:] = [(home, _read(home))]
    return last[0][1]


@lru_cache(MOST_FOLDERS)
def _last_reading(*_: object) -> list[tuple[Home, Found]]:
    return []


def _read(home: Home) -> Found:
    problems = [
        f"{path!r} holds a {family} model. Only GPT-SoVITS loads on demand: give it as --model."
        for path, _, names in home.folders
        if (family := uncollected_family(Path(path), names))
    ]
    weights, base_files = [], []
    for path, _ in home.stamps:
        name = folded(path.rpartition(os.sep)[2])
        if name in naming.BASE_FILES:
            base_files.append(path)
        elif naming.SNAPSHOT.fullmatch(name):
            problems.append(f"{path!r} is a snapshot for resuming training, not an exported model.")
        elif name != CONFIG and not naming.PUBLISHED_PART.fullmatch(name):
            weights.append(path)
    config = _config(home, problems)
    configured = _configured(home, config, [*weights, *base_files], problems)
    trainings = trainings_in(home, weights, base_files, configured, problems)
    trainings = trainings or _base_copy(home, base_files)
    if config and not trainings:
        problems.append(f"{home.path!r} has an {CONFIG}, and no weights that can be used.")
    if not trainings or home.is_shared:
        known = {folded(name) for name in home.folders[0][1]}
        archives = (file for file in home.files() if file.lower().endswith(ARCHIVES))
        problems += [
            f"{file!r} is an archive. If it holds a model, unpack it."
            for file in archives
            if folded(Path(file).stem) not in known
        ]
    models = tuple(_entries(home, trainings, config, problems))
    if not home.is_shared and (trainings or not weights):
        problems += _unowned_clips(home, [entry for _, entry in models])
    return Found(models, tuple(map(Path, base_files)), tuple(problems))


def _unowned_clips(home: Home, entries: list[Entry]) -> Iterator[str]:
    if any(len(entry.voices) == MOST_VOICES for entry in entries):
        return  # The rest have been reported.
    owned = {str(voice.clip) for entry in entries for voice in entry.voices}
    clips = (file for file in home.files() if file.lower().endswith(CLIP_EXTENSIONS))
    if unowned := [clip for clip in clips if clip not in owned]:
        more = f" Nor do {len(unowned) - 1} more there." if unowned[1:] else ""
        advice = "Put a clip in its character's folder, or in a folder with its fine-tune's name."
        yield f"{unowned[0]!r} belongs to no fine-tune.{more} {advice}"


def _config(home: Home, problems: list[str]) -> dict[str, Any]:
    paths = [path for path, _ in home.stamps if path.lower().endswith(CONFIG)]
    problems += [f"{other!r} is not read, because {paths[0]!r} is." for other in paths[1:]]
    if paths:
        try:
            names = {folded(name) for _, listing, _ in home.folders for name in listing}
            return read_character(Path(paths[0]), names)
        except LoadError as error:
            problems.append(f"{paths[0]!r} is not used. {error}")
    return {}


def _configured(
    home: Home, config: dict[str, Any], weights: list[str], problems: list[str]
) -> dict[str, str]:
    """The file that a config names for each half."""
    files = {}
    for half, key in CONFIG_KEYS.items():
        if config.get(key):
            try:
                of_half = (file for file in weights if file.lower().endswith(half))
                files[half] = named_file(home, config[key], filter(os.path.isfile, of_half))
            except LoadError as error:
                problems.append(f"The {CONFIG} of {home.path!r}: {key} {error}")
    return files


def _base_copy(home: Home, base_files: list[str]) -> list[Training]:
    """A folder that someone has named, and that holds a base model, is a model too."""
    if home.is_shared:
        return []
    for pair in naming.BASE_PAIRS.values():
        nested = [Path(home.path, name) for name in pair]
        flat = [Path(home.path, path.name) for path in nested]
        for paths in (nested, flat):
            if all(str(path) in base_files for path in paths):
                return [Training("", None, {path.suffix: [str(path)] for path in paths})]
    return []


def _entries(
    home: Home, trainings: list[Training], config: dict[str, Any], problems: list[str]
) -> Iterator[tuple[str, Entry]]:
    own_name = readable(Path(home.path).name)
    several = len({folded(each.name) for each in trainings}) > 1
    # A character's folder can have a training for each version.
    is_character = not home.is_shared and (
        not several
        or (
            len({each.version for each in trainings}) == len(trainings)
            and all(folded(own_name) in folded(each.name) for each in trainings)
        )
    )
    files, stamps, taken = list(home.files()), dict(home.stamps), set()
    named = _files_by_name(home, files) if several or home.is_shared else {}
    # Where another epoch or the other half may appear. Upstream's folders for them start empty.
    folders = [path for path, _, _ in home.folders]
    weighty = {home.path, *(path.rpartition(os.sep)[0] for path in stamps)}
    weighty |= {path for path in folders if HALF_FOLDER.fullmatch(folded(Path(path).name))}
    for index, training in enumerate(trainings):
        name = own_name if is_character else training.name
        has_config = bool(config) and index == 0
        own = files if has_config or is_character else named.get(folded(name), [])
        if own is not files and not several:  # Other clips there may be --voices's.
            labelled = (file for file in files if BRACKETED.match(home.relative(file)))
            own = list(dict.fromkeys([*own, *labelled]))
        if folded(name) in taken:
            name = f"{name}-{training.version or 'loose'}"
        taken.add(folded(name))
        if UNPRINTABLE.search(name):
            problems.append(f"{name!r}, in {home.path!r}, is not a name in printable UTF-8.")
            continue
        voices, defaults = voices_of(home, own, config if has_config else {}, problems)
        halves = [training.epochs[half] for half in HALVES if half in training.epochs]
        every = [path for epochs in halves for path in epochs]
        watched = weighty.union(folders if is_character else (str(v.clip.parent) for v in voices))
        configs = [path for path in stamps if path.lower().endswith(CONFIG)] if index == 0 else []
        entry = Entry(
            spec=",".join(epochs[0] for epochs in halves),
            family=FAMILY,
            files=tuple(Path(epochs[0]) for epochs in halves),
            epochs=tuple(map(Path, every)),
            voices=voices,
            default_voices=defaults,
            clip_seconds=(SHORTEST_CLIP, LONGEST_CLIP),
            stamps=tuple((path, stamps[path]) for path in (*every, *configs)),
            listings=tuple((path, names) for path, names, _ in home.folders if path in watched),
        )
        yield name, entry


def _files_by_name(home: Home, files: list[str]) -> dict[str, list[str]]:
    """Among several fine-tunes, a clip is that of the one whose name it or its folder has."""
    named = defaultdict(list)
    for file in files:
        *folders, name = path_parts(home.relative(file)) or [""]
        for owner in {*folders, name.rpartition(".")[0]}:
            named[owner].append(file)
    return named


def _with_distinct_names(
    root: str, found: dict[str, Found], problems: list[str]
) -> dict[str, Entry]:
    """Only a model that lies above all others of its name keeps that name."""
    claims = defaultdict(list)
    for path, each in found.items():
        for name, entry in each.models:
            claims[name].append((path.count(os.sep), path, entry))
    models = {}
    for name, claimants in claims.items():
        claimants.sort(key=lambda claimant: claimant[0])
        if len(claimants) == 1 or claimants[0][0] < claimants[1][0]:
            models[name] = claimants.pop(0)[2]
        for _, path, entry in claimants:
            folders = map(readable, Path(path).relative_to(root).parts)
            longer = "-".join([name, *([part for part in folders if part != name] or ["folder"])])
            if longer in claims or longer in models or UNPRINTABLE.search(longer):
                problems.append(f"Another model has the name of {name!r} in {path!r}.")
            else:
                models[longer] = entry
    return models
