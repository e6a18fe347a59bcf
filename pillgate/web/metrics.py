"""The daemon's status as Prometheus metrics."""

from collections.abc import Iterator
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from pillgate.core.alarms import WARNINGS, Alarm
from pillgate.core.control import is_passing
from pillgate.core.verdicts import Reason


class StatusMetrics(Collector):
    def __init__(self, status: dict[str, Any] | None) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield GaugeMetricFamily("pillgate_up", "The main loop is alive.", status is not None)
        yield GaugeMetricFamily("pillgate_passing", "Good tablets pass.", bool(status and is_passing(status)))
        if status is not None:
            yield from self._by_label(status)
            yield from self._by_camera([one for one in status["cameras"] if one["name"]])
            yield from self._plain(status)

    @staticmethod
    def _by_label(status: dict[str, Any]) -> Iterator[Metric]:
        tablets = status["tablets"]
        standing = {alarm["alarm"] for alarm in status["alarms"]}
        counts = CounterMetricFamily(
            "pillgate_tablets", "Tablets by verdict and reason.", labels=["verdict", "reason"]
        )
        counts.add_metric(["pass", Reason.GOOD], tablets["passed"])
        counts.add_metric(["unconfirmed", Reason.GOOD], tablets["unconfirmed"])
        for reason in sorted(set(Reason) - {Reason.GOOD}):
            counts.add_metric(["reject", reason], tablets["rejected"].get(reason, 0))
        alarms = GaugeMetricFamily("pillgate_alarm", "The alarm stands.", labels=["alarm"])
        for alarm in Alarm:
            alarms.add_metric([alarm], alarm in standing)
        drifts = GaugeMetricFamily(
            "pillgate_drift_ratio", "From the calibration or the recipe.", labels=["kind"]
        )
        warnings = GaugeMetricFamily("pillgate_warning", "The warning stands.", labels=["warning"])
        warned = {one["warning"] for one in status["warnings"]}
        for warning in WARNINGS:
            warnings.add_metric([warning], warning in warned)
        lost = CounterMetricFamily("pillgate_lost_frames", "Frames that gave no proof.", labels=["cause"])
        for cause, count in status["lost_frames"].items():
            lost.add_metric([cause], count)
        for kind, watched in status["drift"].items():
            if watched["drift"] is not None:
                drifts.add_metric([kind], watched["drift"])
        late = CounterMetricFamily("pillgate_late_tablets", "Late tablets, by cause.", labels=["cause"])
        for cause, count in status["timing"]["late_by_cause"].items():
            late.add_metric([cause], count)
        yield from (counts, alarms, drifts, warnings, lost, late)

    @staticmethod
    def _by_camera(cameras: list[dict[str, Any]]) -> Iterator[Metric]:
        is_lost = GaugeMetricFamily("pillgate_camera_lost", "The camera gives no frames.", labels=["camera"])
        drifts = GaugeMetricFamily(
            "pillgate_camera_drift_ratio", "From its calibration or its model.", labels=["camera", "kind"]
        )
        lost = CounterMetricFamily(
            "pillgate_camera_lost_frames", "Its frames that gave no proof.", labels=["camera", "cause"]
        )
        for camera in cameras:
            is_lost.add_metric([camera["name"]], camera["is_lost"])
            for kind, watched in camera["drift"].items():
                if watched["drift"] is not None:
                    drifts.add_metric([camera["name"], kind], watched["drift"])
            for cause, count in camera["lost_frames"].items():
                lost.add_metric([camera["name"], cause], count)
        if cameras:
            yield from (is_lost, drifts, lost)

    @staticmethod
    def _plain(status: dict[str, Any]) -> Iterator[Metric]:
        tablets = status["tablets"]
        for name, meaning, value in (
            ("unseen_belt_meters", "Belt that went by unseen.", tablets["unseen_mm"] / 1000),
            ("lost_pictures", "Pictures of tablets that could not be saved.", status["pictures_lost"]),
            ("link_errors", "Errors on the link to the PLC.", status["plc"]["errors"]),
            ("plc_passes_used", "Passes that opened a gate, by the PLC's count.", status["plc"]["opened"]),
        ):
            yield CounterMetricFamily(f"pillgate_{name}", meaning, value)
        latency = status["latency_ms"]
        for name, meaning, value, unit in (
            ("latency_median_seconds", "From exposure to a pass being sent, lately.", latency["p50"], 1e-3),
            ("latency_p99_seconds", "The same, for the slowest in a hundred.", latency["p99"], 1e-3),
            ("latency_budget_seconds", "From exposure to the deadline, lately.", latency["budget"], 1e-3),
            ("belt_speed_meters_per_second", "By the PLC's counter.", status["belt_speed_mm_s"], 1e-3),
            ("records_waiting", "Entries that are not yet on disk.", status["records_waiting"], 1),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"pillgate_{name}", meaning, value * unit)
