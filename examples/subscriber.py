"""Print the GPUs that each VC holds, minute by minute: subscriber.py CLIENT_PROPERTIES SCHEMAS [PREFIX]"""

import io
import sys
from pathlib import Path

import fastavro
from confluent_kafka import Consumer
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

client_file, schemas, prefix = [*sys.argv[1:], "jobmeter"][:3]
connection = dict(line.split("=", 1) for line in Path(client_file).read_text().splitlines())
schema = load_schema(f"{schemas}/usage_vc.avsc")
header = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))

# Nothing is committed, so every run rebuilds `revisions` from the start of the topic.
options = {"group.id": f"{prefix}.example", "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer(connection | options)
consumer.subscribe([f"{prefix}.usage.vc"])
revisions = {}
while True:
    if (message := consumer.poll(1)) is None:
        continue
    if message.error() or not message.value().startswith(header):
        sys.exit(f"Cannot read this message: {message.error() or 'it has another schema or encoding'}")
    window = fastavro.schemaless_reader(io.BytesIO(message.value()[len(header) :]), schema)
    if window["length_ms"] == 60_000 and window["revision"] > revisions.get(message.key(), -1):
        revisions[message.key()] = window["revision"]
        # This replaces the whole window: a VC that is missing now held nothing in it.
        gpus = {row["vc"]: row["gpu_held_milli_ms"] / 60_000 / 1000 for row in window["records"]}
        print(window["cluster"], window["start_at"].isoformat(), gpus, flush=True)
