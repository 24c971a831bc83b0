"""A histogram that is filled in bulk exports what prometheus_client's own does."""

import numpy as np
from prometheus_client import CollectorRegistry, Histogram

from bpr_stream.services.bulk_histogram import BulkHistogram

BUCKETS = (0.25, 1, 60)


def samples(registry):
    (family,) = registry.collect()
    return family.type, [sample for sample in family.samples if not sample.name.endswith("_created")]


def test_it_has_the_samples_of_one_value_at_a_time():
    ours = CollectorRegistry()
    theirs = CollectorRegistry()
    bulk = BulkHistogram("wait_seconds", "A wait", BUCKETS, ours)
    plain = Histogram("wait_seconds", "A wait", buckets=BUCKETS, registry=theirs)
    for values in [], [0, 0.25, 0.5, 1, 1], [60, 61, 10**6]:
        bulk.observe(np.array(values, float))
        for value in values:
            plain.observe(value)
        assert samples(ours) == samples(theirs)
