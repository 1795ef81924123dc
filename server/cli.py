"""The `stretto` command."""

from importlib.metadata import version
from typing import Annotated

import typer

from stretto.server.bench.command import bench
from stretto.server.commands.check import check
from stretto.server.commands.download import download
from stretto.server.commands.say import say
from stretto.server.commands.serve import serve

app = typer.Typer(
    help="A continuous-batching text-to-speech server.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings={"allow_extra_args": True})(serve)  # so as to point to --model
for command in (say, bench, download, check):
    app.command()(command)


@app.callback(invoke_without_command=True)
def main(
    show: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if show:
        typer.echo(f"stretto {version('stretto')}")
        raise typer.Exit
