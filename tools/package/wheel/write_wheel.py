#!/usr/bin/python3
"""Writes the wheel or, for tests, the directory that `pip install --target` makes from it."""

import argparse
import base64
import hashlib
import stat
import tomllib
import zipfile
from pathlib import Path
from typing import Any

SOURCE_ROOT = Path("membership/client/python")
TIMESTAMP = (2024, 1, 1, 0, 0, 0)  # for reproducible archives


def format_metadata(project: dict[str, Any], version: str) -> str:
    headers = [("Metadata-Version", "2.1"), ("Name", project["name"]), ("Version", version),
               ("Summary", project["description"]), ("License", project["license"]["text"]),
               ("Requires-Python", project["requires-python"]),
               *(("Classifier", classifier) for classifier in project["classifiers"]),
               ("Description-Content-Type", "text/markdown")]
    return ("".join(f"{name}: {value}\n" for name, value in headers)
            + "\n" + Path(project["readme"]).read_text(encoding="utf-8"))


def format_entry_points(project: dict[str, Any]) -> str:
    return "".join(f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in items.items())
                   for group, items in project["entry-points"].items())


def format_record_line(path: str, contents: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(contents).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(contents)}\n"


def collect_files(options: argparse.Namespace, script_directory: str,
                  prefix: str) -> dict[str, bytes]:
    """Returns the contents by path. Installers copy the programs unchanged to their bin/."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    info = f"rollcall-{options.version}.dist-info"
    paths = {str(file.relative_to(SOURCE_ROOT)): file for file in sorted(options.sources)}
    paths[f"rollcall/{options.library.name}"] = options.library
    paths |= {f"{script_directory}/{file.name}": file for file in options.programs}
    paths |= {f"{prefix}share/doc/rollcall/{file}": file for file in options.manual}
    paths |= {f"{info}/licenses/{file.name}": file for file in options.licenses}
    files = {path: file.read_bytes() for path, file in paths.items()}
    files[f"{info}/METADATA"] = format_metadata(project, options.version).encode()
    files[f"{info}/entry_points.txt"] = format_entry_points(project).encode()
    files[f"{info}/WHEEL"] = (
        "Wheel-Version: 1.0\nGenerator: rollcall\nRoot-Is-Purelib: false\n"
        + "".join(f"Tag: py3-none-{tag}\n" for tag in options.platform.split("."))).encode()
    record = "".join(format_record_line(path, contents) for path, contents in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()
    return files


def get_mode(path: str, script_directory: str) -> int:
    return 0o755 if path.startswith(script_directory) or path.endswith(".so") else 0o644


def write_archive(options: argparse.Namespace) -> None:
    data_directory = f"rollcall-{options.version}.data"
    script_directory = f"{data_directory}/scripts"
    files = collect_files(options, script_directory, f"{data_directory}/data/")
    with zipfile.ZipFile(options.output, "w") as archive:
        for path, contents in files.items():
            entry = zipfile.ZipInfo(path, TIMESTAMP)
            entry.external_attr = (stat.S_IFREG | get_mode(path, script_directory)) << 16
            archive.writestr(entry, contents, zipfile.ZIP_DEFLATED)


def write_directory(options: argparse.Namespace) -> None:
    for path, contents in collect_files(options, "bin", "").items():
        file = options.output / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(contents)
        file.chmod(get_mode(path, "bin"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a .whl file, or else a directory")
    parser.add_argument("--version", required=True)
    parser.add_argument("--platform", required=True, help="the tags, separated by dots")
    parser.add_argument("--library", required=True, type=Path)
    for name in ("--sources", "--programs", "--licenses", "--manual"):
        parser.add_argument(name, required=True, type=Path, nargs="+")
    options = parser.parse_args()
    (write_archive if options.output.suffix == ".whl" else write_directory)(options)


if __name__ == "__main__":
    main()
