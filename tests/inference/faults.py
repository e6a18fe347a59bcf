"""Ways in which a real engine is made to fail in silence while `is_on()`, and a base for made-up ones."""

from types import SimpleNamespace

import numpy as np


def _after(engine, is_on, spoil):
    """`spoil(run, last)` takes the place of `anomaly_maps`."""
    sound, last = engine.anomaly_maps, []

    def anomaly_maps(crops):
        if is_on():
            return spoil(lambda: sound(crops), *last)
        last[:] = [sound(crops)]
        return last[0]

    engine.anomaly_maps = anomaly_maps


def _inside(engine, is_on, spoil):
    """`spoil(run, earlier)` takes the place of the library's call. `earlier` are its true outputs so far."""
    request, earlier = engine._request, []

    def run():
        earlier[:] = *earlier[-1:], request.infer()
        return earlier[-1]

    engine._request = SimpleNamespace(infer=lambda: spoil(run, earlier) if is_on() else run())


def with_own_maximum(engine, anomaly_maps):
    """The fault lies inside the network, so the rest of the graph is in order."""
    if hasattr(engine, "checksums"):
        engine.checksums[:, -1] = anomaly_maps.max()
    return anomaly_maps


def last_map(engine, is_on):
    _after(engine, is_on, lambda run, last: last)


def stale_map(engine, is_on):
    _after(engine, is_on, lambda run, last: (run(), last)[1])


def no_run(engine, is_on):
    _inside(engine, is_on, lambda run, earlier: earlier[-1])


def one_behind(engine, is_on):
    _inside(engine, is_on, lambda run, earlier: (run(), earlier[-2])[1])


def stopped_layer(engine, is_on):
    _after(engine, is_on, lambda run, last: with_own_maximum(engine, (run(), last)[1]))


def blind(engine, is_on):
    """Each map is new and its crop's own, but far too low, as damaged weights might leave it."""
    _after(engine, is_on, lambda run, last: with_own_maximum(engine, run() * np.float32(0.001)))


STALE = last_map, stale_map, no_run, one_behind, stopped_layer


class Honest:
    """The base of an engine that makes its maps up, and their checksums as a graph would."""

    def anomaly_maps(self, crops):
        maps = self.maps_of(crops)
        sums = crops.reshape(*crops.shape[:2], -1).sum(axis=2)
        self.checksums = np.column_stack([sums, maps.max(axis=(1, 2))])
        return maps
