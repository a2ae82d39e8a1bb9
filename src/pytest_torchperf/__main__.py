"""`python -m pytest_torchperf COMMAND`. Each command is a module of `_commands`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

_COMMANDS = {
    "merge": "Join several results.json files into one report.",
    "diff": "Print what the baselines gained and lost since a git ref, as Markdown.",
    "history": "Show the commits that moved each count, and its drift since its lowest point.",
    "bisect": "Find the first commit that made tests slower, or added work.",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="python -m pytest_torchperf")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        own = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # so that no command pays for the imports of another
            command = importlib.import_module(f"._commands.{name}", __package__)
            command.add_arguments(own)
            own.set_defaults(run=command.run)
    arguments = parser.parse_args(words)
    return int(arguments.run(arguments))


if __name__ == "__main__":
    sys.exit(main())
