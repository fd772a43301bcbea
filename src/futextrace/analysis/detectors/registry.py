"""The detectors, the most particular first: a thread that one explains is closed to the rest."""

from futextrace.analysis import parallel
from futextrace.analysis.detectors import (
    busy,
    dead_end,
    gone_owner,
    idle_provider,
    leaked_pipe,
    lock_cycle,
    slow_holder,
    stopped,
    undelivered,
    unsent_request,
    unwoken,
)
from futextrace.analysis.detectors.suspicion import Detector

DETECTORS: tuple[Detector, ...] = (
    gone_owner.detect,
    stopped.detect,
    undelivered.detect_in_network,
    lock_cycle.detect,
    unsent_request.detect,
    *parallel.DETECTORS,
    undelivered.detect_at_peer,
    unwoken.detect,
    idle_provider.detect,
    leaked_pipe.detect,
    dead_end.detect,
    slow_holder.detect,
    busy.detect,
)
