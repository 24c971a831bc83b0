"""What can be known of the deployment's files without a Docker engine or Grafana."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from deploy.grafana import generate
from tests.support import CHECKOUT

DEPLOY = CHECKOUT / "deploy"


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def mounted(service, path):
    """The file of ours that a container finds at `path`."""
    [volume] = [each for each in service["volumes"] if Path(path).is_relative_to(each["target"])]
    return Path(volume["source"], Path(path).relative_to(volume["target"]))


def test_services_are_pinned_checked_and_on_loopback(services):
    assert {name for name, each in services.items() if "profiles" in each} == {"traffic", "server", "console"}
    for name, service in services.items():
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"]), name
        assert "healthcheck" in service or name == "traffic", name
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", [])), name
        volumes = service.get("volumes", [])
        assert "build" in service or any(each["type"] == "volume" for each in volumes), name
        assert all(each["read_only"] and Path(each["source"]).exists() for each in volumes if each["type"] == "bind")
    assert services["grafana"]["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert services["grafana"]["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    assert services["grafana"]["environment"]["GF_PLUGINS_PREINSTALL_AUTO_UPDATE"] == "false"


def test_settings_go_to_the_trainer_alone_and_common_ones_to_all_of_ours(services_with_settings):
    def given(variable):
        return {name for name, each in services_with_settings.items() if variable in each.get("environment", {})}

    assert given("BPR_LISTS__SIZE") == {"trainer"}
    assert given("BPR_LOGS__FORMAT") == {"trainer", "reader", "server", "console", "traffic"}


def test_each_address_leads_to_a_service_that_listens_there(services, dashboard):
    ours, kafka, grafana = services["trainer"]["environment"], services["kafka"], services["grafana"]
    assert f"://{ours['BPR_KAFKA__BROKERS']}" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert f"://127.0.0.1:{kafka['ports'][0]['published']}" in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert kafka["environment"]["KAFKA_LOG_DIRS"] == kafka["volumes"][0]["target"]
    assert ours["BPR_REDIS__URL"] == f"redis://redis:{services['redis']['ports'][0]['target']}"

    [job] = read_yaml(mounted(services["prometheus"], "/etc/prometheus/prometheus.yml"))["scrape_configs"]
    discovered = {name: each for each in job["dns_sd_configs"] for name in each["names"]}
    assert discovered.keys() == {"trainer", "reader", "server"}
    assert services["server"]["environment"]["BPR_SERVE__PORT"] == str(services["server"]["ports"][0]["target"])
    assert services["console"]["environment"]["BPR_CONSOLE__PORT"] == str(services["console"]["ports"][0]["target"])
    for name, discovery in discovered.items():
        assert services[name]["environment"]["BPR_METRICS__PORT"] == str(discovery["port"])
        assert services[name]["environment"]["BPR_METRICS__HOST"] == "0.0.0.0"

    [source] = read_yaml(mounted(grafana, "/etc/grafana/provisioning/datasources/prometheus.yml"))["datasources"]
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert source["uid"] == dashboard["templating"]["list"][0]["current"]["value"]
    [provider] = read_yaml(mounted(grafana, "/etc/grafana/provisioning/dashboards/bpr-stream.yml"))["providers"]
    assert mounted(grafana, provider["options"]["path"]) == generate.OUTPUT.parent
    assert mounted(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]) == generate.OUTPUT


def test_the_image_copies_what_the_builder_is_given_and_drops_root():
    text = (DEPLOY / "Dockerfile").read_text()
    copied = {path for paths in re.findall(r"(?m)^COPY (?!--from)(.+) \S+$", text) for path in paths.split()}
    assert copied == set(re.findall(r"(?m)^!(.+)", (CHECKOUT / ".dockerignore").read_text()))
    assert all((CHECKOUT / path).exists() for path in copied)
    assert re.search(r"(?m)^USER [1-9]", text.rpartition("\nFROM ")[2])


@pytest.mark.parametrize(("note", "target"), [(" (supported, searched)", "x86-64-v3"), ("", "generic")])
def test_the_entry_point_names_only_a_level_that_the_cpu_has(tmp_path, note, target):
    def script(path, text):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    script(tmp_path / "ld.so", f"#!/bin/sh\necho '  x86-64-v3{note}\n  x86-64-v2 (supported, searched)'")
    script(tmp_path / "kernels" / "compiled", "")
    report = 'echo "$NUMBA_CPU_NAME [${NUMBA_CPU_FEATURES-host}] $(ls "$NUMBA_CACHE_DIR") $1"'
    script(tmp_path / "venv" / "bin" / "bpr-stream", f"#!/bin/sh\n{report}")
    entry = script(tmp_path / "entry", (DEPLOY / "entrypoint.sh").read_text().replace("/opt/bpr-stream", str(tmp_path)))
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "TMPDIR": tmp_path}
    for _ in range(2):
        assert subprocess.check_output([entry, "a  b"], env=environment, text=True) == f"{target} [] compiled a  b\n"


def test_a_windows_clone_keeps_the_entry_points_line_ends(tool, tmp_path):
    for path in CHECKOUT / ".gitattributes", DEPLOY / "entrypoint.sh":
        (tmp_path / path.name).write_bytes(path.read_bytes())
    for arguments in "init", "add .", "checkout-index --all --prefix=clone/":
        command = [tool("git"), "-c", "core.autocrlf=true", "-c", "core.safecrlf=false", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, check=True)
    script = (tmp_path / "clone" / "entrypoint.sh").read_bytes()
    assert script.startswith(b"#!/bin/sh\n")
    assert b"\r" not in script


def test_the_dashboard_is_what_its_script_makes():
    assert generate.OUTPUT.read_text() == generate.render(), "Run `python -m deploy.grafana.generate`."


def test_panels_fill_the_grid_once_and_explain_themselves(dashboard):
    panels, cells = dashboard["panels"], Counter()
    for panel in panels:
        x, y, width, height = (panel["gridPos"][key] for key in "xywh")
        cells.update((column, line) for column in range(x, x + width) for line in range(y, y + height))
        if panel["type"] != "row":
            assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]
            assert "Bad: " in panel["description"], panel["title"]
            assert len({target["refId"] for target in panel["targets"]}) == len(panel["targets"]) > 0
    assert cells == Counter((column, line) for column in range(24) for line in range(y + height))
    assert len({panel["id"] for panel in panels}) == len(panels)


@pytest.mark.parametrize("arguments", ["check config prometheus.yml", "test rules alerts_test.yml"])
def test_promtool(tool, arguments):
    command = [tool("promtool"), *arguments.split()]
    done = subprocess.run(command, cwd=DEPLOY / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_in_a_case_and_has_a_section_in_the_runbook():
    [group] = read_yaml(DEPLOY / "prometheus" / "alerts.yml")["groups"]
    links = {rule["alert"]: rule["annotations"]["runbook"] for rule in group["rules"] if "alert" in rule}
    assert links == {name: f"docs/runbook.md#{name.lower()}" for name in links}
    assert set(re.findall(r"(?m)^## (Bpr\w+)$", (CHECKOUT / "docs" / "runbook.md").read_text())) == set(links)
    assert set(re.findall(r'alertname="(\w+)"', (DEPLOY / "prometheus" / "alerts_test.yml").read_text())) == set(links)
