"""The tutorial's commands print what it says, but for the times.

To put today's output into the page: `UPDATE_TUTORIAL=1 python -m pytest -m slow -k tutorial`.
"""

import os
import re
import shlex

import pytest
from manual import PAGES, write_examples

BLOCK = re.compile(r"(?<=```console\n).*?(?=```)", re.S)


def without_measures(text):
    text = re.sub(r" \S+ could spare up to .*", "", text)  # A fast machine has nothing to spare.
    text = re.sub(r"just now|[\d.,]+ (ms|s|B|KiB|MiB|KB|MB)\b( ago)?", "#", text)
    return text.split()


@pytest.mark.slow
def test_the_tutorial_shows_real_output(project):
    write_examples(project, "tutorial.md")
    page = PAGES["tutorial.md"].read_text("utf-8")

    def transcript(block):
        said = ""
        for line in re.findall(r"(?m)^\$ jaxcache (.*)", block[0]):
            words = [project.python if word == "python" else word for word in shlex.split(line)]
            done = project.cli(*words)
            said += f"$ jaxcache {line}\n{done.stdout}{done.stderr}"
        return said.replace(str(project.source), "/home/you/springs")

    today = BLOCK.sub(transcript, page)
    if "UPDATE_TUTORIAL" in os.environ:
        PAGES["tutorial.md"].write_text(today, "utf-8")
    else:
        assert without_measures(today) == without_measures(page)
