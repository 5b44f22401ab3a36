"""Makes the README's links absolute, since PyPI shows it apart from the repository.

python .ci/absolute_links.py https://github.com/OWNER/REPOSITORY REVISION
"""

import re
import sys
from pathlib import Path

repository, revision = sys.argv[1:]


def absolute(link):
    view = "raw" if link[1].startswith("!") else "blob"
    return f"{link[1]}({repository}/{view}/{revision}/{link[2]})"


readme = Path("README.md")
text = re.sub(r"(!?\[[^]]*])\((?!https?:|#)([^)]+)\)", absolute, readme.read_text("utf-8"))
readme.write_text(text, "utf-8")
