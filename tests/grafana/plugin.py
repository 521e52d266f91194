"""What Grafana and its ClickHouse plugin do to a query before they send it."""

import json
import re
from urllib.parse import quote

from jobmeter.grafana.dashboards import generate

BOARDS = {
    name.removeprefix("jobmeter-").removesuffix(".json"): json.loads(text)
    for name, text in generate().items()
}


def queries(board):
    """The SQL of each panel, annotation and variable, by its title or name."""
    return {
        **{panel["title"]: panel["targets"][0]["rawSql"] for panel in board["panels"]},
        **{note["name"]: note["target"]["rawSql"] for note in board["annotations"]["list"]},
        **{item["name"]: item["query"] for item in board["templating"]["list"] if item["type"] == "query"},
    }


def fill(text, variables):
    return re.sub(r"\$\{(\w+):percentencode\}", lambda match: quote(variables[match[1]], safe=""), text)


def expand(text, start_at, end_at, interval_s, variables):
    """Variables go first, so one that spelled a macro would be expanded too."""
    text = fill(text, variables)
    start, end = f"toDateTime({start_at // 1000})", f"toDateTime({end_at // 1000})"
    text = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= {start} AND \1 <= {end}", text)
    text = (
        text.replace("$__fromTime", start).replace("$__toTime", end).replace("$__interval_s", str(interval_s))
    )
    assert "$" not in text, "a variable is unquoted, or a macro is unknown"
    return text
