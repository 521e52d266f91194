"""Report a job that held 4 GPUs for half an hour: producer.py CLIENT_PROPERTIES SCHEMAS [PREFIX]"""

import io
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import fastavro
from confluent_kafka import Producer
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

client_file, schemas, prefix = [*sys.argv[1:], "jobmeter"][:3]
connection = dict(line.split("=", 1) for line in Path(client_file).read_text().splitlines())
schema = load_schema(f"{schemas}/jobs.avsc")
header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))

end = datetime.now(UTC)
start = end - timedelta(minutes=30)
job = {"job_id": "train-1", "allocation_id": "train-1.1", "vc": "vision", "user": "ada", "gpu_milli": 4000}
job |= {"event": "finished", "outcome": "succeeded", "observed_at": end}
job |= {"submitted_at": start, "started_at": start, "ended_at": end, "finished_at": end}
body = io.BytesIO()
fastavro.schemaless_writer(body, schema, {"cluster": "example", "source": "producer.py", "records": [job]})

errors = []
producer = Producer(connection | {"enable.idempotence": True, "partitioner": "murmur2_random"})
producer.produce(
    f"{prefix}.jobs", header + body.getvalue(), "example", on_delivery=lambda error, _: errors.append(error)
)
if producer.flush(30) or errors != [None]:
    sys.exit(f"Kafka did not take the message: {errors or 'timed out'}")
