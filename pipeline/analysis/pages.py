"""Reports as single HTML files, with their pictures inside them."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from qsweep.files import write_text
from qsweep.pipeline.analysis.baselines import metric_rows
from qsweep.pipeline.analysis.plots import finished
from qsweep.pipeline.analysis.statistics import ERROR_RATE, format_score
from qsweep.pipeline.config.write import label

PIPELINE = Path(__file__).resolve().parents[1]


def write_page(path: Path, template: str, **values: Any) -> None:
    """Render a Jinja template to `path`. All that it prints is escaped.

    Args:
        template: The template's path from the pipeline's folder.
        values: The template's variables.
    """
    engine = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PIPELINE), autoescape=True, undefined=jinja2.StrictUndefined
    )
    engine.filters |= {"score": format_score, "label": label, "inlined": inlined}
    engine.globals["metric_rows"] = metric_rows
    write_text(path, engine.get_template(template).render(error_rate=ERROR_RATE, **values))


def inlined(figure: Figure, dpi: int = 150) -> str:
    """A figure as a PNG in a data URL."""
    return "data:image/png;base64," + base64.b64encode(as_png(figure, dpi)).decode()


def as_png(figure: Figure, dpi: int = 150) -> bytes:
    """A figure as the content of a PNG file."""
    data = io.BytesIO()
    finished(figure).savefig(data, format="png", dpi=dpi, metadata={"Software": None})
    return data.getvalue()
