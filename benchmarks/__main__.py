"""Run the commands on the pages in ``results``, and put the tables they print in place."""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

PAGES = Path(__file__).with_name("results")
COMMAND = re.compile(r"^```sh\npython (-m benchmarks\..*)\n```$", re.MULTILINE)
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)


def replace_tables(section: str, output: str) -> str:
    """Put the tables of ``output`` in place of as many of the section's first tables."""
    tables = TABLE.findall(output)
    room = len(TABLE.findall(section))
    if not 0 < len(tables) <= room:
        raise ValueError(f"The command printed {len(tables)} tables, and its section has {room}.")
    return TABLE.sub(lambda _: tables.pop(0), section, count=len(tables))


def refresh(page: Path) -> None:
    """Rewrite a page after each of its commands, so that an interrupted run keeps its work."""
    commands = COMMAND.findall(page.read_text(encoding="utf-8"))
    for k, command in enumerate(commands):
        print(f"{page.name}: python {command}", flush=True)
        arguments = [sys.executable, *map(os.path.expandvars, command.split())]
        output = subprocess.check_output(arguments, encoding="utf-8")
        print(output, flush=True)
        text = page.read_text(encoding="utf-8")
        start, stop = [*(match.start() for match in COMMAND.finditer(text)), len(text)][k : k + 2]
        section = replace_tables(text[start:stop], output)
        page.write_text(text[:start] + section + text[stop:], encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="names such as em or mcmc; default: all")
    named = [PAGES / f"{name}.md" for name in parser.parse_args().pages]
    for page in named or sorted(PAGES.glob("*.md")):
        refresh(page)
