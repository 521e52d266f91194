"""The few kinds of panel that the dashboards are made of. A column's heading decides its unit and link."""

from typing import TypeVar

from grafana_foundation_sdk.builders import common, stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import FieldColor
from grafana_foundation_sdk.models.common import (
    BarAlignment,
    BigValueColorMode,
    BigValueGraphMode,
    BigValueTextMode,
    GraphDrawStyle,
    LegendDisplayMode,
    LineInterpolation,
    StackingMode,
    TooltipDisplayMode,
    VisibilityMode,
)
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue, FieldColorModeId

from jobmeter.grafana.queries import DATASOURCE, Query

AnyPanel = TypeVar("AnyPanel", stat.Panel, table.Panel, timeseries.Panel)

FULL, HALF = 24, 12
BUCKETS = 240

_CARRIED = "${datasource:queryparam}&${cluster:queryparam}&${resource:queryparam}"
_LINKS = {
    "VC": "vc?var-vc=${__data.fields.VC:percentencode}&${__url_time_range}",
    "User": "user?var-user=${__data.fields.User:percentencode}&${__url_time_range}",
    "Job": "job?var-job_id=${__data.fields.Job:percentencode}"
    "&from=${__data.fields.link_from}&to=${__data.fields.link_to}",
}
_UNITS = {
    "/^(Efficiency|Coverage)$/": ("percentunit", 0),
    "/^Hours /": ("locale", 1),
    "/([Ww]ait|[Ss]cheduling|Silent for|Polls every|newest window)$/": ("s", 1),
}


def figures(title: str, about: str, query: str, span: int = FULL) -> stat.Panel:
    """Each column of one row, as a large number."""
    return (
        _with_units(_panel(stat.Panel(), title, about, Query(query), span))
        .height(4)
        .graph_mode(BigValueGraphMode.NONE)
        .color_mode(BigValueColorMode.NONE)
        .text_mode(BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["last"]))
    )


def rows(title: str, about: str, query: str, span: int = FULL, height: int = 9) -> table.Panel:
    panel = _with_units(_panel(table.Panel(), title, about, Query(query), span)).height(height)
    for heading, target in _LINKS.items():
        link = {"title": f"Open this {heading}", "url": f"/d/jobmeter-{target}&{_CARRIED}"}
        panel.override_by_name(heading, [DynamicConfigValue("links", [link])])
    return panel.override_by_regexp("/^link_/", [DynamicConfigValue("custom.hidden", True)])


def lines(title: str, about: str, query: str, span: int = HALF) -> timeseries.Panel:
    """Held, used, and a dashed limit."""
    panel = _chart(title, about, Query(query), span).line_interpolation(LineInterpolation.STEP_AFTER)
    dashed = {"custom.lineStyle": {"fill": "dash", "dash": [10, 10]}, "custom.fillOpacity": 0}
    properties = [DynamicConfigValue(*pair) for pair in dashed.items()]
    return panel.fill_opacity(15).override_by_regexp("/^(Quota|Available)$/", properties)


def stack(title: str, about: str, query: str, span: int = HALF) -> timeseries.Panel:
    """Of the columns `name` and `amount`. Bars draw nothing where there is no row, so a gap stays a gap."""
    return (
        _chart(title, about, Query(query, series=True), span)
        .draw_style(GraphDrawStyle.BARS)
        .bar_alignment(BarAlignment.AFTER)
        .bar_width_factor(1)
        .line_width(0)
        .fill_opacity(85)
        .stacking(common.StackingConfig().mode(StackingMode.NORMAL))
        .display_name("${__field.labels.name}")
    )


def _chart(title: str, about: str, query: Query, span: int) -> timeseries.Panel:
    return (
        _panel(timeseries.Panel(), title, about, query, span)
        .height(9)
        .min(0)
        .max_data_points(BUCKETS)
        .show_points(VisibilityMode.NEVER)
        .span_nulls(False)
        .color_scheme(FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC))
        .legend(common.VizLegendOptions().show_legend(True).display_mode(LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
    )


def _panel(panel: AnyPanel, title: str, about: str, query: Query, span: int) -> AnyPanel:
    return panel.title(title).description(about).datasource(DATASOURCE).with_target(query).span(span)


def _with_units(panel: AnyPanel) -> AnyPanel:
    for pattern, (unit, decimals) in _UNITS.items():
        properties = [DynamicConfigValue("unit", unit), DynamicConfigValue("decimals", decimals)]
        panel.override_by_regexp(pattern, properties)
    return panel.no_value("-")
