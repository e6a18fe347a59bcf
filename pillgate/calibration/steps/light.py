"""The light step: exposure, gain and white balance, and whether the lamps are even, steady and alone."""

import math
from collections.abc import Iterator

import cv2
import numpy as np

from pillgate.acquisition.camera import Rounding, ValueFinder
from pillgate.calibration.guide import FROM_LEFT, Arrangement, Check, Findings, LiveView, Meter, Plot, at_most
from pillgate.calibration.session import CalibrationSession
from pillgate.calibration.steps import card
from pillgate.calibration.steps.card import CardReading, cells_of, darkness
from pillgate.calibration.store import Key
from pillgate.config.camera import LEAST_BALANCE, MOST_BALANCE, CameraKind
from pillgate.config.limits import Limits
from pillgate.imaging.pixels import Floats, Raw

TUNINGS = 12
NEAR_ENOUGH = 0.01
BLINDED = 0.05  # with this much clipped, the level says nothing
DUTY = 0.9  # of a row's or frame's time; a camera needs the rest
FINE_DB = 0.2  # a shortfall that is not worth a step of gain
GLANCE = 1 / 8
FLICKER_S = 0.5
WARM_UP_TRIES = 15
WARM_UP_S = 300
IS_EVEN = "The light is even. Level and colour are set for you."
BALANCE_KEYS: list[Key] = ["camera.balance_red", "camera.balance_green", "camera.balance_blue"]


def measure_light(session: CalibrationSession, findings: Findings) -> None:
    session.ask(Arrangement.CARD)
    _keep_what_was_read_back(session)
    if card.is_dark(session.grab(0)[0]):  # it may only be underexposed
        with session.trying_values() as camera:
            _expose(session, camera, math.inf)
    session.wait_for(darkness)
    _tune(session)
    session.guide.watch(_live_views(session))
    _tune(session)
    session.wait_for(lambda raw: darkness(raw) or card.object_on(raw, session.settings.mm_per_px))

    flicker = _flicker(session, findings)
    steadiness = [flicker, _warm_up(session, findings)] if flicker.passed else [flicker]
    _tune(session)
    reading = _read(session, 1)
    findings.checks += [*_card_checks(session, reading), *_setting_facts(session), *steadiness]
    across_mm = session.across_mm(len(reading.profile))
    colours = zip(card.COLOURS, reading.tiles.mean(axis=0).T / 2.55, strict=True)
    curves = {name: (across_mm, levels) for name, levels in colours}
    findings.plots.insert(0, Plot("The card across the belt", FROM_LEFT, "% of full scale", curves))
    findings.checks.append(_stray(session, float(reading.tiles.mean())))


def _longest_exposure_us(session: CalibrationSession) -> float:
    site, settings = session.site, session.settings
    rate_hz = settings.line_rate_hz or settings.frame_rate_hz
    bounds_s = [0.1, DUTY / rate_hz if rate_hz else math.inf]
    if site.max_speed_mm_s:
        rows = min(site.limits.blur_px, DUTY if settings.is_line_sensor else math.inf)
        bounds_s.append(rows * settings.mm_per_px / site.max_speed_mm_s)
    if site.cycle_ms:
        bounds_s.append(site.cycle_ms / 10_000)
    return 1e6 * min(bounds_s)


def _read(session: CalibrationSession, share: float) -> CardReading:
    return CardReading.of(session.grab(share), session.identity.pixel_format)


def _tune(session: CalibrationSession) -> None:
    """A camera's response is not quite linear, so this closes in by trying."""
    session.guide.tell("Finding the exposure")
    for _ in range(TUNINGS):
        reading = _read(session, GLANCE)
        before = session.settings
        with session.trying_values() as camera:
            _adjust(session, camera, reading)
        if session.settings == before:
            return


def _keep_what_was_read_back(session: CalibrationSession) -> None:
    """The configuration's own values may be ones that the camera rounds."""
    if session.settings.kind is not CameraKind.GENTL:
        return
    settings = session.settings
    with session.trying_values() as camera:
        _balance(session, camera, np.array(settings.controls.balance))
        session.set("camera.exposure_us", camera.nearest("exposure_us", settings.exposure_us))
        session.set("camera.gain_db", camera.nearest("gain_db", settings.gain_db))


def _adjust(session: CalibrationSession, camera: ValueFinder, reading: CardReading) -> None:
    limits, before = session.limits, session.settings
    factor = 0.5  # of the exposure, while the card is too clipped to tell
    if reading.clipped <= BLINDED:
        if card.colour_cast(reading.colours) > limits.colour / 4:
            wanted = np.array(before.controls.balance) / reading.colours
            # No factor under 1, or a clipped pixel would look grey. A camera with no green must risk that.
            _balance(session, camera, (wanted / wanted.min()).clip(max=MOST_BALANCE))
        balance = np.array(session.settings.controls.balance)
        balanced = reading.tiles * balance / before.controls.balance
        factor = _aim(limits, balance) * 255 / float(balanced.max())
    if abs(factor - 1) > NEAR_ENOUGH or before.exposure_us > _longest_exposure_us(session):
        _expose(session, camera, factor * before.exposure_us * 10 ** (before.gain_db / 20))


def _balance(session: CalibrationSession, camera: ValueFinder, wanted: Floats) -> None:
    red, green, blue = wanted.round(3).tolist()
    for key, factor in zip(BALANCE_KEYS, camera.nearest_balance((red, green, blue)), strict=True):
        session.set(key, min(max(factor, LEAST_BALANCE), MOST_BALANCE))


def _aim(limits: Limits, balance: Floats) -> float:
    """A lamp's weak colours are noisy once balanced, so they get what room the limits leave."""
    middle = (limits.level_low + limits.level_high) / 2
    wanted = middle * float(balance.mean() / balance.min())
    return max(middle, min(wanted, limits.level_high / (1 + NEAR_ENOUGH)))


def _expose(session: CalibrationSession, camera: ValueFinder, wanted_us: float) -> None:
    """Gain adds noise, so it makes up only what exposure cannot."""

    def exposure_within(most_us: float) -> float:
        most_us = max(1, min(most_us, _longest_exposure_us(session)))
        return max(1, camera.nearest("exposure_us", most_us, Rounding.DOWN))

    most_db = session.limits.gain_db
    exposure_us = exposure_within(wanted_us)
    wanted_db = min(max(0, 20 * math.log10(wanted_us / exposure_us)), most_db)
    gain_db = camera.nearest("gain_db", wanted_db)
    # Where gain comes in coarse steps, take the one above, and give exposure back.
    if gain_db < wanted_db - FINE_DB:
        gain_db = camera.nearest("gain_db", wanted_db, Rounding.UP)
    if gain_db > most_db + FINE_DB:
        gain_db = camera.nearest("gain_db", most_db, Rounding.DOWN)
    if gain_db > wanted_db + FINE_DB:
        left_us = wanted_us / 10 ** (gain_db / 20)
        exposure_us = min(exposure_us, max(1, camera.nearest("exposure_us", left_us)))
    session.set("camera.exposure_us", exposure_us)
    session.set("camera.gain_db", gain_db)


def _card_checks(session: CalibrationSession, reading: CardReading) -> list[Check]:
    limits = session.limits
    if_dim = "The card is too dim at the longest exposure and the most gain. Add light, or open the iris."
    checks = reading.exposure_checks(
        limits, if_dim, "The card is too bright. Dim the lamps, or close the iris."
    )
    checks.append(reading.evenness_check(limits))
    if session.identity.pixel_format.is_colour:
        checks.append(reading.colour_check(limits, "Use white lamps and a white card."))
    return checks


def _live_views(session: CalibrationSession) -> Iterator[LiveView]:
    while True:
        reading = _read(session, 0)
        full = {"Clipped": 10 * session.limits.clipped or 0.01, "Colour cast": 5 * session.limits.colour}
        meters = []
        for check in _card_checks(session, reading):
            fill = float(check.value or 0) / full.get(check.name, 1)
            meters.append(Meter(check.name, fill, f"{check.shown}  ({check.limit})", check.passed))
        advice = reading.evenness_check(session.limits).advice
        yield LiveView(meters, advice or IS_EVEN, reading.profile.tolist())


def _setting_facts(session: CalibrationSession) -> list[Check]:
    settings, speed = session.settings, session.site.max_speed_mm_s
    facts = [Check("Settings", str(settings.controls), str(settings.controls))]
    if speed:
        blur_px = settings.exposure_us / 1e6 * speed / settings.mm_per_px
        advice = "The belt is too fast for the shortest exposure. Slow it, and lower belt.max_speed_mm_s."
        facts.append(at_most("Motion blur", blur_px, session.limits.blur_px, advice, "{:.2f} px"))
    return facts


def _level(raw: Raw) -> float:
    return float(np.mean(cv2.mean(raw)[: raw[0, 0].size]))


def _flicker(session: CalibrationSession, findings: Findings) -> Check:
    """A line sensor samples the light at every row, and an area sensor at every frame."""
    session.guide.tell("Looking for flicker")
    is_line = session.settings.is_line_sensor
    levels: list[float] = []
    for number, (seconds, raw) in enumerate(session.timed_frames()):
        levels += raw.reshape(len(raw) // 2, -1).mean(axis=1).tolist() if is_line else [_level(raw)]
        if seconds >= FLICKER_S and number >= 12:
            break
    shares: Floats = 100 * (np.array(levels) / np.mean(levels) - 1)
    least, most = np.quantile(shares, (0.01, 0.99))
    limit = session.limits.flicker
    shown = shares[:400]
    curves = {"light": (np.arange(len(shown)), shown)}
    samples = "pairs of rows" if is_line else "frames"
    findings.plots.append(Plot("Flicker", samples, "% from the mean", curves, (-100 * limit, 100 * limit)))
    advice = (
        "The light flickers. Feed the lamps with steady DC, without a dimmer, and shade the room's lights."
    )
    return at_most("Flicker", float(most - least) / 200, limit, advice)


def _warm_up(session: CalibrationSession, findings: Findings) -> Check:
    limits = session.limits
    samples = []
    tries = 1
    start = 0  # the first sample of this try
    drift = math.inf
    for seconds, raw in session.timed_frames():
        samples.append((seconds, _level(raw)))
        left_s = tries * limits.warm_up_watch_s - seconds
        so_far = f"; lately {drift:.1%} in 5 minutes" if tries > 1 else ""
        session.guide.tell(f"Watching the lamps warm up: {max(0, left_s):.0f} s to go{so_far}")
        if left_s <= 0 and len(samples) - start > 2:
            times, levels = np.array(samples[start:]).T
            drift = abs(np.polyfit(times, levels / levels.mean(), 1)[0]) * WARM_UP_S
            if drift <= limits.warm_up or tries == WARM_UP_TRIES:
                break
            tries += 1
            start = len(samples)
    times, levels = np.array(samples).T
    curves = {"light": (times, 100 * (levels / levels[-1] - 1))}
    findings.plots.append(Plot("Warm-up", "seconds", "% from the end", curves))
    advice = "The lamps are still changing. Let them warm up for longer, and check their cooling."
    return at_most("Drift in 5 min", drift, limits.warm_up, advice, "{:.2%}")


def _stray(session: CalibrationSession, lit: float) -> Check:
    limit = session.limits.stray
    session.ask(Arrangement.LAMPS_OFF)
    still_on = "The lamps are still on, or the room is as bright. Switch them off, or shade the belt."
    session.wait_for(lambda raw: still_on if cells_of(raw).mean() > lit / 2 else None)
    unlit = float(_read(session, GLANCE).tiles.mean())
    dark = 0.0
    if unlit > limit * lit:  # it may be the camera's own black level
        session.ask(Arrangement.CAP)
        session.wait_for(card.no_cap)
        dark = float(_read(session, GLANCE).tiles.mean())
    session.ask(Arrangement.LAMPS_ON)
    session.wait_for(darkness)
    advice = "Other light reaches the belt. Shade it from windows and the room's lights."
    return at_most("Stray light", max(0, unlit - dark) / (lit - dark), limit, advice)
