"""`camera plan` with no camera: descriptions as users save them, and honesty about what they leave open."""

import io
import zipfile

import pytest

from pillgate.acquisition.drivers.gentl.configuring import configure
from pillgate.acquisition.drivers.gentl.description import read_description
from pillgate.acquisition.drivers.gentl.plan import IF_PRESENT, UNCHECKED
from pillgate.acquisition.self_test import DelayLimits
from pillgate.core.errors import BadInput
from tests.gentl import makers
from tests.gentl.makers import AREA, ENCODED, NEVER, STROBED, described, settings_of
from tests.kit import STATION, pillgate

XML = described(lambda camera: camera.switch("Cooling", head="<ToolTip>To 5 °C</ToolTip>")).xml()


def zipped(**files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(f"{name}.xml", text)
    return content.getvalue()


@pytest.fixture
def plan_of(tmp_path):
    def plan_of(content, keys=AREA):
        (tmp_path / "camera.xml").write_bytes(
            content if isinstance(content, bytes) else content.xml().encode()
        )
        return configure(read_description(tmp_path / "camera.xml"), settings_of(keys))

    return plan_of


SAVED = {
    "zip": zipped(camera=XML),
    "zip with the rest of the camera's memory": zipped(camera=XML) + bytes(300),
    "zip from a Mac": zipped(**{"camera": XML, "__MACOSX/._camera": "\0"}),
    "BOM": XML.encode("utf-8-sig"),
    "PowerShell": XML.replace("><", ">\r\n<").encode("utf-16"),
    "Latin-1": XML.encode("latin-1"),
    "a tool's lines": f"Maker-Model-1234 (USB3)\n{XML}\n\0\0Done.\n".encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_description_gives_the_same_plan_however_it_was_saved(form, plan_of):
    assert plan_of(SAVED[form]).writes == plan_of(XML.encode()).writes != []


UNUSABLE = {
    "is no GenICam description": b"Width\t2448\nHeight\t2048\n",
    "is cut short": XML[:900].encode(),
    "holds 2 descriptions": 2 * XML.encode(),
    "holds 2 XML files": zipped(one=XML, two=XML),
    "cannot be unzipped": zipped(camera=XML)[:60] + bytes(40) + zipped(camera=XML)[100:],
    "is damaged": XML.replace("</Boolean>", "", 1).encode(),
    "which is no camera": described(lambda camera: camera.remove("AcquisitionStart")).xml().encode(),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_a_file_that_will_not_do_is_refused_with_the_cause(cause, plan_of):
    with pytest.raises(BadInput, match=cause):
        plan_of(UNUSABLE[cause])


def test_what_is_in_a_register_is_left_open_and_never_made_up(plan_of):
    def by_register(camera):
        camera.remove("Gain")
        camera.whole("GainRaw", high="TestIgnoredRegister")
        camera.choice("TestImageSelector", ["Off", "Ramp"], head=NEVER)

    writes = {one.feature: one for one in plan_of(described(by_register)).writes}
    assert (writes["Width"].value, writes["GainRaw"].value) == ("maximum", "minimum")
    assert (writes["TestImageSelector"].value, writes["TestImageSelector"].doubt) == ("Off", IF_PRESENT)
    assert writes["OffsetX"].doubt == UNCHECKED
    assert (writes["ExposureTime"].value, writes["ExposureTime"].doubt) == (40, None)


def test_whether_a_camera_is_a_colour_one_is_left_open_too(plan_of):
    xml = XML.replace('<EnumEntry Name="BayerRG8">', f'<EnumEntry Name="BayerRG8">{NEVER}')
    xml = xml.replace('<EnumEntry Name="BayerRG12Packed">', f'<EnumEntry Name="BayerRG12Packed">{NEVER}')
    [write] = (one for one in plan_of(xml.encode()).writes if one.feature == "PixelFormat")
    assert write.value == "Mono8"
    assert "a colour camera gets" in write.doubt


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"exposure_us": 5}, "accepts 15 to"), ({"strobe_line": "Line7"}, "accepts Line0, Line1, Line2")],
)
def test_what_the_description_does_state_is_refused(keys, message, plan_of):
    with pytest.raises(BadInput, match=message):
        plan_of(XML.encode(), AREA | keys)


@pytest.mark.parametrize(
    ("maker", "keys"),
    [(makers.point_grey, STROBED), (makers.daheng, STROBED), (makers.hikrobot_encoder, ENCODED)],
)
def test_the_plan_holds_every_write_that_the_camera_is_given(maker, keys, plan_of):
    keys = keys | {"width": 64, "height": 16}
    listed = iter(plan_of(described(maker, line_scan="encoder_a" in keys), keys).writes)
    for made in makers.planned(keys, maker).writes:
        assert any((one.feature, one.value) == (made.feature, made.value) for one in listed), made


def test_the_command_shows_the_writes_and_their_doubts(tmp_path):
    camera = "scan: area\n  frame_rate_hz: 30\n  first_features:\n    - Cooling: on"
    (tmp_path / "station.yaml").write_text(STATION.replace("kind: shared-memory\n  path: camera", camera))
    (tmp_path / "camera.zip").write_bytes(SAVED["zip"])
    shown = pillgate(
        "camera", "plan", "--config", tmp_path / "station.yaml", "--description", tmp_path / "camera.zip"
    ).stdout
    rows = [line.split()[:3] for line in shown.splitlines()]
    assert rows.index(["Cooling", "true", "first_features"]) < rows.index(["Width", "maximum", "width"])
    assert "may still refuse" in shown


@pytest.mark.parametrize(
    ("least", "median", "block", "limits"),
    [
        (15.2, 17.6, 0, (14.1, 19.6, None)),
        (0.4, 0.6, 0, (0, 2.6, None)),
        (2.2, 2.5, 7.5, (1.1, 4.5, None)),  # under a block, so from its last row
        (9.7, 10, 7.5, (1.1, 12, 4.5)),
    ],
)
def test_the_delays_limits_hold_whichever_row_has_the_timestamp(least, median, block, limits):
    assert DelayLimits.of(least, median, 0.05, block) == DelayLimits(*limits)
