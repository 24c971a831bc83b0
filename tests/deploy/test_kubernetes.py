"""The Kustomize base before a real API server, and its pods' commands as local processes. No kubelet or image runs."""

import copy
import json
import re
from contextlib import ExitStack, suppress

import pytest
import yaml

from bpr_stream.demo.embedded import EmbeddedRedis
from tests.support import CHECKOUT
from tests.support.kafka import _free_ports
from tests.support.kubernetes import api_server, kubectl_in
from tests.support.processes import Process, run
from tests.support.server import Asker

pytestmark = pytest.mark.long

BASE = CHECKOUT / "deploy" / "kubernetes"
ROLES = "trainer", "reader", "server", "console"
TOKEN = "for-the-test"


@pytest.fixture(scope="module")
def base(tool, tmp_path_factory):
    """What Kustomize makes, by kind and name."""
    done = kubectl_in(tool("kubectl"), tmp_path_factory.mktemp("kustomize"))("kustomize", BASE)
    assert (done.returncode, done.stderr) == (0, "")
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(done.stdout)}


def template(base, role):
    return copy.deepcopy(base["Deployment", f"bpr-stream-{role}"]["spec"]["template"])


def pod(base, role):
    return template(base, role) | {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": role}}


class TestApiServer:
    @pytest.fixture(scope="class")
    @classmethod
    def kubectl(cls, tool, tmp_path_factory):
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        with api_server(tool, tmp_path_factory.mktemp("kubernetes"), "shop") as kubectl:
            for kind, metadata in (
                ("Namespace", {"name": "shop", "labels": labels}),
                ("ServiceAccount", {"name": "default"}),  # as a controller would
            ):
                done = kubectl("create", "-f-", given={"apiVersion": "v1", "kind": kind, "metadata": metadata})
                assert done.returncode == 0, done.stderr
            yield kubectl

    def test_it_accepts_the_base_and_its_pods_as_restricted(self, kubectl, base):
        done = kubectl("apply", "--warnings-as-errors", "-k", BASE)
        assert (done.returncode, done.stderr, done.stdout.count(" created\n")) == (0, "", len(base))
        for role in ROLES:  # the level is enforced only on pods
            done = kubectl("create", "--warnings-as-errors", "-f-", given=pod(base, role))
            assert (done.returncode, done.stderr) == (0, "")

    def test_it_refuses_what_is_not_locked_down_or_is_mistyped(self, kubectl, base):
        def refusal(given):
            done = kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f-", given=given)
            assert done.returncode == 1
            return done.stderr

        loose = pod(base, "trainer") | {"metadata": {"name": "loose"}}
        del loose["spec"]["securityContext"]
        assert 'is forbidden: violates PodSecurity "restricted' in refusal(loose)

        deployment = copy.deepcopy(base["Deployment", "bpr-stream-reader"])
        [container] = deployment["spec"]["template"]["spec"]["containers"]
        locks = container.pop("securityContext")
        assert 'would violate PodSecurity "restricted' in refusal(deployment)
        container |= {"securityContext": locks, "readynessProbe": {}}
        assert re.search("unknown field.*readynessProbe", refusal(deployment))


@pytest.mark.parametrize("role", ROLES)
def test_what_the_api_server_does_not_check(base, role):
    def selected(selector):
        return [each for each in ROLES if selector.items() <= template(base, each)["metadata"]["labels"].items()]

    if role == "console":  # it has one pod, which a budget would keep on its node
        assert selected(base["Service", "bpr-stream-console"]["spec"]["selector"]) == [role]
    else:
        assert selected(base["PodDisruptionBudget", f"bpr-stream-{role}"]["spec"]["selector"]["matchLabels"]) == [role]
    assert selected(base["Service", "bpr-stream"]["spec"]["selector"]) == ["server"]
    assert "Secret" not in {kind for kind, _ in base}

    spec = template(base, role)["spec"]
    [container] = spec["containers"]
    assert "/" not in container["image"]
    assert f"\nUSER {spec['securityContext']['runAsUser']}\n" in (CHECKOUT / "deploy" / "Dockerfile").read_text()
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert [each["mountPath"] for each in container["volumeMounts"] if not each.get("readOnly")] == ["/tmp"]
    assert ("--config" in container["args"]) == (role == "trainer")
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"] if role == "server" else 0
    assert spec["terminationGracePeriodSeconds"] > pause + 10
    for probe in container["startupProbe"], container["livenessProbe"]:
        assert probe["periodSeconds"] * probe["failureThreshold"] >= 300  # as the manual says


class Pod(Process):
    """A container's arguments and environment, with its ports moved to free ones on loopback."""

    def __init__(self, base, role, secret):
        [self._container] = template(base, role)["spec"]["containers"]
        config, secret_ref = self._container["envFrom"]
        assert secret_ref == {"secretRef": {"name": "bpr-stream"}}
        ports = self._container["ports"]
        free = dict(zip((each["name"] for each in ports), map(str, _free_ports(len(ports))), strict=True))
        self._askers = {name: Asker(f"127.0.0.1:{port}") for name, port in free.items()}
        here = {str(each["containerPort"]): free[each["name"]] for each in ports} | {"0.0.0.0": "127.0.0.1"}
        settings = base["ConfigMap", config["configMapRef"]["name"]]["data"]
        settings = settings | {each["name"]: each["value"] for each in self._container.get("env", ())}
        self.environment = {name: here.get(value, value) for name, value in settings.items()} | secret
        arguments = [each.replace("/settings/", f"{CHECKOUT}/deploy/kubernetes/") for each in self._container["args"]]
        super().__init__(*arguments, env=self.environment)

    def passes(self, probe):
        request = self._container[f"{probe}Probe"]["httpGet"]
        with suppress(ConnectionError):
            return self._askers[request["port"]].send(request["path"])[0] == 200
        return False

    def started(self):
        self.wait_for(lambda: self.passes("startup"))
        return self

    def wait_until_ready(self):
        def is_ready():
            assert self.passes("liveness")
            return self.passes("readiness")

        self.wait_for(is_ready, pause=0.2)

    def query(self, headers):
        return self._askers["http"].send("/v1/recommend", {"user": "u1"}, headers)


def test_the_pods_commands_start_roll_out_and_outlast_redis(base, real_broker, topic):
    real_broker.create_topic(topic, 1)
    with ExitStack() as stack:
        redis = stack.enter_context(EmbeddedRedis())
        secret = {"BPR_REDIS__URL": redis.url, "BPR_SERVE__TOKEN": TOKEN, "BPR_CONSOLE__TOKEN": TOKEN}
        secret |= {"BPR_KAFKA__BROKERS": real_broker.brokers, "BPR_KAFKA__TOPIC": topic}

        def start(*roles):
            pods = [stack.enter_context(Pod(base, role, secret)) for role in roles]
            return [each.started() for each in pods]

        reader, server, console = start("reader", "server", "console")
        assert console.passes("readiness")
        for each in reader, server:  # there is no model yet
            assert (each.passes("liveness"), each.passes("readiness")) == (True, False)
        [trainer] = start("trainer")
        for each in trainer, reader, server:
            each.wait_until_ready()

        def send(user, item):  # as `kubectl exec` would
            done = run("send", "--click", user, item, env=trainer.environment)
            assert done.returncode == 0, done.stderr

        def answers(item):
            return item in server.query({"Authorization": f"Bearer {TOKEN}"})[1]["items"]

        send("u2", "before")
        server.wait_for(lambda: answers("before"))
        assert server.query({})[0] == 401

        doctor = run("doctor", env=trainer.environment)
        assert doctor.returncode == 0, doctor.stdout

        successors = start("trainer", "reader")
        for old, new in zip((trainer, reader), successors, strict=True):
            new.wait_until_ready()
            old.wait_for_log("has taken over")
            old.wait_until_ready()  # as a standby
            assert old.stop() == 0
        send("u3", "after")
        server.wait_for(lambda: answers("after"))
        assert all(json.loads(line) for line in trainer.stderr.splitlines())

        redis.stop()
        for each in successors:
            each.wait_for(lambda each=each: not each.passes("readiness"))
        server.wait_for_log("keeps trying")
        assert all(each.passes("liveness") for each in (*successors, server, console))
        assert server.passes("readiness")
        assert answers("after")
