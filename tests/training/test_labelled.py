import cv2
import numpy as np
import pytest

from pillgate.core.errors import BadInput
from pillgate.imaging.files import write_picture
from pillgate.training.labelled import labelled_samples

SPLIT = """\
object,split,label,image,mask
pills,train,normal,pills/0.png,
pills,test,normal,pills/1.png,
pills,test,anomaly,pills/2.png,pills/mask.png
candle,test,normal,candle/1.png,
"""
ANNOTATIONS = 'image,label,mask\npills/1.png,normal,\npills/2.png,"bubble,leak",pills/mask.png\n'


@pytest.fixture
def visa(tmp_path):
    for name in ("0", "1", "2", "mask"):
        write_picture(tmp_path / f"pills/{name}.png", np.dstack([np.diag(np.arange(4, dtype=np.uint8))] * 3))
    (tmp_path / "split_csv").mkdir()
    (tmp_path / "split_csv/1cls.csv").write_text(SPLIT)
    (tmp_path / "pills/image_anno.csv").write_text(ANNOTATIONS)
    return tmp_path


@pytest.mark.parametrize(
    ("file", "category", "kind"),
    [("split_csv/1cls.csv", "pills", "anomaly"), ("pills/image_anno.csv", None, "bubble,leak")],
)
def test_both_of_visas_files_are_read(visa, file, category, kind):
    good, defective = labelled_samples(visa / file, category)
    assert (good.path.name, good.defective, defective.kind, defective.defective) == (
        "1.png",
        False,
        kind,
        True,
    )
    assert defective.read_mask((4, 4)).sum() == 3  # every numbered kind counts
    with pytest.raises(BadInput, match="not the size"):
        defective.read_mask((5, 4))


@pytest.mark.parametrize(
    ("content", "category", "message"),
    [
        (SPLIT.encode(), None, "--category: candle, pills"),
        (SPLIT.encode(), "gum", "no object gum"),
        (SPLIT.encode(), "candle", "candle/1.png, which is missing"),
        (b"image,label\npills/1.png,normal\n", None, "both good and defective"),
        (b"a,b\n1,2\n", None, "columns image and label"),
        (b"image,label\npills/1.png,\n", None, "no label in the row pills/1.png"),
        (b"split,image,label\n,pills/1.png,normal\n", None, "no split in the row"),
        (b"\xff\xfe\x00", None, "not a CSV file"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(visa, content, category, message):
    (visa / "list.csv").write_bytes(content)
    with pytest.raises(BadInput, match=message):
        labelled_samples(visa / "list.csv", category)


@pytest.mark.parametrize(
    "saved",
    [
        SPLIT.replace(",", ";"),
        SPLIT.replace(",", "\t"),
        SPLIT.replace(",", " , "),
        SPLIT.replace("/", "\\").replace("\n", "\r\n"),
        SPLIT.replace("label,image", "Label,IMAGE").replace("test", "Test"),
        f"\ufeffLine 3,,,,\n{SPLIT},,,,\n",
    ],
)
def test_a_file_as_a_spreadsheet_saves_it_means_the_same(visa, saved):
    (visa / "list.csv").write_bytes(saved.encode())
    (visa / "clean.csv").write_text(SPLIT)
    assert labelled_samples(visa / "list.csv", "pills") == labelled_samples(visa / "clean.csv", "pills")


def test_masks_are_found_in_any_case_format_and_depth(tmp_path):
    for name in ("Good/a.png", "Chip/b.JPG", "Chip/day 2/b.png"):
        write_picture(tmp_path / "Test" / name, np.zeros((4, 4, 3), np.uint8))
    (masks := tmp_path / "Ground_Truth/chip/day 2").mkdir(parents=True)
    cv2.imwrite(str(masks.parent / "B_mask.BMP"), 255 * np.eye(4, dtype=np.uint8))
    cv2.imwrite(str(masks / "b.tif"), np.eye(4, k=1, dtype=np.uint16))
    marked = [(one.kind, one.read_mask((4, 4)).sum()) for one in labelled_samples(tmp_path)]
    assert marked == [("Chip", 4), ("Chip", 3), ("Good", 0)]
