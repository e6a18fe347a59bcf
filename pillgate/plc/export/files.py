"""Every program that ships, in every form, as files for a PLC's or a board's own tools."""

from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.plc.export.plcopen import BEREMIZ, CODESYS, to_plcopen
from pillgate.plc.export.scl import to_scl
from pillgate.plc.export.source import read_units

PROGRAMS = Path(__file__).parent.parent / "programs"
SOURCE_SUFFIXES = {".st", ".ino", ".c", ".h"}


def program_files() -> dict[Path, str]:
    files = {}
    for path in sorted(path for path in PROGRAMS.rglob("*") if path.suffix in SOURCE_SUFFIXES):
        name = path.relative_to(PROGRAMS)
        files[name] = source = path.read_text()
        if path.suffix == ".st":
            units, notice = read_units(source), f"Made from {name} by `pillgate plc programs`."
            files[name.with_suffix(".scl")] = to_scl(units, notice)
            for suffix, flavour in (".xml", CODESYS), (".beremiz.xml", BEREMIZ):
                files[name.with_suffix(suffix)] = to_plcopen(units, path.stem, notice, flavour)
    return files


def write_programs(folder: Path) -> list[Path]:
    """It overwrites nothing, because a sketch holds its user's settings."""
    files = {folder / name: text.encode() for name, text in program_files().items()}
    for path, content in files.items():
        if path.exists() and path.read_bytes() != content:
            raise BadInput(f"{path} was edited, or is from another version. Name a new folder.")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return list(files)
