"""Pictures of real defects. They teach nothing, but stay with a recipe, which must keep catching them."""

from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.core.files import legible
from pillgate.core.verdicts import Reason
from pillgate.imaging.files import decode_picture, list_pictures, read_picture
from pillgate.imaging.origin import ScaleCheck
from pillgate.imaging.pixels import Picture, is_colour
from pillgate.imaging.product import Crop, Product
from pillgate.inference.recipe import DEFECTS, load_recipe

MOST_PICTURES = 200  # every engine scores them all before it may run
MOST_MB = 200


def gather_defects(folder: Path | None, replaced: Path | None) -> dict[str, bytes]:
    """The files in `folder`, after those that the recipe to be replaced has kept."""
    files: dict[str, bytes] = {}
    if replaced and (replaced / DEFECTS).exists():
        try:
            files = dict(load_recipe(replaced).defects)
        except BadInput as error:
            raise BadInput(
                f"{error} To replace it and lose its known defects, add --forget-defects."
            ) from None
    for path in list_pictures(folder) if folder else []:
        assert folder
        read_picture(path)
        name, content = legible(path.relative_to(folder).as_posix()), path.read_bytes()
        if content not in files.values():
            files[f"{len(files)}/{name}" if name in files else name] = content
        if len(files) > MOST_PICTURES or sum(map(len, files.values())) > MOST_MB * 1_000_000:
            raise BadInput(
                f"{folder} takes the known defects past {MOST_PICTURES} pictures or {MOST_MB} MB. "
                "Keep only the faintest."
            )
    return files


def crop_defects(
    files: dict[str, bytes], product: Product, dust_px: float | None = None
) -> list[tuple[str, Picture]]:
    """Every tablet in them counts as defective. One that its contour rejects needs no crop."""
    crops, scale = [], ScaleCheck(product)
    for name, content in files.items():
        picture = decode_picture(content, name)
        found = product.crops(picture, dust_px)
        if found == [Reason.NO_TABLET] or is_colour(picture) != product.geometry.colour:
            raise BadInput(
                f"The known defect {name} shows no tablet, or is from another camera than the good ones. "
                "Remove it; if the recipe has kept it, add --forget-defects."
            )
        crops += [(name, crop.pixels) for crop in found if isinstance(crop, Crop)]
        reasons = [Reason.DEFECT if isinstance(crop, Crop) else crop for crop in found]
        scale.note(f"The known defect {name}", picture, reasons)
    try:
        scale.conclude()
    except BadInput as error:
        raise BadInput(f"{error} If the recipe has kept it, add --forget-defects.") from None
    return crops
