"""The `stretto` command."""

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
for command in (serve, say, bench, download, check):
    app.command()(command)
