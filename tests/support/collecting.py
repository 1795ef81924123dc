"""Folders of fine-tunes whose files only look like weights, and a model that stands in for them."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

from stretto.engine import Engine
from stretto.models.registry import files_in
from support.clip_files import tone, wav
from support.speaking import Hummer

TENSORS = {".ckpt": "model.ar_audio_embedding", ".pth": "enc_p.mrte"}
CLIP = wav(tone(3.5))


def write(root, *names, note=None):
    """A weight file holds `note`, or else its stem."""
    for path in (root / name for name in names):
        path.parent.mkdir(parents=True, exist_ok=True)
        if tensor := TENSORS.get(path.suffix.lower()):
            with zipfile.ZipFile(path, "w") as file:
                file.writestr(tensor, (note or path.stem).encode(errors="replace"))
        else:
            path.write_bytes(CLIP if path.suffix.lower() == ".wav" else (note or "").encode())


def config(emotions=None, **paths):
    """An infer_config.json. An emotion is a clip's path, its transcript and its language."""
    keys = ("ref_wav_path", "prompt_text", "prompt_language")
    listed = {name: dict(zip(keys, each, strict=False)) for name, each in (emotions or {}).items()}
    return json.dumps({**paths, "emotion_list": listed}, ensure_ascii=False, indent=4)


def notes(files):
    archives = (zipfile.ZipFile(file) for file in files)
    return tuple(each.read(each.namelist()[0]).decode() for each in archives)


class FineTune(Hummer):
    """It adds the notes in its files, and the transcript of each request's voice, to `spoken`."""

    def __init__(self, spec, spoken):
        super().__init__(tokens=4, clones=True)
        self.spec = replace(self.spec, files=files_in(spec), family="gpt-sovits")
        self.notes, self.spoken = notes(self.spec.files), spoken

    def prompts(self, request):
        self.spoken.append((*self.notes, request.voice and request.voice.text))
        return super().prompts(request)


def collection_engine(folder: Path, **models):
    """With `spoken`, and the specs that it has loaded in `loads`."""
    engine = Engine(models or {"reader": Hummer(4)}, models_dir=folder, guard=False, max_batch=4)
    engine.spoken, engine.loads = [], []

    def load(spec):
        engine.loads.append(spec)
        return FineTune(spec, engine.spoken)

    engine._models._load = load
    return engine
