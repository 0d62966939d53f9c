"""The `gpuvision` command."""

import argparse as _argparse

from .. import __version__

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    from . import _preview, _selfcheck

    parser = _argparse.ArgumentParser(prog="gpuvision", description="Image files to model-ready batches on the GPU.")
    parser.add_argument("--version", action="version", version=f"gpuvision {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (_preview, _selfcheck):
        command.add_to(commands)
    options = parser.parse_args(arguments)
    return int(options.run(options))
