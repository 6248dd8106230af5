"""Prints each sample of an OpenMetrics page as JSON, by Prometheus's own strict parser."""

import json
import sys
import urllib.request

from prometheus_client.openmetrics.parser import text_string_to_metric_families

with urllib.request.urlopen(sys.argv[1], timeout=60) as reply:
    assert reply.headers["Content-Type"].startswith("application/openmetrics-text")
    families = text_string_to_metric_families(reply.read().decode())
for family in families:
    for sample in family.samples:
        print(json.dumps({"name": sample.name, "value": sample.value, **sample.labels}))
