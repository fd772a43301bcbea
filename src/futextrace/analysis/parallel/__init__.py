"""Ranks, collectives and GPUs."""

from collections.abc import Iterable

from futextrace.analysis.detectors.suspicion import Detector
from futextrace.analysis.graph import WaitGraph
from futextrace.analysis.links.link import Link
from futextrace.analysis.parallel import collectives, gpu_stall, nccl, rank_links
from futextrace.analysis.parallel.driver import driver_calls, gpus
from futextrace.analysis.parallel.remarks import blind_spots, notes

__all__ = ["DETECTORS", "blind_spots", "driver_calls", "gpus", "links", "notes"]

DETECTORS: tuple[Detector, ...] = (
    nccl.detect_mismatches,
    collectives.detect_departures,
    collectives.detect_cycles,
    collectives.detect_stragglers,
    gpu_stall.detect,
)


def links(graph: WaitGraph) -> Iterable[Link]:
    """Links for waits on ranks and devices. Waits given none here lead out of sight."""
    return (*rank_links.links(graph.job), *nccl.links(graph.job))
