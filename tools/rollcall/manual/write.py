"""Generates the man page from a template and the `--help` output of each subcommand."""

import re
import subprocess
import sys
from pathlib import Path


def run_program(program: str, *arguments: str) -> str:
    return subprocess.check_output([program, *arguments], text=True)


def escape_roff(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + escaped.replace("`", r"\(ga").replace("~", r"\(ti")


def format_section(program: str, subcommand: str) -> list[str]:
    # A long option's description starts on the next line.
    text = re.sub(r"\n {20,}", "  ", run_program(program, *subcommand.split(), "--help"))
    summary, usage, *body_lines = text.splitlines()
    lines = [f'.SS "{escape_roff(usage.removeprefix("Usage: "))}"', escape_roff(summary + ".")]
    for line in body_lines:
        if entry := re.fullmatch(r"  (\S+(?: \S+)?)  +(.*)", line):
            if not entry[1].endswith(
                    ("--help", "--socket PATH", "--json")) or subcommand == "agent":
                lines += [".TP", r"\fB" + escape_roff(entry[1].replace(",-", ", -")) + r"\fR",
                          escape_roff(entry[2])]
        elif not line:
            lines.append(".PP")
        elif line not in ("Arguments:", "Options:"):
            lines.append(escape_roff(line))
    return lines


def main(program: str, template: str) -> None:
    subcommands = re.findall(r"^  (\S+(?: [a-z]+)?)  ", run_program(program, "--help"),
                             re.MULTILINE)
    body = "\n".join(line for subcommand in subcommands
                     for line in format_section(program, subcommand))
    body = re.sub(r"^\.PP\n(?=\.)|\n\.PP\Z", "", body, flags=re.MULTILINE)
    page = Path(template).read_text().replace("@VERSION@",
                                              run_program(program, "--version").strip())
    print(page.replace("@SUBCOMMANDS@", body), end="")


if __name__ == "__main__":
    main(*sys.argv[1:])
