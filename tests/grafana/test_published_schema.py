"""Grafana publishes its schema as TypeScript types, so the compiler checks the dashboards against it."""

import json
import os
import re
import shutil
import subprocess

import pytest

from tests.grafana.plugin import BOARDS

pytestmark = pytest.mark.install

PACKAGES = "@grafana/schema@13.2.3", "typescript@5.9.3"
PANELS = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries"}
TYPES = """
import type * as grafana from "@grafana/schema";

// JSON holds an enum's value, where TypeScript asks for its member.
type Plain<T> = unknown extends T ? unknown
    : T extends string ? `${T}` : T extends object ? { [K in keyof T]: Plain<T[K]> } : T;
type Board = Plain<Omit<grafana.Dashboard, "annotations">>;
type Annotation = Plain<grafana.AnnotationQuery<grafana.DataQuery & Record<string, unknown>>>;
type Custom = {
    stat: never, table: Partial<grafana.TableFieldOptions>, timeseries: grafana.GraphFieldConfig
};
"""


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    if not shutil.which("npm"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("npm is not installed")
    folder = tmp_path_factory.mktemp("schema")
    quietly = "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"
    subprocess.run(["npm", "install", "--prefix", folder, *quietly, *PACKAGES], check=True)

    def compile_boards(boards):
        lines = [TYPES]
        for kind, name in PANELS.items():
            module = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}PanelCfg_types.gen"
            lines.append(f'import type * as {kind} from "{module}";')
        lines += (f"({json.dumps(value)}) satisfies {kind};" for one in boards for value, kind in typed(one))
        (folder / "boards.ts").write_text("\n".join(lines))
        options = "--strict", "--noEmit", "--skipLibCheck", "--module", "preserve", "--target", "es2022"
        done = subprocess.run(
            [folder / "node_modules/.bin/tsc", *options, "boards.ts"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        found = re.findall(r"error TS.*", done.stdout)
        assert bool(found) == bool(done.returncode), done.stderr
        return found

    return compile_boards


def typed(board):
    """The schema leaves a panel's options open, since each kind of panel has its own."""
    yield {key: value for key, value in board.items() if key != "annotations"}, "Board"
    yield board["annotations"]["list"], "Annotation[]"
    for panel in board["panels"]:
        yield panel["options"], f"Plain<{panel['type']}.Options>"
        if custom := panel["fieldConfig"]["defaults"].get("custom"):
            yield custom, f"Plain<Custom['{panel['type']}']>"


def test_dashboards_fit_grafanas_published_schema(faults):
    assert faults(BOARDS.values()) == []


def test_the_compiler_finds_planted_faults(faults):
    planted = [('"gridPos"', '"grid"'), ('"bars"', '"bar"'), ('"multi"', '"many"'), ('"iconColor"', '"icon"')]
    found = "\n".join(faults(json.loads(json.dumps(BOARDS["job"]).replace(*fault)) for fault in planted))
    assert [wrong for _, wrong in planted if wrong not in found] == []
