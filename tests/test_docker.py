"""The files in docker/ agree with the server, and `stretto download` prepares an offline start."""

import json
import logging
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from typer.testing import CliRunner

from stretto.models.checkpoints import hub
from stretto.models.errors import LoadError
from stretto.models.gpt_sovits.files import BASE_PAIRS, ROBERTA
from stretto.models.starter import piper
from stretto.server import settings
from stretto.server.cli import app
from stretto.server.commands.serve import LAST_SECONDS
from stretto.server.settings import Settings

ROOT = Path(__file__).parent.parent
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())
DEPLOYMENT = next(yaml.safe_load_all((ROOT / "docker/kubernetes.yaml").read_text()))
POD = DEPLOYMENT["spec"]["template"]["spec"]


def test_the_lock_file_has_all_that_the_images_need():
    """If not, run the command at the top of docker/requirements.txt."""
    lines = (ROOT / "docker/requirements.txt").read_text().splitlines()
    locked = dict(line.split("==") for line in lines if not line.startswith("#"))
    assert not any("/" in name + version or "+" in version for name, version in locked.items())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = [*project["dependencies"], *(ROOT / "constraints.txt").read_text().split()]
    wanted += [line for name in Requirement(extras["all"][0]).extras for line in extras[name]]
    for need in map(Requirement, wanted):
        if not need.marker or need.marker.evaluate({"sys_platform": "linux"}):
            assert locked[canonicalize_name(need.name)] in need.specifier, need


def test_every_variable_is_a_setting():
    for path in (ROOT / "docker").iterdir():
        for name in re.findall(r"STRETTO_(\w+)", path.read_text()):
            assert name.lower() in Settings.model_fields, path
    assert POD["enableServiceLinks"] is False


def test_live_streams_get_their_grace_period():
    needed = Settings.model_fields["grace"].default + LAST_SECONDS
    for service in COMPOSE["services"].values():
        assert int(service["stop_grace_period"].removesuffix("s")) > needed
    pause = int(POD["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])
    assert POD["terminationGracePeriodSeconds"] > pause + needed


def test_the_shared_claim_is_given_to_the_images_user_without_fs_group():
    owner, check = POD["initContainers"]
    [user] = set(re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE))
    assert f"chown {user} /voices" in owner["command"][-1]
    assert owner["securityContext"]["runAsUser"] == 0
    assert "runAsUser" not in check["securityContext"]
    for container in (owner, check):
        assert container["image"] == POD["containers"][0]["image"]
        assert container["volumeMounts"][0] in POD["containers"][0]["volumeMounts"]


def test_the_image_holds_the_file_that_the_starter_reads():
    assert f"/{piper.REPOSITORY}/resolve/main/{piper.GRAPH} " in DOCKERFILE
    assert f" /opt/starter/{Path(piper.GRAPH).name}\n" in DOCKERFILE
    link = "/opt/venv" / settings.INSTALLED_STARTER.relative_to(sys.prefix)
    assert f"ln -s /opt/starter {link} " in DOCKERFILE


def test_the_name_starter_means_the_images_copy(monkeypatch, tmp_path):
    entries = ["starter", "mine=starter", "starter@main"]
    monkeypatch.setattr(settings, "INSTALLED_STARTER", tmp_path)
    assert [settings.name_and_spec(entry) for entry in entries] == [
        ("starter", str(tmp_path)),
        ("mine", str(tmp_path)),
        ("starter", "starter@main"),
    ]


def test_the_health_check_follows_the_server(server, monkeypatch):
    def check():
        command = json.loads(re.search(r'CMD (\["python".*)', DOCKERFILE)[1])
        env = os.environ | {"STRETTO_PORT": str(server.port)}
        return subprocess.run([sys.executable, *command[1:]], env=env).returncode

    assert check() == 0
    report = server.engine.health() | {"status": "unavailable"}
    monkeypatch.setattr(server.engine, "health", lambda: report)
    assert check() == 1


@pytest.mark.parametrize("missing", [None, ROBERTA.path])
def test_download_fetches_every_part_or_fails(missing, checkpoint, monkeypatch, caplog):
    folder, fetched = checkpoint("tiny"), []

    def fetch(repository, filename, revision=None):
        if missing and filename.startswith(missing):
            raise LoadError(f"Could not download {filename}.")
        fetched.append((filename, revision))
        return folder / filename

    monkeypatch.setattr(hub, "download", fetch)
    caplog.set_level(logging.WARNING, "stretto")
    result = CliRunner().invoke(app, ["download", "mine=gpt-sovits-v2@abc"])
    assert {(name, "abc") for name in BASE_PAIRS["gpt-sovits-v2"]} < set(fetched)
    if missing:
        assert result.exit_code == 1 and f"Could not download {missing}" in result.stderr
    else:
        assert result.exit_code == 0 and (f"{ROBERTA.path}/pytorch_model.bin", "abc") in fetched


def test_download_goes_on_after_a_mistake(checkpoint):
    result = CliRunner().invoke(app, ["download", "nonesuch", str(checkpoint("tiny"))])
    assert result.exit_code == 1 and "Known models" in result.stderr
    assert result.stdout.count("is ready") == 1
