"""`./dev lint` refuses an include that points up the layers."""

import runpy

import pytest

from rig.process import ROOT

complaints = runpy.run_path(str(ROOT / "tools/layers.py"))["complaints"]


@pytest.mark.parametrize(
    ("path", "header", "complaint"),
    [
        ("proxy/core/retry/a.c", '"proxy/core/produce/sender.h"', "not in or below"),
        ("protocol/a.c", '"proxy/base/util.h"', "not in or below"),
        ("proxy/base/a.c", '"proxy/base/../net/loop.h"', "not in or below"),
        ("proxy/core/group/a.c", "<librdkafka/rdkafka.h>", "must build without"),
        ("proxy/new/a.c", '"proxy/base/util.h"', "not among the layers"),
        ("proxy/session/handlers/a.c", '"proxy/session/session.h"', None),
        ("proxy/net/a.c", "<event2/event.h>", None),
    ],
)
def test_an_include(path, header, complaint):
    found = list(complaints(path, f"#include {header}\n"))

    assert [complaint in line for line in found] == ([True] if complaint else [])
