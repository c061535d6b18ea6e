"""Following a page of the docs, as a reader would."""

import os
import re
import sys
from pathlib import Path

import yaml
from studies import execute

from pacsmooth.bundle import BUNDLE
from pacsmooth.settings.layers import merge_settings


def blocks(page):
    return re.findall(
        r"^```(\w*)\n(.*?)^```$", (BUNDLE / "docs" / page).read_text(), re.MULTILINE | re.DOTALL
    )


def follow(page, folder, shrink, after_config=None, replace=("", "")):
    """Save the blocks that start with a file's name, and run those for the shell. Returns where that ends.

    `shrink` gives, for the page's config, the changes that make it tiny. `replace` is (old, new) text.
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, text in blocks(page):
        if language == "sh":
            text = text.replace("-c all", "-c 1")  # Threads on a busy machine wait for each other.
            text = text.replace(*replace)
            folder = Path(
                execute(["bash", "-ec", f"{text}pwd"], folder, environment, True).stdout.splitlines()[-1]
            )
        elif language != "text":
            name = re.match(r"[#%] (\S+)\n", text)[1]
            if name == "config.yaml":
                config = yaml.safe_load(text)
                text = yaml.safe_dump(merge_settings(config, shrink(config)), sort_keys=False)
            (folder / name).write_text(text.replace(*replace))
            if name == "config.yaml" and after_config:
                after_config(folder)
    return folder
