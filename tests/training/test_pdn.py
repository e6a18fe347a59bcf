"""Teachers from other people's files, the student's windows, and the stage 1 of earlier recipes."""

import pytest
import torch
from torch import nn

from pillgate.core.errors import BadInput
from pillgate.inference.engines.torch import as_input
from pillgate.training.models.serialisation import blank
from pillgate.training.models.student_teacher import paper, pdn
from pillgate.training.models.trainer import packed


def numbered_from_1(weights):
    """As anomalib names them."""
    places = sorted({int(name.split(".")[0]) for name in weights})
    return {
        f"conv{number}.{part}": weights[f"{place}.{part}"]
        for number, place in enumerate(places, 1)
        for part in ("weight", "bias")
    }


@pytest.mark.parametrize("small", [False, True], ids=["PDN-M", "PDN-S"])
@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda weights, path: torch.save(numbered_from_1(weights), path),
        lambda weights, path: path.write_bytes(packed(weights)),
    ],
    ids=["by index", "by name", "as safetensors"],
)
def test_published_weights_describe_a_picture_as_they_do_at_home(tmp_path, small, save):
    torch.manual_seed(0)
    theirs = pdn.PatchNetwork(6, 8, small)
    pdn.initialise(theirs)
    save(theirs.state_dict(), tmp_path / "teacher")
    crops = torch.randint(256, (1, 40, 40, 3), dtype=torch.uint8)
    normalised = (crops / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    ours = pdn.load_teacher(tmp_path / "teacher")
    assert torch.allclose(ours(as_input(crops)), theirs(normalised.permute(0, 3, 1, 2)), atol=1e-6)

    detector = paper.PaperDetector(ours, 16, 32)
    blank(detector.blueprint(), 16, 32).load_state_dict(detector.state_dict())


def test_a_teacher_from_distil_is_taken_as_it_is(tmp_path):
    made = pdn.PatchNetwork(6, 8)
    (tmp_path / "teacher").write_bytes(packed(made.state_dict(), {"source": "resnet18"}))
    assert torch.equal(pdn.load_teacher(tmp_path / "teacher")[0].weight, made[0].weight)


def test_a_pickled_network_is_refused_since_loading_it_could_run_code(tmp_path):
    torch.save(nn.Sequential(*pdn.PatchNetwork(6, 8)), tmp_path / "whole.pth")
    with pytest.raises(BadInput, match="saved as a state dict"):
        pdn.load_teacher(tmp_path / "whole.pth")


def test_windows_visit_the_border_as_often_as_the_middle():
    torch.manual_seed(0)
    visits = torch.zeros(88)
    for _ in range(3000):
        visits[paper.random_window(88, 8)] += 1
    assert visits.min() > 0.7 * visits[44]
    assert paper.random_window(6, 8) == slice(0, 6)


def test_stage_1_of_version_0_1_0_gives_the_map_that_it_gave():
    detector = blank({"network": "paper detector", "channels": 4, "width": 8}, 16, 32).eval()
    for name, values in detector.state_dict().items():
        waves = (torch.arange(values.numel()) * len(name)).sin().reshape(values.shape)
        values.copy_(0.2 * waves + (values.dim() == 1 or "deviation" in name))
    crop = (torch.arange(16 * 32 * 3) * 7 % 256).reshape(1, 16, 32, 3).byte()
    then = [1153.851, 7094.243, 8130.220, 1742.161, 1481.779, 7344.654, 4795.275, 445.445]
    assert detector(crop).flatten().tolist() == pytest.approx(then, rel=1e-3)
