"""The sweeps of `benchmarks/swept`, unedited, under `jaxcache run --hoist-constants`."""

import json

import numpy as np
import pytest
from manual import ROOT

pytestmark = pytest.mark.ecosystem
# Each takes a minute. CI has time for those in which a library's own rules meet the constants.
SWEEPS = [
    path.stem
    if path.stem == "diffrax_rate"
    else pytest.param(path.stem, marks=pytest.mark.exhaustive)
    for path in sorted(ROOT.glob("benchmarks/swept/*.py"))
]


@pytest.mark.parametrize("name", SWEEPS)
def test_nothing_compiles_from_the_third_value_on(project, name):
    script = ROOT / "benchmarks" / "swept" / f"{name}.py"
    quick = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
    for point in range(1, 6):
        options = ["--hoist-constants", *["--fail-on-miss"] * (point >= 3)]
        ours = project.cli("run", *options, "--", project.python, script, POINT=point, **quick)
    plain = project.run(script, POINT=5, **quick)
    found, expected = (json.loads(run.stdout.splitlines()[-1]) for run in (ours, plain))
    np.testing.assert_allclose(found, expected, rtol=1e-3)
