"""Sorts one home's weight files into fine-tunes: pairs their halves, and orders their epochs."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from stretto.models.checkpoints.pickles import read_torch
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits import naming
from stretto.models.gpt_sovits.folders import HALF_FOLDER, Home
from stretto.models.gpt_sovits.naming import GPT, HALVES, SOVITS, folded, readable

# A checkpoint begins with the names of its tensors, and these are in no other model's.
OWN_TENSORS = {GPT: re.compile(rb"ar_audio_embedding"), SOVITS: re.compile(rb"enc_p\.mrte|cfm\.")}
NAMES_BYTES = 2**20
ZIP_END, ZIP_END_BYTES = b"PK\x05\x06", 22


@dataclass
class Training:
    """The files of one fine-tune."""

    name: str
    version: str | None  # as its folder says
    epochs: dict[str, list[str]] = field(default_factory=dict)  # by half, the one to use first


def trainings_in(
    home: Home,
    weights: list[str],
    base_files: list[str],
    configured: dict[str, str],
    problems: list[str],
) -> list[Training]:
    """The one that a bare name should mean comes first."""
    trainings = [each for group in _grouped(home, weights) for each in _by_subfolder(home, group)]
    for training in trainings:
        for half, epochs in list(training.epochs.items()):
            if configured.get(half) not in epochs:
                _put_a_whole_file_first(epochs, problems)
    if not home.is_shared:  # A character's two halves need not have one name.
        for version in {training.version for training in trainings}:
            _join([each for each in trainings if each.version == version])
        _join(trainings)
    namesakes = defaultdict(list)
    for training in trainings:
        namesakes[folded(training.name)].append(training)
    for alike in namesakes.values():  # The web UI lists a file in any version's folder.
        _join(alike)
    chosen = [_take_out(trainings, configured, home)] if configured else []
    usable = [each for each in trainings if each.epochs and _is_a_model(each, problems)]
    if not home.is_shared:
        _join([*chosen, *usable])  # now that other programs' files are gone
        if len(base_files) == 1 and not _damage(base := base_files[0]):
            _join([*chosen, *usable, Training("", None, {Path(base).suffix.lower(): [base]})])
    order = {version: index for index, version in enumerate(naming.VERSIONS)}
    usable.sort(key=lambda each: (-len(each.epochs), order.get(each.version or "", 9), each.name))
    return [each for each in (*chosen, *usable) if each.epochs]


def _grouped(home: Home, weights: list[str]) -> list[Training]:
    """By the version that their folders state, and by name."""
    groups: dict[tuple[str | None, str], Training] = {}
    for path in sorted(weights, key=lambda path: (path.lower().endswith(GPT), _saved(path)))[::-1]:
        name, _ = naming.experiment_of(Path(path).name)
        version = naming.stated_version(home.relative(path))
        training = groups.setdefault((version, folded(name)), Training(name, version))
        training.epochs.setdefault(Path(path).suffix.lower(), []).append(path)
    return list(groups.values())


def _by_subfolder(home: Home, training: Training) -> list[Training]:
    """`GPT_weights/Ann/x.ckpt` and `GPT_weights/Bo/x.ckpt` are not two epochs of one training."""
    parts: dict[str, Training] = {}
    for half, epochs in training.epochs.items():
        for path in epochs:
            folder = Path(home.relative(path)).parent
            if not any(HALF_FOLDER.fullmatch(folded(above.name)) for above in folder.parents):
                return [training]  # Those in subfolders are its spares.
            own = Training(f"{training.name}-{readable(folder.name)}", training.version)
            parts.setdefault(folded(folder.name), own).epochs.setdefault(half, []).append(path)
    whole = [each for each in parts.values() if len(each.epochs) == len(training.epochs)]
    return list(parts.values()) if len(whole) > 1 else [training]


def _join(trainings: list[Training]) -> None:
    """Make one pair of two halves."""
    trainings = [each for each in trainings if each.epochs]
    if sorted(tuple(each.epochs) for each in trainings) == [(GPT,), (SOVITS,)]:
        trainings[0].epochs |= trainings[1].epochs
        trainings[1].epochs = {}


def _take_out(trainings: list[Training], configured: dict[str, str], home: Home) -> Training:
    """The fine-tune that a config describes. A half that it leaves out is the other's partner."""
    chosen = Training(readable(Path(home.path).name), None)
    for half, path in configured.items():
        owner = next((each for each in trainings if path in each.epochs.get(half, ())), None)
        others = owner.epochs.pop(half) if owner else []
        chosen.epochs[half] = [path, *(other for other in others if other != path)]
        if owner and len(configured) == 1:
            chosen.epochs |= owner.epochs
            owner.epochs = {}
    return chosen


def _saved(path: str) -> tuple[tuple[int, int], int]:
    """Orders a training's files. Of two copies, the one in a subfolder is the spare."""
    return naming.experiment_of(path.rpartition(os.sep)[2])[1], -len(path)


def _put_a_whole_file_first(epochs: list[str], problems: list[str]) -> None:
    """An epoch that is still being copied must not take the place of one that works."""
    for index, path in enumerate(epochs):
        if not (damage := _damage(path)):
            epochs.insert(0, epochs.pop(index))
            return
        problems.append(damage)


def _damage(path: str) -> str | None:
    file = Path(path)
    try:
        if not file.is_file():
            return f"{path!r} is not a regular file, or is a link to nothing."
        with file.open("rb", buffering=0) as opened:
            opened.seek(max(opened.seek(0, os.SEEK_END) - ZIP_END_BYTES, 0))
            if not opened.read().startswith(ZIP_END):
                read_torch(file, "meta")  # which says what is wrong, if anything is
    except OSError as error:
        return f"{path!r} cannot be read: {error.strerror}."
    except LoadError as error:
        return repr(path) + str(error).removeprefix(path)
    return None


def _is_a_model(training: Training, problems: list[str]) -> bool:
    """Other programs use the same extensions, so a file with no partner has to show what it is."""
    if len(training.epochs) == len(HALVES):
        return all(os.path.isfile(each[0]) for each in training.epochs.values())  # noqa: PTH113
    [(half, [path, *_])] = training.epochs.items()
    if _damage(path):
        return False
    with Path(path).open("rb") as file:
        if OWN_TENSORS[half].search(file.read(NAMES_BYTES)):
            return True
    problems.append(f"{path!r} is not a {'GPT' if half == GPT else 'SoVITS'} file of GPT-SoVITS.")
    return False
