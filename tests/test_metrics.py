import re
import socket
import struct
import threading
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest

import bpr_stream
from bpr_stream.services.metrics import ReaderMetrics, TrainerMetrics
from bpr_stream.services.monitoring import monitor
from bpr_stream.settings import Settings
from tests.support.processes import wait_for


def test_shards_share_a_page_and_leave_it_one_by_one():
    registry = CollectorRegistry()
    first, second, reader = TrainerMetrics(registry, 0), TrainerMetrics(registry, 1), ReaderMetrics(registry, 1)
    first.learned.inc(3), second.learned.inc(4)
    second.name_model(Settings()), reader.name_model(Settings())
    page = generate_latest(registry).decode()
    assert page.count("# TYPE bpr_events_total ") == page.count("# TYPE bpr_model_info ") == 1
    assert 'bpr_events_total{outcome="learned",shard="1"} 4.0' in page
    assert 'bpr_model_info{kind="context",model="default",role="reader",shard="1"} 1.0' in page

    second.remove(), reader.remove()
    page = generate_latest(registry).decode()
    assert 'shard="1"' not in page
    assert 'bpr_events_total{outcome="learned",shard="0"} 3.0' in page


def test_every_reason_to_reject_has_a_series_from_the_start():
    source = "".join(path.read_text() for path in Path(bpr_stream.__file__).parent.rglob("*.py"))
    found = re.findall(r'RejectedError\(\s*f?"([\w{}]+)"', source)
    registry = CollectorRegistry()
    TrainerMetrics(registry)
    reasons = {reason.format(role=role) for reason in found for role in ("user", "item")}
    counts = {reason: registry.get_sample_value("bpr_rejected_total", {"reason": reason}) for reason in reasons}
    assert counts == dict.fromkeys(reasons | {"not_json"}, 0)


def test_a_scraper_that_hangs_up_leaves_no_traceback(capsys):
    with monitor("127.0.0.1", 0, CollectorRegistry(), []) as url:
        before = set(threading.enumerate())
        address = "127.0.0.1", int(url.rpartition(":")[2])
        with socket.create_connection(address) as scraper:
            scraper.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close with a reset
            [handler] = wait_for(lambda: {each for each in threading.enumerate() if each.is_alive()} - before)
        handler.join()
    assert capsys.readouterr().err == ""
