"""Renders templates in transformers' own Jinja environment. Usage: render_templates.py CASES.json RESULTS.json"""

import json
import sys
import warnings
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template


def render(source: str, variables: str) -> dict[str, str]:
    try:
        return {"text": _compile_jinja_template(source).render(json.loads(variables))}
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    cases = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    Path(sys.argv[2]).write_text(json.dumps([render(**case) for case in cases]))
