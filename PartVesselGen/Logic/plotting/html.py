"""HTML pages. Users' text is escaped, and pictures are part of the page."""

import base64
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader
from matplotlib.figure import Figure

_FOLDER = Path(__file__).resolve().parents[2] / "Resources" / "Templates"


def filled(template: str, **values: Any) -> str:
    return Environment(loader=FileSystemLoader(_FOLDER), autoescape=True).get_template(template).render(**values)


def embedded(figure: Figure) -> str:
    figure.savefig(picture := io.BytesIO(), dpi=110, format="png")
    return f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
