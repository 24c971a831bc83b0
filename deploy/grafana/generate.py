"""Writes the dashboard's JSON from the panels. Run `python -m deploy.grafana.generate` after a change; commit both."""

import itertools
from pathlib import Path
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef, LegendDisplayMode, LegendPlacement, TooltipDisplayMode
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableOption, VariableRefresh, VariableSort

from deploy.grafana.panels import ROWS, Panel

OUTPUT = Path(__file__).with_name("dashboards") / "bpr-stream.json"

_SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
_GRID_COLUMNS = 24
_PANEL_HEIGHT = 8


def render() -> str:
    source = dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
    board = (
        dashboard.Dashboard("bpr-stream")
        .uid("bpr-stream")
        .description("Whether the model learns, and whether its lists are fresh and any good.")
        .time("now-30m", "now")
        .refresh("10s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(source.current(VariableOption(text="Prometheus", value="prometheus")))
        .with_variable(_any_of("model", "bpr_model_info"))
        .with_variable(_any_of("shard", 'bpr_model_info{model=~"$model"}'))
        .with_variable(_any_of("instance", 'bpr_model_info{model=~"$model", shard=~"$shard"}'))
        .with_variable(_one_of("gate", "bpr_blend_weight").current(VariableOption(text="always", value="always")))
    )
    ids = itertools.count(1)
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title).id(next(ids)))
        half = 2 + (len(panels) - 1) // 2 if len(panels) > 6 else len(panels)
        for line in (panels[:2], panels[2:half], panels[half:]):  # a row's first two matter most, and get the most room
            for panel in line:
                board.with_panel(_chart(panel).id(next(ids)).span(_GRID_COLUMNS // len(line)))
    return JSONEncoder(sort_keys=True, indent=2).encode(board.build()) + "\n"


def _one_of(label: str, series: str) -> dashboard.QueryVariable:
    return (
        dashboard.QueryVariable(label)
        .label(label.capitalize())
        .datasource(_SOURCE)
        .query(f"label_values({series}, {label})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.NATURAL_ASC)
    )


def _any_of(label: str, series: str) -> dashboard.QueryVariable:
    everything = VariableOption(text="All", value="$__all")
    return _one_of(label, series).multi(True).include_all(True).all_value(".*").current(everything)


def _chart(panel: Panel) -> timeseries.Panel:
    legend = common.VizLegendOptions().display_mode(LegendDisplayMode.LIST).placement(LegendPlacement.BOTTOM)
    chart = (
        timeseries.Panel()
        .title(panel.title)
        .description(panel.description)
        .unit(panel.unit)
        .datasource(_SOURCE)
        .height(_PANEL_HEIGHT)
        .legend(legend.show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(TooltipDisplayMode.MULTI))
    )
    if panel.minimum is not None:
        chart.min(panel.minimum)
    for name, (text, query) in zip(ascii_uppercase, panel.queries.items(), strict=False):
        chart.with_target(prometheus.Dataquery().ref_id(name).datasource(_SOURCE).expr(query).legend_format(text))
    return chart


if __name__ == "__main__":
    OUTPUT.write_text(render())
