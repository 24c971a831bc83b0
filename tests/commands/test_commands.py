"""Where settings come from, what a mistake looks like, and what the light commands load."""

import re
from contextlib import ExitStack

import pytest
import redis

from bpr_stream.commands.main import COMMANDS, cli
from bpr_stream.demo.embedded.process import find_free_port
from bpr_stream.settings import Settings
from bpr_stream.store.keys import Keys
from tests.support.processes import Process, run

SECRET = "hunter2"


def check_refusal(status, stdout, stderr, words):
    assert status > 0
    assert stdout == ""
    [line] = stderr.splitlines()
    assert line.startswith("Error: ")
    assert words in line
    assert SECRET not in line


def refused(words, *arguments, env=None):
    done = run(*arguments, env=env)
    check_refusal(done.returncode, done.stdout, done.stderr, words)


@pytest.fixture
def closed():
    return f"127.0.0.1:{find_free_port()}"


def test_a_flag_beats_the_environment_which_beats_the_file(redis_url, tmp_path):
    with redis.Redis.from_url(redis_url) as client:
        for prefix in "file", "environment", "set", "flag":
            client.set(Keys(Settings.parse({"redis": {"prefix": prefix}})).trending, prefix)
    config = tmp_path / "settings.toml"
    config.write_text(f'[redis]\nurl = "{redis_url}"\nprefix = "file"\n')
    command, env = ["recommend", "u1", "--config", config], {"BPR_REDIS__PREFIX": "environment"}
    assert run(*command, env={"BPR_UNRELATED": 1}).stdout == "file\n"
    assert run(*command, env=env).stdout == "environment\n"
    assert run(*command, "--set", "redis.prefix=set", env=env).stdout == "set\n"
    assert run(*command, "--prefix", "flag", env=env).stdout == "flag\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["trian"], "trian"),
        (["train", "--kafak", "x"], "--kafak"),
        (["recommend"], "USER"),
        (["send", "absent.csv"], "absent.csv"),
        (["send"], "one of FILE"),
        (["train", "--set", "model.facters=8"], "model.facters"),
        (["train", "--set", "model.factors=many"], "model.factors"),
        (["train", "--set", f"kafka.options.sasl.password:{SECRET}"], "SECTION.KEY=VALUE"),
        (["train", "--set", f"kafka.options.sasl.password=['{SECRET}']", "--metrics-port", "x"], "metrics.port"),
        (["train", "--set", f"redis.password={SECRET}"], "redis.password"),
        (["train", "--set", f"kafka.options.sasl.passwd={SECRET}"], "sasl.passwd"),
        (["status"], "model"),
        (["recommend", "u1"], "no lists"),
    ],
)
def test_a_mistake_gets_one_line(arguments, words, redis_url, closed):
    refused(words, *arguments, env={"BPR_REDIS__URL": redis_url, "BPR_KAFKA__BROKERS": closed})


def test_unknown_keys_are_named_wherever_they_come_from(tmp_path, closed):
    status, config = ["status", "--redis", f"redis://{closed}"], tmp_path / "settings.toml"
    refused("lists.sise", *status, env={"BPR_LISTS__SISE": 5})
    config.write_text("[modle]\nfactors = 8\n")
    refused("modle.factors", *status, "--config", config)
    config.write_text(f"[redis]\nurl = {SECRET}\n")
    refused("settings.toml", *status, "--config", config)


@pytest.mark.parametrize("command", ["status", "run"])
def test_an_unreachable_redis(command, closed):
    refused(f"Cannot reach Redis at {closed}", command, "--kafka", closed, "--redis", f"redis://:{SECRET}@{closed}")


def test_a_wrong_redis_url_or_login(redis_url, closed):
    refused("not a Redis URL", "status", "--redis", f"{SECRET}@{closed}")
    refused("refused the login", "status", "--redis", redis_url.replace("//", f"//nobody:{SECRET}@"))


@pytest.mark.long
def test_an_unreachable_kafka(redis_url, closed, tmp_path):
    log = tmp_path / "clicks.csv"
    log.write_text("user,item\nu,i\n")
    flags = ["--kafka", closed, "--redis", redis_url, "--set", f"kafka.options.sasl.password={SECRET}"]
    with ExitStack() as stack:  # side by side, as each gives the broker some seconds
        for process in [stack.enter_context(Process(*command, *flags)) for command in (["train"], ["send", log])]:
            check_refusal(process.wait(), process.stdout, process.stderr, f"Cannot reach Kafka at {closed}")


def test_a_metrics_port_that_is_taken(redis_url, redis_server):
    refused("Cannot serve metrics", "publish", "--redis", redis_url, "--metrics-port", redis_server.port)


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [(["--help"], "click"), (["train", "--help"], "click"), (["status"], "redis"), (["recommend", "u1"], "redis")],
)
def test_light_commands_load_no_heavy_modules(arguments, needed, redis_url):
    done = run(*arguments, env={"PYTHONPROFILEIMPORTTIME": 1, "BPR_REDIS__URL": redis_url})
    imported = set(re.findall(r"^import time:.*\| +(\w+)", done.stderr, re.MULTILINE))
    assert needed in imported
    assert not imported & {"numba", "llvmlite", "confluent_kafka", "duckdb"}


@pytest.mark.parametrize("name", COMMANDS)
def test_the_main_help_gives_each_command_the_start_of_its_own(name):
    assert " ".join(cli.get_command(None, name).help.split()).startswith(COMMANDS[name][1])
