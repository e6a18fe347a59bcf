"""A network as safetensors, with a note of its shape, and the way back to torch. Nothing is downloaded."""

import json
from typing import Any

import safetensors.torch

from pillgate.core.errors import CheckFailed
from pillgate.inference.engines.base import Levels
from pillgate.inference.engines.torch import AnomalyNetwork
from pillgate.training.models.diffusion import compact as compact_stage2
from pillgate.training.models.layers import Features
from pillgate.training.models.student_teacher import compact as compact_stage1
from pillgate.training.models.student_teacher import paper as paper_stage1
from pillgate.training.models.student_teacher.pdn import PatchNetwork
from pillgate.training.models.student_teacher.resnet import ResNetDetector
from pillgate.training.models.student_teacher.thin import thin_teacher
from pillgate.training.models.trainer import packed

_NOTE = "blueprint"
_LENGTH_BYTES = 8  # a safetensors file begins with the length of its JSON header


def pack_network(network: AnomalyNetwork) -> bytes:
    return packed(network.state_dict(), {_NOTE: json.dumps(network.blueprint() | {"levels": network.levels})})


def rebuild(weights: bytes, height: int, width: int) -> AnomalyNetwork:
    header = weights[_LENGTH_BYTES : _LENGTH_BYTES + int.from_bytes(weights[:_LENGTH_BYTES], "little")]
    blueprint = json.loads(json.loads(header).get("__metadata__", {}).get(_NOTE, "{}"))
    network = blank(blueprint, height, width)
    network.levels = Levels(*map(tuple, blueprint["levels"]))
    network.load_state_dict(safetensors.torch.load(weights))
    return network.eval().requires_grad_(False)


def blank(blueprint: dict[str, Any], height: int, width: int) -> AnomalyNetwork:
    """With random weights."""
    match blueprint.get("network"):
        case "compact detector":
            return ResNetDetector(Features(), height, width)
        case "compact detector 2":
            return compact_stage1.CompactDetector(thin_teacher(), height, width)
        case "compact verifier":
            return compact_stage2.FusionVerifier(Features(), height, width)
        case "compact verifier 2":
            return compact_stage2.CompactVerifier(Features(enlarged=True), height, width)
        case "paper detector":
            return paper_stage1.SquaredDetector(PatchNetwork(blueprint["channels"], blueprint["width"]))
        case "paper detector 2":
            teacher = PatchNetwork(blueprint["channels"], blueprint["width"], blueprint["small"])
            return paper_stage1.PaperDetector(teacher, height, width)
        case "paper verifier" | "paper verifier 2" as name:
            from diffusers import AutoencoderKL, UNet2DConditionModel  # takes seconds to import

            from pillgate.training.models.diffusion.paper import PaperVerifier, SmallAutoencoder

            config = blueprint.get("autoencoder")
            autoencoder = AutoencoderKL.from_config(config) if config else SmallAutoencoder()
            unet = UNet2DConditionModel.from_config(blueprint["unet"])
            return PaperVerifier(autoencoder, unet, height, width, levelled=name == "paper verifier 2")
    raise CheckFailed(
        "The recipe's weights are of a network that this pillgate does not know. Teach it again."
    )
