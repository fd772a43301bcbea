"""Ranks, collectives and GPUs."""

from collections.abc import Iterable

from futextrace.analysis.detectors.suspicion import Detector
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.job import Job
from futextrace.analysis.links.link import Link
from futextrace.model.snapshot import DriverCallView, GpuView, Note

DETECTORS: tuple[Detector, ...] = ()


def links(graph: WaitGraph) -> Iterable[Link]:
    """Links for waits on ranks and devices. Waits given none here lead out of sight."""
    return ()


def notes(job: Job) -> Iterable[Note]:
    return ()


def blind_spots(job: Job) -> Iterable[str]:
    return ()


def gpus(job: Job) -> Iterable[GpuView]:
    return ()


def driver_calls(job: Job) -> Iterable[DriverCallView]:
    return ()
