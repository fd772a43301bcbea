import json

import pytest
from markdown_it import MarkdownIt

from futextrace.render.json import render_json
from futextrace.render.markdown import render_markdown
from futextrace.render.safe import plain
from tests.support import snapshots as made


def test_json_has_the_fixed_keys():
    report = json.loads(render_json(made.gil_deadlock()))
    fixed = {"schema": 1, "verdict": "hung", "backend": "ebpf", "dropped_events": 0}
    assert (fixed | {"notes": [], "blind_spots": []}).items() <= report.items()
    [finding] = report["findings"]
    assert (finding["kind"], finding["confidence"]) == ("deadlock", "likely")
    assert finding["summary"] and finding["advice"]
    assert len(finding["threads"]) == 3, "bystanders are not listed"
    main = {"id": "node1/8731/8731", "host": "node1", "pid": 8731, "tid": 8731, "rank": None}
    assert (main | {"name": "MainThread", "role": "culprit"}).items() <= finding["threads"][
        0
    ].items()
    frame = {"function": "recv_msg", "module": "rpc.so", "file": None, "line": None}
    assert frame.items() <= finding["threads"][0]["stack"][1].items()
    assert {
        "waiter": "node1/8731/8740",
        "resource": {"kind": "gil", "label": "the GIL of 8731"},
        "holders": ["node1/8731/8731"],
        "evidence": "memory",
        "detail": "",
    }.items() <= finding["edges"][0].items()


def test_json_gives_roles_and_null_for_unknown_counts():
    report = json.loads(render_json(made.collective_mismatch()))
    roles = {thread["rank"]: thread["role"] for thread in report["findings"][0]["threads"]}
    assert roles == dict.fromkeys(range(8), "victim") | {3: "culprit"}
    assert report["dropped_events"] is None


@pytest.mark.parametrize("name", [*made.HOSTILE_NAMES, "\x7f 🧵"])
def test_json_keeps_names_exactly_in_printable_ascii(name):
    text = render_json(made.hostile(name))
    assert text.isascii() and text.replace("\n", "").isprintable()
    assert json.loads(text)["findings"][0]["threads"][0]["name"] == name


def parsed(markdown):
    tokens = MarkdownIt("gfm-like", {"html": True}).parse(markdown)
    return [each for token in tokens for each in token.children or [token]]


def test_markdown_has_a_heading_the_drawing_and_the_fix():
    markdown = render_markdown(made.gil_deadlock())
    tokens = parsed(markdown)
    assert markdown.startswith("### DEADLOCK (likely)")
    assert "┌▶" in next(token.content for token in tokens if token.type == "fence")
    assert "with nogil" in [token.content for token in tokens if token.type == "code_inline"]


@pytest.mark.parametrize("verbose", [False, True])
@pytest.mark.parametrize(
    "name", [*made.HOSTILE_NAMES, "1. item", "- item", "===", "    code", "a_b_c *d* ~~e~~ &amp;"]
)
def test_names_add_nothing_to_the_markdowns_structure(name, verbose):
    def structure(name):
        tokens = parsed(render_markdown(made.hostile(name), verbose=verbose))
        return [token.type for token in tokens if token.type not in ("text", "code_inline")]

    assert structure(name) == structure("harmless")
    tokens = parsed(render_markdown(made.hostile(name), verbose=verbose))
    prose = "".join(token.content for token in tokens if token.type == "text")
    assert "@team" not in prose
    shown = "".join(token.content for token in tokens if token.type in ("text", "code_inline"))
    assert plain(name).strip().replace("`", "") in shown.replace("`", "")
