"""Every Python example in the docs runs. A first line `# name.py` names its file.

The one in native.md needs a compiler, and runs in test_native.py. The tutorial has its own file.
"""

import dataclasses
import inspect
import re

import pytest
from harness import cluster_variables
from manual import PAGES, ROOT, examples, write_examples

import jaxcache
from jaxcache._base.settings import OPTIONS


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page) and page not in ("native.md", "tutorial.md")]
)
def test_the_examples_run_in_order(project, page):
    for name in write_examples(project, page):
        if "_with_" not in name:
            assert project.run(name).warnings == []


@pytest.mark.ecosystem
@pytest.mark.parametrize("cluster", ["dask", "ray"])
def test_precompiling_on_a_real_cluster(project, cluster):
    write_examples(project, "precompile.md")
    variables = cluster_variables(project)
    assert project.run(f"ahead_with_{cluster}.py", **variables).warnings == []
    project.run("serve.py", **variables)
    assert len(project.entries()) == 32


def test_every_variable_is_documented_and_every_link_leads_somewhere():
    table = re.findall(r"^\| `(JAXCACHE_\w+)`", PAGES["settings.md"].read_text("utf-8"), re.M)
    assert sorted(table) == sorted(option.variable for option in OPTIONS.values())
    for page in PAGES.values():
        for file, anchor in re.findall(r"\]\(([\w/]+\.md)#?([\w-]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / file).read_text("utf-8"), re.M)
            assert anchor in [
                "",
                *(heading.lower().replace(",", "").replace(" ", "-") for heading in headings),
            ]


def test_the_reference_has_every_public_name_parameter_and_field():
    words = set(re.findall(r"\w+", PAGES["api.md"].read_text("utf-8")))
    for name in jaxcache.__all__:
        value = getattr(jaxcache, name)
        has_parameters = inspect.isfunction(value) or dataclasses.is_dataclass(value)
        assert {name, *(inspect.signature(value).parameters if has_parameters else ())} <= words


def test_every_file_that_the_docs_name_exists():
    for page in PAGES.values():
        named = re.findall(
            r"[`/]((?:_[a-z]+|benchmarks|tests)/[\w/]+\.py)", page.read_text("utf-8")
        )
        for name in named:
            assert (ROOT / name).exists() or (ROOT / "jaxcache" / name).exists(), name


def test_the_ci_recipes_save_the_cache_of_a_job_that_failed():
    github, gitlab = re.findall(r"```yaml\n(.*?)```", PAGES["ci.md"].read_text("utf-8"), re.S)
    assert re.search(r"if: .*!cancelled\(\).*\n +uses: actions/cache/save", github)
    assert "run_attempt" in github, "a saved key cannot be saved again"
    assert "when: always" in gitlab and "pack" in gitlab.partition("after_script")[2]


def test_the_readme_for_pypi_has_only_absolute_links(project):
    project.write("README.md", PAGES["README.md"].read_text("utf-8"))
    project.run(ROOT / ".ci" / "absolute_links.py", "https://example.org/owner/name", "v1")
    links = re.findall(r"]\((.*?)\)", (project.source / "README.md").read_text("utf-8"))
    assert "https://example.org/owner/name/raw/v1/docs/speed-ups.svg" in links
    assert all(link.startswith("https://") for link in links)
