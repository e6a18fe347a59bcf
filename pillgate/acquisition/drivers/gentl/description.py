"""A camera that is known only by its GenICam description, the XML file that lists its features.

Much that a description says depends on registers: whether a feature is there, its range, its value.
None of those is made up. Reading one that has not been written raises `InRegister`.
"""

import codecs
import io
import re
import weakref
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from genicam import genapi

from pillgate.acquisition.drivers.gentl.harvesters_patches import CAMERA_ERRORS, explain
from pillgate.acquisition.drivers.gentl.nodes import InRegister, Nodes, Value, choices_of, known
from pillgate.core.errors import BadInput

LARGEST_MB = 32
CURE = "Save the camera's GenICam XML file again with its maker's viewer, and name that."
_START = re.compile(r"<RegisterDescription\s")
_END = re.compile(r"</RegisterDescription\s*>")


class _Registers(genapi.AbstractPort):  # type: ignore[misc]
    """It holds only what has been written."""

    def __init__(self, node_map: Any) -> None:
        super().__init__()
        self._map = weakref.proxy(node_map)  # which holds this port
        self.written: dict[int, int] = {}

    def get_access_mode(self) -> Any:
        return genapi.EAccessMode.RW

    def read(self, address: int, length: int) -> bytes:
        try:
            return bytes(self.written[at] for at in range(address, address + length))
        except KeyError:
            raise InRegister(self._map) from None

    def write(self, address: int, data: bytes) -> None:
        self.written.update(enumerate(bytes(data), address))


class DescribedNodes(Nodes):
    is_real = False

    def __init__(self, xml: str) -> None:
        node_map = genapi.NodeMap()
        self._registers = _Registers(node_map)
        node_map.load_xml_from_string(xml)
        for port in re.findall(r"<Port\s[^>]*?\bName\s*=\s*[\"'](\w+)", xml):
            with suppress(*CAMERA_ERRORS):
                node_map.connect(self._registers, port)
        facts = node_map.device_info
        super().__init__(node_map, f"{facts.vendor_name} {facts.model_name}")
        self._given: dict[str, Value] = {}

    def read(self, node: Any) -> Any | None:
        if node.node.name in self._given:
            return self._given[node.node.name]
        value = known(lambda: Nodes.read(self, node))
        choices = choices_of(node)
        return choices[0] if value is None and len(choices) == 1 else value

    def write(self, node: Any, value: Value | None) -> None:
        """What is written decides what is offered next, as a line's mode decides its sources."""
        if value is None or known(lambda: genapi.is_writable(node)) is False:
            return
        self._given[node.node.name] = value
        # An enumeration would ask whether it has the entry, so its number goes straight to where it is kept.
        if isinstance(node, genapi.IEnumeration) and "pValue" in node.node.property_names:
            value = node.get_entry_by_name(value).value
            node = self._map.get_node(node.node.get_property("pValue")[0])
        with suppress(*CAMERA_ERRORS, TypeError):
            known(lambda: node.set_value(value, False))


def read_description(path: Path) -> DescribedNodes:
    """It may be zipped, as in the camera, or have a tool's own lines before and after it."""
    with path.open("rb") as file:
        content = _limited(path, file)
    if zipfile.is_zipfile(io.BytesIO(content)):
        content = _unzipped(path, content)
    text = _decoded(content)
    start, ends = _START.search(text), list(_END.finditer(text))
    if not start:
        raise BadInput(f"{path} is no GenICam description: it has no <RegisterDescription>. {CURE}")
    if not ends:
        raise BadInput(f"{path} is cut short: it has no </RegisterDescription>. {CURE}")
    if len(ends) > 1:
        raise BadInput(f"{path} holds {len(ends)} descriptions. Save only your camera's.")
    try:
        nodes = DescribedNodes(text[start.start() : ends[0].end()])
    except CAMERA_ERRORS as error:
        raise BadInput(f"{path} is damaged: {explain(error)}. {CURE}") from None
    if not nodes.has("AcquisitionStart"):
        raise BadInput(
            f"{path} describes {nodes.camera}, which is no camera: it has no AcquisitionStart. "
            "Name the description of the camera itself, which GenTL calls the remote device."
        )
    return nodes


def _limited(path: Path, file: Any) -> bytes:
    content: bytes = file.read(LARGEST_MB * 2**20 + 1)
    if len(content) > LARGEST_MB * 2**20:
        raise BadInput(f"{path} is over {LARGEST_MB} MB, too large for a description. {CURE}")
    return content


def _unzipped(path: Path, content: bytes) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [name for name in archive.namelist() if name.lower().endswith(".xml")]
            names = [name for name in names if not Path(name).name.startswith("._")]  # macOS adds those
            if len(names) != 1:
                raise BadInput(f"{path} holds {len(names)} XML files. Unzip it, and name your camera's.")
            with archive.open(names[0]) as file:
                return _limited(path, file)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError) as error:
        raise BadInput(f"{path} cannot be unzipped: {error}. {CURE}") from None


def _decoded(content: bytes) -> str:
    """Names are ASCII, so a wrong guess of the encoding can spoil only a tooltip."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8", errors="replace")
