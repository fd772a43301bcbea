"""What futextrace makes of some files: its events, and its answer."""

import json
from typing import NamedTuple

from futextrace.api import open_job, render_json
from futextrace.model.events import BlindSpot, RankDump


class Read(NamedTuple):
    ranks: dict
    blind_spots: str

    def group(self, rank, name):
        return next((group for group in self.ranks[rank].groups if group.name == name), None)


def read(*paths):
    events = [each.event for each in open_job(*paths).events()]
    ranks = {event.rank: event for event in events if isinstance(event, RankDump)}
    return Read(ranks, "\n".join(event.text for event in events if isinstance(event, BlindSpot)))


def diagnosis(*paths):
    return json.loads(render_json(open_job(*paths).diagnose()))


def culprits(*paths):
    findings = diagnosis(*paths)["findings"]
    return sorted({rank for finding in findings for rank in finding["culprit_ranks"]})
