import java.io.*;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import org.apache.avro.Schema;
import org.apache.avro.generic.*;
import org.apache.avro.io.*;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.processor.api.*;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.*;

/** Window totals in the Kafka Streams DSL. Arguments: PROPERTIES NAME samples|jobs plain|combined SCHEMA. */
public class KafkaStreamsPeer {
    static final long MINUTE = 60_000, QUARTER = 900_000;
    static final Duration GRACE = Duration.ofHours(12);
    static final Serde<long[]> TOTALS = Serdes.serdeFrom(
        (topic, t) -> ByteBuffer.allocate(24).putLong(t[0]).putLong(t[1]).putLong(t[2]).array(),
        (topic, bytes) -> {
            var buffer = ByteBuffer.wrap(bytes);
            return new long[] {buffer.getLong(), buffer.getLong(), buffer.getLong()};
        });

    /** The owner is "VC|USER", or "VC|" for the whole VC. */
    record Part(String owner, long length, long start) {}

    static long[] add(long[] a, long[] b) {
        return new long[] {a[0] + b[0], a[1] + b[1], a[2] + b[2]};
    }

    /** What frames.py does for the other peers. */
    static class Split extends ContextualProcessor<String, byte[], String, long[]> {
        final GenericDatumReader<List<GenericRecord>> reader;
        final boolean jobs, combined;
        BinaryDecoder decoder;
        List<GenericRecord> frame;

        Split(Schema schema, boolean jobs, boolean combined) {
            this.reader = new GenericDatumReader<>(schema, schema, new GenericData().setFastReaderEnabled(true));
            this.jobs = jobs;
            this.combined = combined;
        }

        public void process(Record<String, byte[]> message) {
            try {
                decoder = DecoderFactory.get().binaryDecoder(message.value(), decoder);
                frame = reader.read(frame, decoder);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            KeyValueStore<String, Long> seen = context().getStateStore("seen");
            var sums = new HashMap<Part, long[]>();
            for (var record : frame) {
                long start = (long) record.get(3), end = (long) record.get(4);
                if (jobs) {
                    var allocation = record.get(0).toString();
                    start = Objects.requireNonNullElse(seen.get(allocation), start);
                    seen.put(allocation, end);
                }
                var owner = record.get(1) + "|" + record.get(2);
                for (long minute = start - start % MINUTE; start < end && minute < end; minute += MINUTE) {
                    long length = Math.min(end, minute + MINUTE) - Math.max(start, minute);
                    long[] totals = {(long) record.get(5) * length, (long) record.get(6) * length, (long) record.get(7) * length};
                    var part = new Part(owner, MINUTE, minute);
                    sums.merge(part, totals, KafkaStreamsPeer::add);
                    if (!combined) forward(part, totals);
                }
            }
            var wider = new HashMap<Part, long[]>();
            sums.forEach((part, totals) -> {
                if (combined) forward(part, totals);
                var vc = part.owner.substring(0, part.owner.indexOf('|') + 1);
                long quarter = part.start - part.start % QUARTER;
                for (var key : List.of(new Part(vc, MINUTE, part.start), new Part(vc, QUARTER, quarter), new Part(part.owner, QUARTER, quarter)))
                    wider.merge(key, totals, KafkaStreamsPeer::add);
            });
            wider.forEach(this::forward);
        }

        void forward(Part part, long[] totals) {
            context().forward(new Record<>(part.owner, new long[] {totals[0], totals[1], totals[2], part.length}, part.start));
        }
    }

    public static void main(String[] arguments) throws IOException {
        var name = arguments[1];
        var schema = new Schema.Parser().parse(new File(arguments[4]));
        var builder = new StreamsBuilder();
        builder.addStateStore(Stores.keyValueStoreBuilder(Stores.inMemoryKeyValueStore("seen"), Serdes.String(), Serdes.Long())
            .withCachingEnabled());
        var parts = builder.stream(name + ".in", Consumed.with(Serdes.String(), Serdes.ByteArray()))
            .process(() -> new Split(schema, arguments[2].equals("jobs"), arguments[3].equals("combined")), "seen");
        for (long length : new long[] {MINUTE, QUARTER}) {
            var window = Duration.ofMillis(length);
            parts.filter((owner, part) -> part[3] == length)
                .groupByKey(Grouped.with(Serdes.String(), TOTALS))
                .windowedBy(TimeWindows.ofSizeAndGrace(window, GRACE))
                .reduce(KafkaStreamsPeer::add, Materialized.as(Stores.inMemoryWindowStore("totals" + length, GRACE.plus(window), window, false)))
                .toStream()
                .map((key, t) -> KeyValue.pair(key.key() + "|" + length + "|" + key.window().start(), Arrays.toString(Arrays.copyOf(t, 3))))
                .to(name + ".out", Produced.with(Serdes.String(), Serdes.String()));
        }

        var settings = new Properties();
        try (var file = new FileReader(arguments[0])) {
            settings.load(file);
        }
        settings.put("sasl.jaas.config", "org.apache.kafka.common.security.plain.PlainLoginModule required username=\"jobmeter\" password=\""
            + settings.get("sasl.password") + "\";");
        settings.putAll(Map.of(
            "application.id", name,
            "state.dir", "state",
            "commit.interval.ms", 500,
            "statestore.cache.max.bytes", 256 << 20,
            "compression.type", "lz4",
            "batch.size", 256 << 10,
            "max.poll.records", 10_000,
            "buffered.records.per.partition", 20_000,
            "enable.metrics.push", false));
        new KafkaStreams(builder.build(), settings).start();
    }
}
