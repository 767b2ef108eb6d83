"""An SVG bar chart of each workload's first metric."""

from collections.abc import Iterable
from html import escape
from statistics import median

from .model import METRICS, Result

WIDTH, BAR_LEFT, BAR_WIDTH, ROW_HEIGHT = 760, 160, 480, 24
# A bar longer than this multiple of the median is truncated, so that the others stay distinguishable.
MAX_MEDIAN_MULTIPLE = 5


def render_text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(content)}</text>'


def render_chart(results: Iterable[Result]) -> str:
    elements, y = [], 0
    for result in results:
        metric = METRICS[result.metrics[0]]
        values = {name: measurements[result.metrics[0]] for name, measurements in result.medians.items()}
        if not values:
            continue
        y += ROW_HEIGHT + 8
        elements.append(render_text(16, y, result.title, 'font-size="15" font-weight="bold"'))
        y += ROW_HEIGHT - 4
        direction = "higher" if metric.higher_is_better else "lower"
        elements.append(render_text(16, y, f"{metric.label}, {direction} is better", 'fill="#59636e"'))
        max_value = max(value for value in values.values() if value <= MAX_MEDIAN_MULTIPLE * median(values.values()))
        for name, value in sorted(values.items(), key=lambda item: item[1], reverse=metric.higher_is_better):
            y += ROW_HEIGHT
            length = BAR_WIDTH * min(value / (max_value or 1), 1)
            colour = "#0969da" if name.startswith("keylane") else "#afb8c1"
            elements.append(render_text(BAR_LEFT - 8, y, name, 'text-anchor="end"'))
            elements.append(f'<rect x="{BAR_LEFT}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>')
            elements.append(
                render_text(BAR_LEFT + length + 6, y, metric.format(value) + " (truncated)" * (value > max_value))
            )
        y += 16
    opening_tag = f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join((f'{opening_tag} font-family="sans-serif" font-size="13">', background, *elements, "</svg>\n"))
