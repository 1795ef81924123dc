"""Finds Gepard's files, on the hub or in a folder, and puts the model together."""

from __future__ import annotations

from pathlib import Path

from stretto.models.checkpoints import hub
from stretto.models.checkpoints.config import read_json
from stretto.models.checkpoints.folder import find_files
from stretto.models.checkpoints.weights import read_safetensors
from stretto.models.errors import LoadError, blaming, require_extra
from stretto.models.gepard.checkpoint import build_codec, build_talker, codec_config
from stretto.models.gepard.model import Gepard
from stretto.models.gepard.nemo import read_nemo
from stretto.models.gepard.script import Script, Tokenize
from stretto.models.source import Source
from stretto.models.voice import default_voice

REPOSITORY = "nineninesix/gepard-1.0"
CONFIG = "gepard_config.json"
FILES = CONFIG, "tokenizer.json", "model.safetensors"
CODEC = "nemo-nano-codec-22khz-1.89kbps-21.5fps"
CODEC_REPOSITORY, CODEC_FILE = f"nvidia/{CODEC}", f"{CODEC}.nemo"


def load(source: Source) -> Gepard:
    require_extra("gepard", "tokenizers", "yaml")
    folder = None if source.name else _talker_folder(source)
    config_path, tokenizer_path, weights_path = find_files(
        folder, REPOSITORY, FILES, source.revision
    )
    codec_path = _codec_file(source, config_path.parent)
    hub.log.info(  # the logger that every command shows
        "Gepard's codec, NanoCodec, is under the NVIDIA Open Model License: see "
        "https://huggingface.co/%s",
        CODEC_REPOSITORY,
    )
    with blaming(config_path.parent):
        talker = build_talker(read_json(config_path), read_safetensors(weights_path))
    script = Script(read_tokenizer(tokenizer_path, len(talker.words)), source.lexicon)
    with blaming(codec_path):
        settings, weights = read_nemo(codec_path)
        codec = build_codec(codec_config(settings), weights)
    if talker.levels != codec.decoder.config.levels:
        raise LoadError(f"{codec_path} does not take the codes that {weights_path} makes.")
    files, revision = (weights_path, codec_path), hub.revision_of(weights_path)
    model = Gepard(talker, codec, script, source.device, source.dtype, files, revision)
    model.cloner.prefix(default_voice().clip)  # or the first long request would wait for it
    return model


def read_tokenizer(path: Path, vocabulary: int) -> Tokenize:
    from tokenizers import Tokenizer

    try:
        full = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    except Exception as error:  # the library has no class of its own
        raise LoadError(f"{path} is not a whole tokenizer file. Download it again.") from error
    if max(full.get_vocab().values(), default=vocabulary) >= vocabulary:
        raise LoadError(f"{path} is another model's: this one has {vocabulary:,} tokens.")
    full.no_padding()
    full.no_truncation()
    plain = Tokenizer(full.model)  # without the added tokens, whether marked special or not
    plain.normalizer, plain.pre_tokenizer = full.normalizer, full.pre_tokenizer

    def tokenize(text: str, special: bool) -> list[int]:
        return (full if special else plain).encode(text, add_special_tokens=False).ids

    return tokenize


def _talker_folder(source: Source) -> Path:
    if source.folder is None:
        raise LoadError(f"Gepard is several files. Give the folder that holds {CONFIG}.")
    configs = [*source.folder.glob(CONFIG)] or sorted(source.folder.glob(f"*/{CONFIG}"))
    if len(configs) > 1:
        folders = ", ".join(str(config.parent) for config in configs)
        raise LoadError(f"{source.folder} holds several Gepard models. Give one of {folders}.")
    return configs[0].parent


def _codec_file(source: Source, talker: Path) -> Path:
    """In or beside the talker's folder, in the server's other folders, or else from the hub."""
    near = () if source.name else (talker, talker.resolve().parent)
    for folder in (*near, *source.neighbours):
        for path in (folder / CODEC_FILE, folder / CODEC / CODEC_FILE):
            if path.is_file():
                return path
    return hub.fetch(CODEC_REPOSITORY, CODEC_FILE)
