"""Teaches preset paper and measures each stage alone, in torch.

It leaves out the export and the proof of `pillgate teach`, which a very short schedule may fail.
"""

from functools import partial
from pathlib import Path

import torch
import typer

from benchmarks.measuring import Bench
from pillgate.training.options import TeachOptions
from pillgate.training.train import train_paper


def main(dataset: Path, steps: int, verifier_steps: int, width: int = 64, seed: int = 0) -> None:
    bench = Bench(dataset, seed, enlarged=False)
    options = TeachOptions(
        steps=steps, verifier_steps=verifier_steps, preset="paper", width=width, small_autoencoder=True
    )

    def maps(network, crops):
        return (
            bench.trainer.run(partial(with_channel, network), torch.from_numpy(crops))[:, 0].float().numpy()
        )

    for number, network in enumerate(train_paper(bench.data, options, bench.rng, bench.trainer), 1):
        bench.report(f"paper stage {number}", partial(maps, network))


def with_channel(network, crops):
    return network(crops)[:, None]


if __name__ == "__main__":
    typer.run(main)
