"""The `gpuvision` command."""

import argparse as _argparse
import sys as _sys

from .. import __version__

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> int:
    """Run the command line, and return its exit status.

    Args:
        arguments: the words after `gpuvision`. By default they are the process's own.
    """
    from . import _bench, _check, _info, _preview, _selfcheck
    from ._arguments import printable

    parser = _argparse.ArgumentParser(prog="gpuvision", description="Check, preview and time your image data.")
    parser.add_argument("--version", action="version", version=f"gpuvision {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for command in (_info, _check, _preview, _bench, _selfcheck):
        command.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except (ValueError, RuntimeError, OSError) as error:
        print(printable(f"gpuvision {options.command}: {error}"), file=_sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
