"""By which camera and at what scale pictures were taken: by the note beside captured ones, or by clues."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import NonNegativeInt, PositiveFloat

from pillgate.core.errors import BadInput
from pillgate.core.files import Document, read_document
from pillgate.core.scanning import Sees
from pillgate.core.verdicts import Reason
from pillgate.imaging.pixels import Picture
from pillgate.imaging.product import Product, shade_of
from pillgate.imaging.segmentation import Contour

ORIGIN_FILE = "capture.json"
SCALE_TOLERANCE = 0.01
SAME_SHAPE_SHARE = 0.04
_CONTOUR_FAULTS = {Reason.TOO_SMALL, Reason.TOO_LARGE, Reason.TOUCHING, Reason.CUT_OFF, Reason.NO_TABLET}


class Origin(Document):
    """The note beside captured pictures, which carries their scale and calibration into a recipe."""

    format: Literal[1] = 1
    mm_per_px: PositiveFloat
    calibration: str
    # These three are only for one of several cameras.
    camera: str | None = None
    camera_number: NonNegativeInt | None = None
    sees: Sees | None = None

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=1, exclude_none=True).encode()


class UnknownCamera(BadInput):
    """A command that has --camera adds that to the cure."""


def read_origin(folder: Path) -> Origin | None:
    path = folder / ORIGIN_FILE
    return read_document(Origin, path, "Capture the tablets again.") if path.exists() else None


def read_origins(pictures: Sequence[Path]) -> list[Origin]:
    """Where the pictures were captured, all at one scale. Plain photographs have no origin."""
    origins = {folder: read_origin(folder) for folder in sorted({path.parent for path in pictures})}
    scales = {origin.mm_per_px if origin else None: folder for folder, origin in origins.items()}
    if len(scales) > 1:
        first, second, *_ = scales.values()
        raise BadInput(f"{first} and {second} were not captured at one scale. Teach from only one of them.")
    return [origin for origin in origins.values() if origin]


def by_camera(pictures: Sequence[Path], names: Sequence[str], presumed: str = "") -> dict[str, list[Path]]:
    """The pictures of each of a recipe's cameras that has some. With no names, all are the lone camera's.

    The note beside a picture says whose it is, or else the nearest folder that has a camera's name.
    """
    if not names:
        return {"": list(pictures)}
    camera_in = {folder: _camera_in(folder, names) or presumed for folder in {one.parent for one in pictures}}
    for picture in pictures:
        if not camera_in[picture.parent]:
            raise UnknownCamera(
                f"Nothing says which camera took {picture}. "
                f"Put it in a folder with that camera's name: {', '.join(names)}."
            )
    own = {name: [one for one in pictures if camera_in[one.parent] == name] for name in names}
    return {name: paths for name, paths in own.items() if paths}


def _camera_in(folder: Path, names: Sequence[str]) -> str | None:
    origin = read_origin(folder)
    if not (origin and origin.camera):
        return next((name for name in reversed(folder.parts) if name in names), None)
    if origin.camera not in names:
        raise BadInput(
            f"{folder} was captured by camera {origin.camera}, and the recipe's cameras are "
            f"{', '.join(names)}. Leave that folder out."
        )
    return origin.camera


def name_within(folder: Path, picture: Path, camera: str) -> Path:
    """Its path from that folder, less its camera's subfolder. So the first part may name a kind of defect."""
    *above, name = picture.relative_to(folder).parts
    if camera in above:
        above.remove(camera)
    return Path(*above, name)


def captured_at(mm_per_px: float | None, pictures: Sequence[Path]) -> set[Path]:
    """The folders that were captured at a recipe's scale. One captured at another is refused."""
    folders = set()
    for folder in sorted({path.parent for path in pictures}):
        if mm_per_px and (origin := read_origin(folder)):
            if abs(mm_per_px / origin.mm_per_px - 1) > SCALE_TOLERANCE:
                raise BadInput(
                    f"{folder} was captured at {origin.mm_per_px} mm a pixel, but the recipe was taught at "
                    f"{mm_per_px}. Name a recipe taught at that scale."
                )
            folders.add(folder)
    return folders


class ScaleCheck:
    """Tells a picture at another scale from a picture of a wrong tablet.

    The product's shape at another size may be either. It is a wrong tablet only if a tablet of the right
    size shows in a picture that is just as high or as wide, and so was not resized.
    """

    def __init__(self, product: Product) -> None:
        self._product, self._geometry = product, product.geometry
        self._proven_sides: set[tuple[int, int]] = set()
        self._doubted: list[tuple[str, float, set[tuple[int, int]]]] = []

    def note(self, name: str, picture: Picture, reasons: Sequence[Reason]) -> None:
        sides = set(enumerate(sorted(picture.shape[:2])))
        if not _CONTOUR_FAULTS.issuperset(reasons):
            self._proven_sides |= sides
            return
        contours = self._product.contours(picture)
        if any(not self._geometry.fault(contour) for contour in contours):  # rejected for what lies beside it
            self._proven_sides |= sides
        elif factor := self._enlargement(picture, contours):
            self._doubted.append((name, factor, sides))

    def conclude(self) -> None:
        for name, factor, sides in self._doubted:
            if not sides & self._proven_sides:
                raise BadInput(
                    f"{name} shows the product's shape at {factor:.2f} times its size, so it seems to be at "
                    "another scale than the recipe's. Take it as the taught pictures were taken, and do not "
                    "resize it. If the tablet is what differs, add a picture of a right one from that camera."
                )

    def _enlargement(self, picture: Picture, contours: Sequence[Contour]) -> float | None:
        """Of an object whose size is all that is wrong with it. A squeezed or broken one changes shape."""
        geometry = self._geometry
        for contour in contours:
            factor: float = (contour.area / geometry.area.typical) ** 0.5
            factors = factor, contour.length / geometry.length.typical, contour.width / geometry.width.typical
            if (
                not contour.cut_off
                and contour.area > contours[0].area / 3
                and max(factors) / min(factors) < 1 + SAME_SHAPE_SHARE
                and geometry.shade.low <= shade_of(picture, contour) <= geometry.shade.high
            ):
                return factor
        return None
