"""Fits the classifier that names a recipe's defects, on painted ones and on the user's named folders."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice

import cv2
import numpy as np

from pillgate.imaging.pixels import Floats, Picture
from pillgate.inference.defects.appearance import Appearance
from pillgate.inference.defects.defect import Kind, grown
from pillgate.inference.defects.marks import Blemish, find_marks
from pillgate.inference.defects.naming import KindClassifier, as_inputs
from pillgate.inference.defects.traits import Traits, traits_of
from pillgate.inference.recipe import Recipe, SampleKind
from pillgate.training.defects.known import KnownDefect, paste
from pillgate.training.defects.painting import Canvas, Rng, paint_kind

CANVASES = 32
PAINTED = dict.fromkeys(Kind, 110) | {
    Kind.SPOT: 220,
    Kind.CHIP: 130,
    Kind.SCRATCH: 150,
    Kind.COLOUR: 60,
    Kind.OTHER: 130,
}
LEAST_CHANGE = 12  # levels; a defect that changes no pixel by so much is too faint to learn from
PASTED_A_NAME, MOST_PASTED = 60, 600
TAUGHT_WEIGHT = 200  # painted defects that all the examples of one of the user's names count for
YIELDING = 4  # painted examples that give way to each of the user's
LEAST_DEVIATION = 0.05
HIDDEN_UNITS, PENALTY, ROUNDS = 32, 1.0, 300

Example = tuple[str, Traits]


def fit_kinds(
    recipe: Recipe, anomaly_map_of: Callable[[Picture], Floats], rng: Rng, effort: float = 1
) -> KindClassifier:
    """`anomaly_map_of` gives a crop's map in units of the threshold. Only known defects are shown to it."""
    good = recipe.reference.crops[recipe.reference.of(SampleKind.GOOD)]
    appearance = Appearance(good)
    painted = list(_painted_examples(appearance, good, rng, effort))
    taught = list(_taught_examples(recipe, appearance, good, anomaly_map_of, rng))
    painted = _clear_of(taught, painted)
    counts = Counter(kind for kind, _ in taught)
    weights = [1.0] * len(painted) + [effort * TAUGHT_WEIGHT / counts[kind] for kind, _ in taught]
    return _fitted(painted + taught, weights, rng)


def _painted_examples(appearance: Appearance, good: Floats, rng: Rng, effort: float) -> Iterator[Example]:
    canvases = list(enumerate(Canvas(crop, appearance.printed) for crop in good[: round(effort * CANVASES)]))
    printed = [(index, canvas) for index, canvas in canvases if canvas.has_print]
    for kind, count in PAINTED.items():
        for index, canvas in islice(
            cycle(printed if kind is Kind.PRINT else canvases), round(effort * count)
        ):
            if traits := _traits_of_change(appearance, paint_kind(canvas, kind, rng), canvas.crop, index):
                yield kind.value, traits


def _traits_of_change(appearance: Appearance, crop: Picture, source: Picture, index: int) -> Traits | None:
    """As the analyser sees it, given a map that is hot round the change. None if it sees another mark."""
    change = cv2.absdiff(crop, source).max(axis=2)
    if change.max() < LEAST_CHANGE:
        return None
    heat = cv2.GaussianBlur(
        cv2.resize(change.astype(np.float32), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA), (0, 0), 2
    )
    mark = find_marks(appearance, appearance.levelled(crop), 2.5 * heat / heat.max(), without=index)[0]
    is_on_change = grown(change >= LEAST_CHANGE / 2, 4)[mark.in_crop(crop.shape) > 0].mean() > 0.5
    return traits_of(mark, appearance) if mark.is_located and is_on_change else None


def taught_name(file: str, files: Sequence[str]) -> str | None:
    """The subfolder of `--defects` that a known defect came from. One of our kinds is so in any case."""
    first, _, rest = file.partition("/")
    if rest in files and first == str(
        list(files).index(file)
    ):  # a number that tells two files of one name apart
        return taught_name(rest, files)
    name = " ".join(first.split())
    if not (rest and name):
        return None
    return name.lower() if name.lower() in list(Kind) else name


def _taught_examples(
    recipe: Recipe,
    appearance: Appearance,
    good: Floats,
    anomaly_map_of: Callable[[Picture], Floats],
    rng: Rng,
) -> Iterator[Example]:
    """Each as it is, and pasted on other tablets, since a name may have only one picture."""
    reference, files = recipe.reference, [*recipe.defects, *recipe.reference.known_names]
    named: dict[str, list[tuple[Picture, Blemish]]] = defaultdict(list)
    for file, crop in zip(
        reference.known_names, reference.crops[reference.of(SampleKind.KNOWN)], strict=True
    ):
        if name := taught_name(file, files):
            mark = find_marks(appearance, appearance.levelled(crop), anomaly_map_of(crop))[0]
            if mark.is_located:
                named[name].append((crop, mark))
    for name, found in named.items():
        yield from ((name, traits_of(mark, appearance)) for _, mark in found)
        for crop, mark in islice(cycle(found), min(PASTED_A_NAME, MOST_PASTED // len(named))):
            index = int(rng.integers(len(good)))
            pasted, _ = paste(KnownDefect(crop, mark.in_crop(crop.shape)), good[index], rng)
            if traits := _traits_of_change(appearance, pasted, good[index], index):
                yield name, traits


def _clear_of(taught: Sequence[Example], painted: Sequence[Example]) -> list[Example]:
    """The painted examples, less those that are most like the user's. The user's word for a look wins."""
    inputs = np.array([as_inputs(traits) for _, traits in (*painted, *taught)])
    inputs /= inputs.std(axis=0) + LEAST_DEVIATION
    ours, theirs = inputs[: len(painted)], inputs[len(painted) :]
    yielding = set()
    for (name, _), one in zip(taught, theirs, strict=True):
        nearest = np.linalg.norm(ours - one, axis=1).argsort()[:YIELDING]
        yielding |= {at for at in nearest.tolist() if painted[at][0] != name}
    return [example for at, example in enumerate(painted) if at not in yielding]


def _fitted(examples: Sequence[Example], weights: Sequence[float], rng: Rng) -> KindClassifier:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    inputs = np.array([as_inputs(traits) for _, traits in examples])
    means, deviations = inputs.mean(axis=0), inputs.std(axis=0) + LEAST_DEVIATION
    seed = int(rng.integers(2**31))
    network = MLPClassifier(
        (HIDDEN_UNITS,), solver="lbfgs", alpha=PENALTY, max_iter=ROUNDS, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(
            (inputs - means) / deviations, [kind for kind, _ in examples], sample_weight=np.array(weights)
        )
    (first, second), (first_bias, second_bias) = network.coefs_, network.intercepts_
    first = first / deviations[:, None]
    return KindClassifier(
        kinds=network.classes_.tolist(),
        traits=list(Traits._fields),
        hidden=np.vstack([first, first_bias - means @ first]).round(4).tolist(),
        output=np.vstack([second, second_bias]).round(4).tolist(),
    )
