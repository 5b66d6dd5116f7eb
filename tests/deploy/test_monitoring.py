"""The dashboard and the alerts, against a Prometheus that scrapes a real daemon."""

import contextlib
import json
import re
import urllib.parse

import pytest
import yaml
from chart import find_object, render_chart
from pod import Pod
from processes import (
    ROOT,
    find_free_port,
    run_command,
    send_http_get,
    start_process,
    wait_until,
)

OBJECTS = render_chart({"device": "cpu", "monitoring": {"enabled": True}})
RULES = find_object(OBJECTS, "PrometheusRule")["spec"]
ALERTS = {rule["alert"]: rule for rule in RULES["groups"][0]["rules"]}
DASHBOARD = json.loads(
    find_object(OBJECTS, "ConfigMap", "gemmd-dashboard")["data"]["gemmd.json"]
)
QUERIES = {
    f"{panel['title']}: {target['legendFormat']}": target
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", [])
}


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    with Pod(OBJECTS, tmp_path_factory.mktemp("pod")).start_daemon() as started:
        yield started


@pytest.fixture(scope="module")
def query_prometheus(pod):
    """Returns a PromQL evaluator, after Prometheus has scraped calls and errors."""
    (endpoint,) = find_object(OBJECTS, "ServiceMonitor")["spec"]["endpoints"]
    (relabeling,) = endpoint["relabelings"]
    targets = [f"127.0.0.1:{pod.ports[endpoint['port']]}"]
    job = {
        "job_name": relabeling["replacement"],
        "static_configs": [{"targets": targets}],
    }
    config = {"global": {"scrape_interval": "500ms"}, "scrape_configs": [job]}
    (pod.root / "prometheus.yml").write_text(json.dumps(config))
    port = find_free_port()

    def evaluate_query(expression):
        expression = expression.replace("$__rate_interval", "5m")
        expression = re.sub(r"\$(job|instance)", ".+", expression)
        status, body = send_http_get(
            port, "/api/v1/query?query=" + urllib.parse.quote(expression)
        )
        if status != 200:
            raise RuntimeError(f"{expression}: {body}")
        return json.loads(body)["data"]["result"]

    def generate_load():
        pod.run_gemmctl("admin", "bench", "-n", "64", "-k", "4096", "--seconds", "0.5")
        with contextlib.suppress(RuntimeError):  # Exceeds the top-k limit.
            pod.run_gemmctl("admin", "bench", "--send-b", "-n", "8", "--top-k", "99999")
        with contextlib.suppress(RuntimeError):  # Requires the admin role.
            pod.run_gemmctl("compute", "weights", "delete", "w")

    flags = (
        f"--web.listen-address=127.0.0.1:{port}",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
    )
    with start_process(
        "prometheus", *flags, log=pod.root / "prometheus.log", cwd=pod.root
    ):
        wait_until(lambda: evaluate_query("up == 1"))
        wait_until(
            lambda: (
                generate_load()
                or evaluate_query('rate(gemmd_rpcs_total{code!="OK"}[5m]) > 0')
            )
        )
        yield evaluate_query


@pytest.mark.usefixtures("query_prometheus")
def test_metrics_under_load_pass_promtool_check(pod):
    assert 'stage="reduce"' in pod.scrape_metrics()
    run_command("promtool", "check", "metrics", stdin=pod.scrape_metrics())


@pytest.mark.parametrize("target", QUERIES.values(), ids=QUERIES)
def test_dashboard_query_returns_series(query_prometheus, target):
    series_list = [
        series
        for series in query_prometheus(target["expr"])
        if series["value"][1] != "NaN"
    ]
    assert series_list
    for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
        assert all(label in series["metric"] for series in series_list)


def test_dashboard_variables_have_values(query_prometheus):
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(
            r"label_values\((.*), (\w+)\)", variable["query"]
        ).groups()
        assert label in query_prometheus(series)[0]["metric"]


@pytest.mark.parametrize("alert", ALERTS.values(), ids=ALERTS)
def test_alert_matches_series_and_does_not_fire(query_prometheus, alert):
    # Without its threshold, the expression must return a value.
    unthresholded_expression = re.sub(
        r"^absent|\s(==|<|>)\s[\d. *]+$", "", alert["expr"]
    ).replace(" > ", " / ")
    assert query_prometheus(unthresholded_expression)
    # These two depend on the host's load and free disk space.
    if alert["alert"] not in ("GemmdQueueTime", "GemmdDiskFilling"):
        assert not query_prometheus(alert["expr"])


def test_documented_autoscaler_query_returns_value(query_prometheus):
    documentation = (ROOT / "docs" / "deployment.md").read_text()
    (rule,) = yaml.safe_load(
        re.search(r"(?s)```yaml\n(rules:.*?)```", documentation)[1]
    )["rules"]["custom"]
    expression = rule["metricsQuery"].replace("<<.LabelMatchers>>", 'job!=""')
    assert query_prometheus(expression.replace("<<.GroupBy>>", "instance"))
    assert query_prometheus(rule["seriesQuery"].partition("{")[0])


def test_alert_rules_pass_unit_tests():
    path = ROOT / "tests" / "deploy" / "alerts_test.yml"
    run_command("promtool", "test", "rules", path)
    for name, alert in ALERTS.items():
        assert f'alertname="{name}"' in path.read_text()
        assert alert["annotations"]["action"]


def test_compose_mounts_files_that_exist_and_publishes_only_on_loopback():
    compose_directory = ROOT / "deploy" / "compose"
    files = "-f", "compose.yaml", "-f", "compose.gpu.yaml"
    config = json.loads(
        run_command(
            "docker-compose", *files, "config", "--format=json", cwd=compose_directory
        )
    )
    assert set(config["services"]) == {"gemmd", "prometheus", "grafana"}
    assert "--device=cuda:0" in config["services"]["gemmd"]["command"]
    for service in config["services"].values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        for volume in service["volumes"]:
            assert (
                volume["type"] == "volume"
                or (compose_directory / volume["source"]).is_file()
            )
    run_command(
        "promtool",
        "check",
        "config",
        "--syntax-only",
        compose_directory / "prometheus.yml",
    )
