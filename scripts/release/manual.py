"""Prints the man page, with each command described by its own --help.

usage: manual.py PROGRAM
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

OPTION = re.compile(r"  (?:(-.), |    )(--[a-z-]+)(?:=(\S+))? +(.*)")
LEFT_OUT = re.compile(r"Mandatory or optional|.{6}--(help|usage) ")


def ask(program: str, *arguments: str) -> str:
    unwrapped = {**os.environ, "ARGP_HELP_FMT": "rmargin=4000", "LC_ALL": "C"}
    return subprocess.check_output([program, *arguments], env=unwrapped, text=True)


def commands(program: str) -> Iterator[list[str]]:
    for name in re.findall(r"^  ([a-z]+)  +[A-Z]", ask(program, "--help"), re.MULTILINE):
        verbs = re.findall(rf": +ncclbpf {name} ([a-z]+)", ask(program, name, "--help"))
        yield from [[name, verb] for verb in verbs] or [[name]]


def escape(text: str) -> str:
    for plain, escaped in ("\\", r"\e"), ("-", r"\-"), ("'", r"\(aq"), ("`", r"\(ga"):
        text = text.replace(plain, escaped)
    return rf"\&{text}"


def to_roff(line: str) -> str:
    if line.startswith("Usage: "):
        return f".SS {escape(line.removeprefix('Usage: '))}"
    if option := OPTION.match(line):
        short, long, value, text = option.groups()
        names = ", ".join(rf"\fB{escape(name)}\fR" for name in (short, long) if name)
        argument = rf"=\fI{escape(value)}\fR" if value else ""
        return f".TP\n{names}{argument}\n{escape(text)}"
    if line.startswith("  "):
        return f".EX\n{escape(line)}\n.EE"
    return f".PP\n{escape(line.strip())}"


def page(program: str) -> str:
    helps = "".join(ask(program, *command, "--help") for command in commands(program))
    lines = [line for line in helps.splitlines() if line.strip() and not LEFT_OUT.match(line)]
    body = re.sub(r"(\n\.SS .*\n)\.PP\n", r"\1", "\n" + "\n".join(map(to_roff, lines)))
    template = Path(__file__).with_name("ncclbpf.1.in").read_text()
    template = template.replace("@VERSION@", ask(program, "--version").strip())
    return template.replace("\n@COMMANDS@", body.replace(".EE\n.EX\n", ""))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [program]:
            print(page(program), end="")
        case _:
            sys.exit(__doc__)
