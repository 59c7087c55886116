"""Seeds for fuzz_template: a template, a NUL and its variables."""

import json
from pathlib import Path

from support.template_snippets import MALFORMED, RAISING, RENDERED, VARIABLES, random_templates


def write_seeds(folder):
    variables = b"\0" + json.dumps(VARIABLES, separators=(",", ":")).encode()
    for index, source in enumerate([*RENDERED, *RAISING, *MALFORMED, *random_templates(0, 40)]):
        (Path(folder) / f"template-{index}").write_bytes(source.encode() + variables)
