"""`stretto check`."""

from __future__ import annotations

import logging
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from stretto.server.commands.options import Device, Dtype, log_at, reporting_errors, settings_from


def check(
    model: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="Default: starter. Add a recogniser for a word error rate."),
    ] = None,
    models_dir: Annotated[
        Path | None,
        Option(metavar="DIR", help="Load each fine-tune in a folder, and say what cannot be used."),
    ] = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Check that a model runs correctly here, and print a report for a bug report."""
    from stretto.server.commands.diagnosis import diagnose
    from stretto.server.commands.inventory import inventory
    from stretto.server.settings import name_and_spec

    log_at(logging.WARNING)
    settings = settings_from(model=model, models_dir=models_dir, device=device, dtype=dtype)
    first, *others = (name_and_spec(entry)[1] for entry in settings.model)
    findings = [inventory(settings)] if models_dir else []
    if model or not models_dir:
        findings.insert(0, diagnose(first, settings.device, settings.dtype, others))
    passed = True
    with reporting_errors():
        for finding in chain.from_iterable(findings):
            verdict = {True: "ok", False: "FAILED", None: ""}[finding.passed]
            typer.echo(f"{finding.subject:<23} {verdict:<8}{finding.detail}")
            passed &= finding.passed is not False
    raise typer.Exit(0 if passed else 1)
