"""What a rewind costs the clients that keep prefetched records of several partitions."""

import pytest

from rig.copier import paused
from rig.pipeline import Pipeline

LIBRARIES = ("kafka-python", "java-0.10")
PARTITIONS = 4
KILLS = 20


@pytest.mark.long
@pytest.mark.parametrize("quiet", ["0s", "1s"])
def test_few_commits_are_refused_after_a_kill_of_the_proxy(lab, cluster, measured, quiet):
    pipelines = [Pipeline(cluster, library, partitions=PARTITIONS) for library in LIBRARIES]
    proxy = lab.proxy(
        pipelines[0].config(rewind_quiet=quiet) | pipelines[1].config(rewind_quiet=quiet)
    )
    copiers = [
        lab.copier(library, proxy.address, pipeline)
        for library, pipeline in zip(LIBRARIES, pipelines, strict=True)
    ]
    refusals = {copier: [] for copier in copiers}

    for _ in range(KILLS):
        with paused(copiers, 6000):
            proxy.kill()
            proxy.start()
        for copier in copiers:
            copier.pipeline.wait_until_committed()
            refusals[copier].append(copier.refusals - sum(refusals[copier]))

    for copier in copiers:
        measured(copier.pipeline.group, refusals[copier])
    for copier in copiers:
        outcome = copier.pipeline.outcome()
        assert outcome.is_exactly_once
        assert outcome.aborted > 0
        assert max(refusals[copier]) <= 2 * PARTITIONS
