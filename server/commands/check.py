"""`stretto check`."""

from __future__ import annotations

import logging
from typing import Annotated

import typer
from typer import Option

from stretto.server.commands.options import Device, Dtype, log_at, reporting_errors, settings_from


def check(
    model: Annotated[
        list[str] | None,
        Option(metavar="SPEC", help="Default: starter. Add a recogniser for a word error rate."),
    ] = None,
    device: Device = None,
    dtype: Dtype = None,
) -> None:
    """Check that a model runs correctly here, and print a report for a bug report."""
    from stretto.server.commands.diagnosis import diagnose
    from stretto.server.settings import name_and_spec

    log_at(logging.WARNING)
    settings = settings_from(model=model, device=device, dtype=dtype)
    first, *others = (name_and_spec(entry)[1] for entry in settings.model)
    passed = True
    with reporting_errors():
        for finding in diagnose(first, settings.device, settings.dtype, others):
            verdict = {True: "ok", False: "FAILED", None: ""}[finding.passed]
            typer.echo(f"{finding.subject:<24}{verdict:<8}{finding.detail}")
            passed &= finding.passed is not False
    raise typer.Exit(0 if passed else 1)
