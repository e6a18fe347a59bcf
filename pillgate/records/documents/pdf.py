"""A printout as PDF/A, the form of PDF that is meant for archives. Typst sets it, and shapes every script."""

import json
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import pymupdf_fonts
import typst

from pillgate.records.documents.charts import spelt_out
from pillgate.records.documents.model import Printout, as_plain

# FiraGO has Latin, Greek, Cyrillic, Georgian, Arabic, Hebrew, Devanagari and Thai. These are its two weights.
FIRA_GO = "figo", "figbo"
STANDARD: Final = "a-2b"


def as_pdf(printout: Printout) -> bytes:
    """Other scripts take the PC's own fonts. A character that no font has is shown by its number."""
    with TemporaryDirectory(prefix="pillgate-") as name:
        folder = Path(name)
        for font in FIRA_GO:
            (folder / f"{font}.ttf").write_bytes(pymupdf_fonts.myfont(font))
        (template := folder / "printout.typ").write_bytes((files(__package__) / template.name).read_bytes())
        compiler = typst.Compiler(root=folder, font_paths=[folder])
        content = _as_json(printout, folder)
        try:
            return _compiled(compiler, template, content)
        except typst.TypstError:  # PDF/A allows no blank in place of a character
            lacking = [one for one in set(content) if not one.isascii() and not _can_show(compiler, one)]
            return _compiled(
                compiler, template, content.translate({ord(one): spelt_out(one) for one in lacking})
            )


def _as_json(printout: Printout, folder: Path) -> str:
    """Pictures and charts go into the folder, and their names into the JSON."""
    names: list[str] = []

    def saved(picture: bytes) -> str:
        names.append(f"picture-{len(names)}")
        (folder / names[-1]).write_bytes(picture)
        return names[-1]

    return json.dumps(as_plain(printout), default=saved, ensure_ascii=False)


def _compiled(compiler: typst.Compiler, template: Path, content: str) -> bytes:
    template.with_suffix(".json").write_text(content, "utf-8")
    pdf = compiler.compile(template, format="pdf", pdf_standards=STANDARD)
    assert isinstance(pdf, bytes)
    return pdf


def _can_show(compiler: typst.Compiler, character: str) -> bool:
    try:
        compiler.compile(
            f"#str.from-unicode({ord(character)})".encode(), format="pdf", pdf_standards=STANDARD
        )
    except typst.TypstError:
        return False
    return True
