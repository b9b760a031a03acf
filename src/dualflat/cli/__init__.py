"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import typer

from dualflat.cli._cluster import cluster
from dualflat.cli._fit import fit
from dualflat.cli._reading import reading_files
from dualflat.cli._reduce import reduce
from dualflat.cli._regress import regress
from dualflat.cli._weights import weights

_app = typer.Typer(
    help="Fits and optimal weights from data files, each with its evidence.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (weights, fit, regress, cluster, reduce):
    _app.command()(reading_files(_command))


def main() -> None:
    """Run the `dualflat` command."""
    _app(prog_name="dualflat")
