"""The unedited programs of `benchmarks/programs`, under `jaxcache run`."""

import re

import pytest
from libraries import require
from manual import ROOT
from witness import witnessed

pytestmark = pytest.mark.ecosystem

# Each program, with what it needs and its main functions as JAX's log names them.
PROGRAMS = {
    "train_linen": ("flax.linen", {"train_step", "evaluate"}),
    "train_nnx": ("flax.nnx", {"train_step", "evaluate"}),
    "train_equinox": ("equinox", {"train_step", "evaluate"}),
    "train_haiku": ("haiku", {"train_step", "evaluate"}),
    "train_keras": ("keras", {"train_step", "test_step", "predict_step"}),
    "solve_diffrax": ("diffrax", {"simulate", "fit_step"}),
    "solve_optimistix": ("optimistix", {"least_squares", "fixed_point", "linear_solve"}),
    "infer_numpyro": ("numpyro", {"_body_fn", "body_fn"}),
    "simulate_mjx": ("mujoco.mjx", {"step"}),
    "kernel_pallas": ("jax.experimental.pallas", {"attend"}),
}
NEED_THE_EXTRA_LARGE = {
    "control_brax": "brax",
    "ground_netket": "netket",
    "pulse_dynamiqs": "dynamiqs",
    "relax_jaxmd": "jax_md",
    "sample_blackjax": "blackjax",
}
EDITS = {"a hyperparameter": (0.5, 1, 1), "a layer": (1, 2, 1), "the data's shape": (1, 1, 2)}
# Unoptimized code halves the wait.
QUICK = {"KERAS_BACKEND": "jax", "XLA_FLAGS": "--xla_backend_optimization_level=0"}
QUICK |= {"CI": None, "PYTEST_XDIST_WORKER": None}  # NumPyro takes another path with these.


def write(project, name, factors=(1, 1, 1)):
    require(NEED_THE_EXTRA_LARGE.get(name) or PROGRAMS[name][0])
    text = (ROOT / "benchmarks" / "programs" / f"{name}.py").read_text()
    assert "jaxcache" not in text
    pattern = r"(RATE, WIDTH, SIZE =) (.*), (.*), (.*)"
    scaled = r"\1 \2 * {}, \3 * {}, \4 * {}".format(*factors)
    project.write("main.py", re.sub(pattern, scaled, text))


def cached(project):
    return lambda **variables: project.cli(
        "run", "--skip-tracing", "--", project.python, "main.py", **variables
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_second_run_traces_no_main_function_and_compiles_nothing(project, name):
    write(project, name)
    main = PROGRAMS[name][1]
    cold, warm = (
        witnessed(project, run=cached(project), PYTHONHASHSEED=seed, **QUICK) for seed in (1, 2)
    )
    assert main <= set(cold.traced)
    assert (main & set(warm.traced), warm.compiled) == (set(), []), project.cli("explain").stdout
    # NumPyro adds up in the order of a set, so the seed is that of the run that traced.
    assert cold.stdout == warm.stdout == project.run("main.py", PYTHONHASHSEED=1, **QUICK).stdout
    assert cold.warnings == warm.warnings == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", PROGRAMS)
def test_after_each_edit_it_equals_plain_jax(project, name):
    outputs = set()
    for seed, factors in enumerate([(1, 1, 1), *EDITS.values()], 1):
        write(project, name, factors)
        # NumPyro adds up in the order of a set, so its last digit depends on the seed.
        variables = QUICK | {"PYTHONHASHSEED": seed}
        plain = project.run("main.py", **variables).stdout
        assert cached(project)(**variables).stdout == plain
        outputs.add(plain)
    assert len(outputs) >= len(EDITS)  # The size of a block changes no number.


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [*PROGRAMS, *NEED_THE_EXTRA_LARGE])
def test_it_equals_plain_jax_cold_warm_verified_and_with_another_rate(project, name):
    variables, run = QUICK | {"PYTHONHASHSEED": 1}, cached(project)
    write(project, name)
    plain = project.run("main.py", **variables).stdout
    assert [run(JAXCACHE_VERIFY=on, **variables).stdout for on in (0, 0, 1)] == [plain] * 3
    write(project, name, EDITS["a hyperparameter"])
    assert run(**variables).stdout == project.run("main.py", **variables).stdout != plain
