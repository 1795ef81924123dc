"""Where GPT-SoVITS's files are: on the hub, in a folder like it, or as training saves them."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from stretto.models.catalog import record_base_files
from stretto.models.checkpoints import hub
from stretto.models.checkpoints.pickles import read_torch
from stretto.models.errors import LoadError, blaming
from stretto.models.gpt_sovits.checkpoint import read_version
from stretto.models.gpt_sovits.collection import character_in
from stretto.models.gpt_sovits.configs import read_inference
from stretto.models.gpt_sovits.naming import (
    BASE_FILES,
    HALVES,
    INSIDE_UPSTREAM,
    SOVITS,
    base_in,
    path_parts,
    stated_version,
)
from stretto.models.gpt_sovits.naming import BASE_PAIRS as BASE_PAIRS
from stretto.models.source import Source
from stretto.models.text.symbols import SYMBOLS_V2

REPOSITORY = "lj1995/GPT-SoVITS"
CONFIGS = (".yaml", ".yml")
WEIGHT_KEYS = ("t2s_weights_path", "vits_weights_path")  # of tts_infer.yaml
PHONE_TABLE = "model.ar_text_embedding.word_embeddings.weight"


@dataclass(frozen=True)
class Part:
    """A file or folder that every fine-tune has in common with its base."""

    path: str
    files: tuple[str, ...] = ()  # if it is a folder
    key: str = ""  # that gives its path in tts_infer.yaml


HUBERT = Part("chinese-hubert-base", ("config.json", "pytorch_model.bin"), "cnhuhbert_base_path")
ROBERTA = Part(
    "chinese-roberta-wwm-ext-large",
    ("config.json", "tokenizer.json", "pytorch_model.bin"),
    "bert_base_path",
)
SPEAKER = Part("sv/pretrained_eres2netv2w24s4ep4.ckpt")
HIFIGAN = Part("gsv-v4-pretrained/vocoder.pth")
BIGVGAN = Part(
    "models--nvidia--bigvgan_v2_24khz_100band_256x", ("config.json", "bigvgan_generator.pt")
)
G2PW = ("G2PWModel", "GPT_SoVITS/text/G2PWModel", "text/G2PWModel")


def find_pair(source: Source) -> tuple[Path, Path]:
    """The T2S file and the SoVITS file."""
    if config := _config_in(source):
        with blaming(config):
            return _configured_pair(source, config)
    if source.name:
        names = BASE_PAIRS.get(source.name, next(iter(BASE_PAIRS.values())))
        t2s, sovits = hub.fetch_all(REPOSITORY, names, source.revision)
        return t2s, sovits
    given = _files_in(source.folder) if source.folder else source.files
    if len(given) > 2:
        raise LoadError("A fine-tune is one or two files: write NAME=gpt.ckpt,sovits.pth.")
    is_sovits = given[0].suffix.lower() == SOVITS
    if len(given) == 1:
        version = read_version(given[0]) if is_sovits else _t2s_version(given[0])
        given = (given[0], _base_half(source, given[0], version, 0 if is_sovits else 1))
    return (given[1], given[0]) if is_sovits else (given[0], given[1])


def find_near(source: Source, pair: tuple[Path, Path], *paths: str) -> Path | None:
    """The nearest of `paths`: around the model's own files, or else in the server's folders."""
    if source.name:
        return None
    own = [source.folder.absolute()] if source.folder else []
    above = (
        folder
        for file in (*reversed(pair), *source.files)
        for folder in file.absolute().parents[:3]
    )
    places = (f / inner for f in (*own, *above, *source.neighbours) for inner in INSIDE_UPSTREAM)
    return next((found for at in places for path in paths if (found := at / path).exists()), None)


def find_part(source: Source, pair: tuple[Path, Path], part: Part) -> Path:
    """A shared part, from nearby or else from the hub."""
    path = _located(source, pair, part)
    record_base_files([path, *(path / name for name in part.files)])
    return path


def _located(source: Source, pair: tuple[Path, Path], part: Part) -> Path:
    if (config := _config_in(source)) and (stated := read_inference(config).get(part.key)):
        if isinstance(stated, Path):
            return stated
        if path_parts(stated)[-1:] != [part.path]:  # or it is the published one, wherever that is
            raise LoadError(f"{config}: Its {part.key}, {stated[:300]!r}, was not found.")
    if found := find_near(source, pair, part.path):
        return found
    if not part.files:
        return hub.fetch(REPOSITORY, part.path, source.revision)
    names = [f"{part.path}/{name}" for name in part.files]
    return hub.fetch_all(REPOSITORY, names, source.revision)[0].parent


def _files_in(folder: Path) -> tuple[Path, ...]:
    if pair := base_in(folder):
        return pair
    found = character_in(folder)
    first = next(iter(found.models), "")
    if first and all(name.startswith(f"{first}-v") for name in list(found.models)[1:]):
        return found.models[first].files
    held = "several fine-tunes" if first else "no base model or fine-tune"
    advice = "Name a pair as NAME=gpt.ckpt,sovits.pth, or serve many with --models-dir."
    raise LoadError(" ".join([f"{folder} holds {held}.", *found.problems[:3], advice]))


def _config_in(source: Source) -> Path | None:
    is_config = len(source.files) == 1 and source.files[0].suffix.lower() in CONFIGS
    return source.files[0] if is_config else None


def _configured_pair(source: Source, config: Path) -> tuple[Path, Path]:
    """Upstream falls back to the base for a file that is missing, which would be another voice."""
    fields, pair = read_inference(config), []
    if not fields.keys() & {*WEIGHT_KEYS, "version"}:
        raise LoadError(f"It has neither {' nor '.join(WEIGHT_KEYS)}.")
    for index, key in enumerate(WEIGHT_KEYS):
        stated = fields.get(key)
        if stated is None:
            stated = _base_half(source, config, str(fields.get("version", "v2")), index)
        elif isinstance(stated, str):
            name = "".join(path_parts(stated)[-1:])
            if name not in BASE_FILES or not name.endswith(HALVES[index]):
                raise LoadError(f"Its {key}, {stated[:300]!r}, was not found.")
            paths = (names[index] for names in BASE_PAIRS.values())
            published = next(path for path in paths if path.casefold().endswith(name))
            stated = find_part(source, (config, config), Part(published))
        pair.append(stated)
    return pair[0], pair[1]


def _base_half(source: Source, near: Path, version: str, index: int) -> Path:
    if not (names := BASE_PAIRS.get(f"gpt-sovits-{version.lower()}")):
        raise LoadError(f"There is no base model of version {version[:40]!r}.")
    return find_part(source, (near, near), Part(names[index]))


def _t2s_version(path: Path) -> str:
    """The tensors show only v1. Training records the folder that it saved in, which says more."""
    contents = read_torch(path, "meta")
    try:
        if len(contents["weight"][PHONE_TABLE]) < len(SYMBOLS_V2):
            return "v1"
    except (KeyError, IndexError, TypeError):
        raise LoadError(f"{path} is not a T2S (GPT) file.") from None
    try:
        saved_in = contents["config"]["train"]["half_weights_save_dir"]
    except (KeyError, TypeError):
        saved_in = ""
    folders = (path.absolute().parent.name, saved_in)
    stated = (stated_version(f"{folder}/{path.name}") for folder in folders)
    return next((version for version in stated if version and version != "v1"), "v2")
