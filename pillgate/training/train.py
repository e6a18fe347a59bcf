"""The part of training that needs torch: from a dataset, through a preset's networks, to a recipe."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from pillgate.core.errors import CheckFailed
from pillgate.core.progress import Progress, phase
from pillgate.imaging.files import list_pictures
from pillgate.imaging.fragments import dust_in_px
from pillgate.imaging.measurement import Gauge
from pillgate.imaging.pixels import Floats
from pillgate.inference.engines.openvino import has_exact_int8
from pillgate.inference.engines.torch import as_input
from pillgate.inference.recipe import Recipe, Settings
from pillgate.training.dataset import Dataset, crop_defects
from pillgate.training.defects.known import KnownDefect, locate_known
from pillgate.training.export import freeze
from pillgate.training.models.diffusion import compact as compact_stage2
from pillgate.training.models.layers import FineFeatures, smoothed
from pillgate.training.models.student_teacher import compact as compact_stage1
from pillgate.training.models.student_teacher import paper as paper_stage1
from pillgate.training.models.student_teacher import pdn, thin
from pillgate.training.models.student_teacher.distillation import distil_on_product
from pillgate.training.models.student_teacher.losses import COMPACT, Losses
from pillgate.training.models.student_teacher.maps import level_maps, weigh_maps
from pillgate.training.models.student_teacher.views import natural_view, unrelated_view
from pillgate.training.models.trainer import Trainer, checkpoints_beside
from pillgate.training.options import COMPACT_STEPS, TeachOptions
from pillgate.training.pairs import DISTILLED_MARKS, MARKS, TrainingPairs, augmented_crops, make_pairs
from pillgate.training.quantisation import condition, round_weights, with_int8
from pillgate.training.validation import calibration_crops, faintly_defective, make_reference

VERIFIER_SHARE = 2 / 3  # of the steps: it gains nothing from more

PEERS = 256
RANK = 3  # a mark must be shared with this many other tablets to count as ordinary
ODD_DEVIATIONS = 4.0
ODD_RATIO = 2.0

HELD_OUT_SHARE = 0.25
FEWEST_HELD_OUT = 10
MOST_HELD_OUT = 200  # every engine scores them all before it may run


@dataclass(frozen=True)
class TrainingData:
    train: Floats
    held_out: Floats
    features: FineFeatures
    known: Sequence[KnownDefect] = ()


Networks = tuple[nn.Module, nn.Module | None]


def compact_pairs(
    data: TrainingData, steps: int, rng: np.random.Generator, trainer: Trainer
) -> tuple[TrainingPairs, TrainingPairs]:
    """As crops, and as features. Both stages train on the same ones."""
    crops = make_pairs(augmented_crops(data.train, steps, rng), steps, rng, trainer.progress, data.known)
    good = trainer.run(data.features, crops.good)
    defective = trainer.run(data.features, crops.defective, "Encoding")
    return crops, replace(crops, good=good, defective=defective)


def train_compact(
    data: TrainingData, options: TeachOptions, rng: np.random.Generator, trainer: Trainer
) -> Networks:
    steps = options.steps or COMPACT_STEPS
    verifier_steps = options.verifier_steps or round(VERIFIER_SHARE * steps)
    crops, features = compact_pairs(data, max(steps, verifier_steps), rng, trainer)
    teacher = thin.distil(crops, features, steps, trainer)
    detector = train_student(teacher, crops, data, steps, trainer)
    if not options.verifier:
        return detector, None
    verifier = compact_stage2.CompactVerifier(data.features, *data.train.shape[1:3])
    compact_stage2.train(verifier, features, verifier_steps, trainer)
    compact_stage2.level_maps(verifier, torch.from_numpy(data.train), trainer)
    return detector, verifier


def train_student(
    teacher: nn.Module,
    crops: TrainingPairs,
    data: TrainingData,
    steps: int,
    trainer: Trainer,
    losses: Losses = COMPACT,
) -> compact_stage1.CompactDetector:
    round_weights(teacher)
    good, defective = (
        trainer.run(lambda some: teacher(as_input(some)), each, exact=True)
        for each in (crops.good, crops.defective)
    )
    detector = compact_stage1.CompactDetector(teacher, *data.train.shape[1:3])
    compact_stage1.train(detector, replace(crops, good=good, defective=defective), steps, trainer, losses)
    compact_stage1.level_maps(detector, torch.from_numpy(data.train), trainer)
    weigh_maps(detector, torch.from_numpy(data.held_out), trainer)
    return detector


def train_paper(
    data: TrainingData, options: TeachOptions, rng: np.random.Generator, trainer: Trainer
) -> Networks:
    from pillgate.training.models.diffusion import paper as paper_stage2
    from pillgate.training.models.diffusion import paper_training

    # Everything is loaded first, so that a missing file is named before any long work.
    teacher = pdn.load_teacher(options.teacher) if options.teacher else None
    natural = list_pictures(options.natural) if options.natural else None
    size = data.train.shape[1:3]
    verifier = None
    if options.verifier:
        small = options.small_autoencoder
        autoencoder = (
            paper_stage2.SmallAutoencoder() if small else paper_stage2.load_autoencoder(options.weights)
        )
        verifier = paper_stage2.PaperVerifier(
            autoencoder, paper_stage2.load_denoiser(options.denoiser), *size
        )

    steps = options.steps or paper_stage1.STEPS
    verifier_steps = (
        options.verifier_steps or options.steps or paper_training.published_steps(len(data.train))
    )

    def pairs_for(steps: int, marks: int) -> TrainingPairs:
        good = augmented_crops(data.train, steps, rng)
        return make_pairs(good, steps, rng, trainer.progress, data.known, marks)

    pairs = pairs_for(steps, DISTILLED_MARKS)
    if teacher is None:
        width = options.width or pdn.WIDTH
        teacher = distil_on_product(pairs.defective, width, steps, options.weights, trainer)
    if natural:
        unrelated = partial(natural_view, natural, options.window_px or paper_stage1.SIDE_PX)
    else:
        unrelated = partial(unrelated_view, pairs.defective)
    detector = paper_stage1.PaperDetector(teacher, *size)
    paper_stage1.train(detector, pairs.good, unrelated, steps, options.window_px, trainer)
    with phase(trainer.progress, "Weighing the maps"):
        level_maps(detector, torch.from_numpy(data.train), trainer)
        weigh_maps(detector, torch.from_numpy(data.held_out), trainer)
    if verifier:
        pairs = pairs_for(paper_training.SF_STEPS * verifier_steps, MARKS)
        paper_training.train(verifier, pairs, data.features, verifier_steps, trainer)
        paper_training.level_maps(verifier, torch.from_numpy(data.train), trainer)
    return detector, verifier


@dataclass(frozen=True)
class Preset:
    train: Callable[[TrainingData, TeachOptions, np.random.Generator, Trainer], Networks]
    parity_stride: int  # an engine is compared on every nth reference crop
    has_int8: bool


PRESETS = {
    "compact": Preset(train_compact, 1, has_int8=True),
    "paper": Preset(train_paper, 8, has_int8=False),
}


def outlier_scores(features: Tensor) -> Floats:
    """Each tablet's largest distance, over all places, from the same place on its nearest peers."""
    places = features.flatten(2).permute(2, 0, 1)
    peers = torch.linspace(0, len(features) - 1, min(PEERS, len(features))).long()
    worst = torch.zeros(len(features))
    for some in places.split(16):
        distances = torch.cdist(some.float(), some[:, peers].float())
        distances[:, peers, torch.arange(len(peers))] = torch.inf  # a tablet is not its own peer
        worst = torch.maximum(worst, distances.kthvalue(RANK, dim=2).values.amax(dim=0))
    return worst.square().numpy()


def find_outliers(scores: Floats) -> list[bool]:
    odd = np.log(scores + 1e-6)
    typical = np.median(odd)
    deviation = 1.4826 * np.median(np.abs(odd - typical))
    limit = typical + max(ODD_DEVIATIONS * deviation, np.log(ODD_RATIO))
    return [bool(value > limit) for value in odd]


def train_recipe(
    dataset: Dataset,
    defects: dict[str, bytes],
    options: TeachOptions,
    rng: np.random.Generator,
    trainer: Trainer,
) -> tuple[Recipe, TrainingData]:
    """A recipe that has yet to be validated."""
    preset = PRESETS[options.preset]
    try:
        data = prepare(dataset, options.weights, rng, trainer, enlarged=options.preset == "compact")
        settings = _settings(dataset, options)  # only now, so that no tablet set aside widens the limits
        gauge = Gauge(dataset.product, settings.limits, settings.mm_per_px)
        known = crop_defects(defects, dataset.product, dust_in_px(settings.mm_per_px), gauge)
        located = locate_known([crop for _, crop in known], data.train)
        data = replace(data, known=[one for one in located if one.is_located])
        reference = make_reference(data.held_out, known, preset.parity_stride, rng)
        networks = preset.train(data, options, rng, trainer)
    except torch.OutOfMemoryError:
        raise CheckFailed(
            "The card ran out of memory. Stop what else uses it (see `nvidia-smi`), or add --device cpu."
        ) from None
    with phase(trainer.progress, "Exporting"):
        crops = torch.from_numpy(reference.crops[:: reference.stride].copy())
        frozen = [freeze(network, crops) for network in networks if network is not None]
    settings = settings.model_copy(update={"sizes": [size for _, size in frozen]})
    stages = [network for network, _ in frozen]
    if preset.has_int8 and has_exact_int8():
        with phase(trainer.progress, "Quantising"):
            ranges, faint = calibration_crops(data.train, rng), faintly_defective(data.held_out, rng)
            stages = [with_int8(stage, ranges, reference, faint) for stage in stages]
    stage1, stage2 = stages[0], stages[1] if options.verifier else None
    return Recipe(settings, dataset.product.template, reference, stage1, stage2, defects), data


def prepare(
    dataset: Dataset,
    weights: Path | None,
    rng: np.random.Generator,
    trainer: Trainer,
    *,
    enlarged: bool = True,
) -> TrainingData:
    """Sets aside what looks defective, and splits the rest."""
    sources = [path for path, crops in dataset.crops.items() for _ in crops]
    crops = torch.from_numpy(dataset.stacked(list(dataset.crops)))
    with phase(trainer.progress, "Looking for defective ones"):
        features = FineFeatures(weights, crops, trainer, enlarged=enlarged)
        condition(features, torch.from_numpy(calibration_crops(crops.numpy(), rng)))
        scores = outlier_scores(trainer.run(lambda some: smoothed(features(some)), crops))
    for path in compress(sources, find_outliers(scores)):
        dataset.put_aside(path, "looks defective")
    dataset.check_enough()
    worst_of_each = {sources[index]: float(scores[index]) for index in scores.argsort()}
    return TrainingData(*split(dataset, worst_of_each, rng), features)


def split(dataset: Dataset, scores: dict[Path, float], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Crops to train on, and crops to hold out. Those of one photograph stay together.

    One photograph is held out from each run of about equal outlier scores. A plain draw can catch most of
    the unusual tablets or none, and the threshold would swing with that luck.
    """
    paths = sorted(dataset.crops, key=scores.__getitem__)
    count = min(MOST_HELD_OUT, max(FEWEST_HELD_OUT, round(HELD_OUT_SHARE * len(paths))))
    held_out = [paths[rng.choice(run)] for run in np.array_split(np.arange(len(paths)), count)]
    train = [path for path in paths if path not in held_out]
    return dataset.stacked(train), rng.permutation(dataset.stacked(held_out))[:MOST_HELD_OUT]


def _settings(dataset: Dataset, options: TeachOptions) -> Settings:
    return Settings(
        preset=options.preset,
        seed=options.seed,
        false_reject_rate=options.false_reject_rate,
        mm_per_px=dataset.mm_per_px,
        calibrations=sorted({origin.calibration for origin in dataset.origins}),
        geometry=dataset.product.geometry,
        limits=dataset.limits(dataset.mm_per_px),
        sees=dataset.camera.sees,
        faces=dataset.faces,
    )


def trainer_for(
    dataset: Dataset, defects: dict[str, bytes], options: TeachOptions, out: Path, progress: Progress
) -> Trainer:
    """It resumes an interrupted training, if the pictures, the options and `out` are the same."""
    fingerprint = _fingerprint(dataset, defects, options)
    checkpoints = checkpoints_beside(out) / dataset.camera.name
    return Trainer(options.seed, progress, checkpoints, fingerprint, options.device)


def _fingerprint(dataset: Dataset, defects: dict[str, bytes], options: TeachOptions) -> str:
    """Of all that the networks depend on. Thresholds are set afterwards, so their options may change."""
    unread = "false_reject_rate", "verifier_ms", "defects", "forget_defects", "device", "product", "cameras"
    relevant = {name: value for name, value in vars(options).items() if name not in unread}
    digest = hashlib.sha256(repr(relevant).encode() + b"".join(defects.values()))
    for crops in dataset.crops.values():
        digest.update(np.stack(crops).tobytes())
    if options.teacher and options.teacher.is_file():
        digest.update(options.teacher.read_bytes())
    return digest.hexdigest()
