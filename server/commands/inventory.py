"""What `stretto check --models-dir` finds: each model, its voices, and what cannot be used."""

from __future__ import annotations

from collections.abc import Iterator

from stretto.models.catalog import Entry
from stretto.models.contract import Model
from stretto.models.errors import InputError, LoadError
from stretto.models.registry import Loader, discover
from stretto.server.commands.diagnosis import Finding
from stretto.server.settings import Settings, name_and_spec
from stretto.server.voices.characters import members, voice_of
from stretto.server.voices.fields import name_problem


def inventory(settings: Settings) -> Iterator[Finding]:
    assert settings.models_dir
    collection = discover(settings.models_dir)
    count = len(collection.models)
    yield Finding("Models", f"{count} in {settings.models_dir}", count > 0)
    for problem in dict.fromkeys(collection.problems):
        yield Finding("Not used", problem, False)
    neighbours = [*(name_and_spec(entry)[1] for entry in settings.model), str(settings.models_dir)]
    loader = Loader(settings.device, settings.dtype, neighbours=neighbours)
    for name, entry in collection.models.items():
        try:
            model = loader.load(entry.spec)  # The last one keeps the parts that they share loaded.
        except LoadError as error:
            yield Finding(name, " ".join(str(error).split()), False)
        else:
            assert isinstance(model, Model)
            files = " and ".join(repr(file.name) for file in model.spec.files)
            yield Finding(name, f"{files}; {model.spec.sample_rate} Hz", True)
            yield from _voices(name, entry, model)


def _voices(name: str, entry: Entry, model: Model) -> Iterator[Finding]:
    for member in members(name, entry):
        try:
            if problem := name_problem(member.name):
                raise InputError(problem)
            model.check_voice(voice := voice_of(member))
        except InputError as error:
            yield Finding(f"  {member.name}", str(error), False)
        else:
            said = repr(voice.text) if voice.text else "no transcript"
            yield Finding(f"  {member.name}", f"{voice.clip.seconds:.1f} s; {said}", True)
