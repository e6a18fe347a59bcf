"""A folder in MVTec layout: train/good, test/<kind>, and ground_truth/<kind>/<name>_mask.png."""

from dataclasses import dataclass
from pathlib import Path

from pillgate.core.errors import BadInput
from pillgate.imaging.files import list_pictures


@dataclass(frozen=True)
class Sample:
    path: Path
    kind: str
    mask: Path

    @property
    def defective(self) -> bool:
        return self.kind.lower() != "good"


def labelled_samples(dataset: Path) -> list[Sample]:
    """The pictures under test/, good and defective."""
    folder = dataset / "test"
    layout = "Put good tablets in test/good, and defective ones in a folder for each kind beside it."
    if not folder.is_dir():
        raise BadInput(f"{dataset} has no test folder. {layout}")
    samples = []
    for path in list_pictures(folder):
        if path.parent == folder:
            raise BadInput(f"{path} has no label. {layout}")
        kind = path.relative_to(folder).parts[0]
        samples.append(Sample(path, kind, dataset / "ground_truth" / kind / f"{path.stem}_mask.png"))
    if len({sample.defective for sample in samples}) < 2:
        raise BadInput(f"{folder} needs both good and defective tablets. {layout}")
    return samples
