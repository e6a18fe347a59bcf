"""Describes the test producer's camera, and builds the producer.

The area model has the nodes that the MV-CS050-10UC is reported to have; its ranges are our own guesses.
It powers up as a viewer might have left it: auto modes on, a trigger set and the window moved.
"""

import json
import re
from pathlib import Path

import genicam

from tests.compilers import run_compiler

VIKY = Path(genicam.__file__).with_name("viky.cti")
SOURCE_VARIABLE = "PILLGATE_TEST_SOURCE"
LINES = ["Line0", "Line1", "Line2"]
AUTO = ["Off", "Once", "Continuous"]
FORMATS = {"YUV422_8": 0x02100032, "Mono8": 0x01080001, "BayerRG12Packed": 0x010C002B, "BayerRG8": 0x01080009}
LOCKED = "<pIsLocked>TLParamsLocked</pIsLocked>"


class Description:
    def __init__(self):
        self.nodes, self.listed, self.addresses, self.power_up = [], [], {}, []

    def register(self, name, start, kind="IntReg", selector=None, copies=1):
        self.addresses[name] = len(self.power_up)
        self.power_up += [float(start) if kind == "FloatReg" else int(start)] * copies
        index = f'<pIndex Offset="8">{selector}Register</pIndex>' if selector else ""
        self.nodes.append(
            f'<{kind} Name="{name}Register"><Address>{8 * self.addresses[name]}</Address>{index}'
            "<Length>8</Length><AccessMode>RW</AccessMode><pPort>Device</pPort><Cachable>NoCache</Cachable>"
            f"<Endianess>LittleEndian</Endianess></{kind}>"
        )
        return f"<pValue>{name}Register</pValue>"

    def add(self, kind, name, body):
        self.nodes.append(f'<{kind} Name="{name}">{body}</{kind}>')
        self.listed.append(name)

    def whole(self, name, start=0, low=0, high=2**62, step=1, head="", **register):
        high = f"<pMax>{high}</pMax>" if isinstance(high, str) else f"<Max>{high}</Max>"
        value = self.register(name, start, **register)
        self.add("Integer", name, f"{head}{value}<Min>{low}</Min>{high}<Inc>{step}</Inc>")

    def real(self, name, start, low, high, unit="", head="", **register):
        value = self.register(name, start, "FloatReg", **register)
        unit = unit and f"<Unit>{unit}</Unit>"
        self.add("Float", name, f"{head}{value}<Min>{low}</Min><Max>{high}</Max>{unit}")

    def choice(self, name, entries, start=None, head="", **register):
        values = entries if isinstance(entries, dict) else {entry: at for at, entry in enumerate(entries)}
        listed = "".join(
            f'<EnumEntry Name="{one}"><Value>{at}</Value></EnumEntry>' for one, at in values.items()
        )
        self.add("Enumeration", name, head + listed + self.register(name, values.get(start, 0), **register))

    def switch(self, name, start=0, head="", **register):
        self.add("Boolean", name, head + self.register(name, start, **register))

    def command(self, name):
        self.add("Command", name, f"{self.register(name, 0)}<CommandValue>1</CommandValue>")

    def formula(self, kind, name, formula, *variables):
        inputs = "".join(
            f'<pVariable Name="{"AB"[at]}">{one}</pVariable>' for at, one in enumerate(variables)
        )
        self.add(kind, name, f"{inputs}<Formula>{formula}</Formula>")

    def remove(self, *names):
        for name in names:
            self.listed.remove(name)
            self.nodes = [one for one in self.nodes if not re.match(rf'<\w+ Name="{name}(Register)?">', one)]

    def xml(self):
        features = "".join(f"<pFeature>{name}</pFeature>" for name in self.listed)
        guid = "00000000-0000-0000-0000-000000000001"
        return (
            '<?xml version="1.0"?><RegisterDescription xmlns="http://www.genicam.org/GenApi/Version_1_1" '
            'ModelName="Test" VendorName="pillgate" StandardNameSpace="None" SchemaMajorVersion="1" '
            'SchemaMinorVersion="1" SchemaSubMinorVersion="0" MajorVersion="1" MinorVersion="0" '
            f'SubMinorVersion="0" ToolTip="Test" ProductGuid="{guid}" VersionGuid="{guid}">'
            '<Category Name="Root"><pFeature>Features</pFeature></Category>'
            f'<Category Name="Features">{features}</Category>{"".join(self.nodes)}<Port Name="Device"/>'
            "</RegisterDescription>"
        )

    def header(self, model):
        power_up = (f"{{.{'real' if isinstance(one, float) else 'whole'} = {one}}}" for one in self.power_up)
        names = "".join(f"{name} = {at}, " for name, at in self.addresses.items())
        return (
            f"enum {{ {names} REGISTERS = {len(self.power_up)} }};\n"
            f"#define POWER_UP {', '.join(power_up)}\n"
            f'#define MODEL "{model}"\nstatic const char XML[] = {json.dumps(self.xml())};\n'
        )


def describe(line_scan=False):
    camera = Description()
    camera.choice("DeviceScanType", ["Linescan" if line_scan else "Areascan"])
    camera.whole("TLParamsLocked", start=1, high=1)
    for size, offset, low, step, moved in (("Width", "OffsetX", 32, 8, 16), ("Height", "OffsetY", 8, 4, 0)):
        camera.whole(f"{size}Max")
        camera.formula("IntSwissKnife", f"{size}Room", "A-B", f"{size}Max", f"{offset}Register")
        camera.formula("IntSwissKnife", f"{offset}Room", "A-B", f"{size}Max", f"{size}Register")
        camera.whole(size, low=low, high=f"{size}Room", step=step, head=LOCKED)
        camera.whole(offset, moved, high=f"{offset}Room", step=4, head=LOCKED)
    camera.switch("ReverseY", start=1)
    camera.choice("PixelFormat", FORMATS, "YUV422_8", LOCKED)
    for auto in ("ExposureAuto", "GainAuto"):
        camera.choice(auto, AUTO, "Continuous")
    camera.formula("IntSwissKnife", "IsBayer", f"A &lt;&gt; {FORMATS['YUV422_8']}", "PixelFormatRegister")
    camera.choice("BalanceWhiteAuto", AUTO, "Continuous", "<pIsAvailable>IsBayer</pIsAvailable>")
    camera.real("ExposureTime", 40, 15, 1e7, "us")
    camera.real("Gain", 0, 0, 17, "dB", "<pIsLocked>GainAutoRegister</pIsLocked>")
    camera.choice("BalanceRatioSelector", ["Red", "Green", "Blue"])
    camera.whole("BalanceRatio", 1024, 1, 16376, selector="BalanceRatioSelector", copies=3)
    camera.choice("AcquisitionMode", ["SingleFrame", "Continuous"])
    triggers = ["FrameBurstStart", "LineStart"] if line_scan else ["FrameBurstStart"]
    camera.choice("TriggerSelector", triggers)
    camera.choice("TriggerMode", ["Off", "On"], "On", selector="TriggerSelector", copies=2)
    camera.choice("TriggerSource", [*LINES, "Software", *["EncoderModuleOut"] * line_scan], "Software")
    camera.choice("TriggerActivation", ["RisingEdge", "FallingEdge"])
    if line_scan:
        camera.switch("AcquisitionLineRateEnable")
        camera.whole("AcquisitionLineRate", 1000, 100, 100_000)
        for name in ("rotaryEncoderInputASource", "rotaryEncoderInputBSource"):
            camera.choice(name, LINES)
        camera.whole("rotaryEncoderDivider", 1, 1, 255)
        camera.choice("rotaryEncoderOutputMode", ["Motion", "Position"])
    else:
        camera.switch("AcquisitionFrameRateEnable")
        camera.real("AcquisitionFrameRate", 60, 0.1, 100_000, "Hz")
        rate = "A &lt; 124000/B ? A : 124000/B"
        camera.formula("SwissKnife", "ResultingFrameRate", rate, "AcquisitionFrameRate", "Height")
    camera.choice("LineSelector", LINES)
    # The names and numbers of the outputs are those that programs give to the maker's SDK.
    per_line = {"selector": "LineSelector", "copies": len(LINES)}
    camera.choice("LineMode", {"Input": 0, "Strobe": 8}, **per_line)
    camera.choice(
        "LineSource", {"ExposureStartActive": 0, "SoftTriggerActive": 5}, "SoftTriggerActive", **per_line
    )
    camera.switch("StrobeEnable", **per_line)
    for name in ("AcquisitionStart", "AcquisitionStop", "DeviceTimestampLatch"):
        camera.command(name)
    camera.whole("DeviceTimestamp")
    # A tick modulus of 1 is a camera with no timestamps.
    for fault in (
        "DropEvery",
        "IncompleteEvery",
        "ShortEvery",
        "HideGaps",
        "Padding",
        "TickModulus",
        "ClockZero",
        "Ignored",
    ):
        camera.whole(f"Test{fault}")
    return camera


def build(folder, line_scan=False, alter=lambda camera: None) -> Path:
    """`alter` changes the description, to make another maker's camera of it."""
    folder, camera = Path(folder), describe(line_scan)
    alter(camera)
    (folder / "features.h").write_text(camera.header("line" if line_scan else "area"))
    flags = ["-O2", "-shared", "-fPIC", "-pthread", "-Wall", "-Werror", "-iquote", folder]
    run_compiler("cc", *flags, Path(__file__).with_name("producer.c"), "-o", folder / "test.cti")
    return folder / "test.cti"
