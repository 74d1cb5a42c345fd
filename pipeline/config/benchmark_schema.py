"""The `benchmark` section of the params."""

from qsweep.models.section import Section, key
from qsweep.pipeline.config.values import Seeds, Variants


class BenchmarkConfig(Section):
    agents: Variants = key(
        {}, "name: {params keys}; the first is the baseline for the others", max_length=40
    )
    tasks: Variants = key({}, "name: {preset, params keys, reference}", max_length=200)
    seeds: Seeds = key(tuple(range(10)), "every agent trains on each task with each")
    tune: bool = key(False, "first give every agent the same sweep on each task")
