"""Tells files apart by how they begin."""

import pickle
import re
from typing import Literal

Kind = Literal["flight-recorder", "text", "empty", "other"]

HEAD = 8192
_PICKLED_KEYS = re.compile(rb"pg_config|pg_status|(?s:entries.{0,64}(?:frames|record_id))")
_JSON_KEYS = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\{.*?"(?:pg_config|pg_status|collective_seq_id|nccl_comm_state)"\s*:',
    re.S,
)


def kind_of(head: bytes) -> Kind:
    if not head:
        return "empty"
    if head.startswith(pickle.PROTO):
        return "flight-recorder" if _PICKLED_KEYS.search(head) else "other"
    if _JSON_KEYS.match(head):
        return "flight-recorder"
    return "other" if b"\0" in head else "text"
