package bench;

import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent's Parallel Consumer in key order, with an empty handler or one that sleeps. */
final class Parallel {
    private Parallel() {}

    static void consume(Arguments arguments) throws InterruptedException {
        var settings = arguments.makeConsumerSettings();
        settings.put("enable.auto.commit", false);
        boolean isSleepHandler = arguments.isHandler("wait");
        long sleepNanos = isSleepHandler ? arguments.getNumber("wait_ms") * 1_000_000L : 0;
        // Keys are strings because it orders by equals(), which arrays lack.
        var options = ParallelConsumerOptions.<String, byte[]>builder()
                .consumer(new KafkaConsumer<>(settings, new StringDeserializer(), new ByteArrayDeserializer()))
                .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
                .maxConcurrency(isSleepHandler ? arguments.getNumber("concurrency") : 16)
                .messageBufferSize(10_000)
                .commitInterval(Duration.ofMillis(250))
                .build();
        var meter = new Meter(arguments.getNumber("records"));
        try (var processor = ParallelStreamProcessor.createEosStreamProcessor(options)) {
            processor.subscribe(List.of(arguments.getRequired("topic")));
            processor.poll(context -> {
                var record = context.getSingleConsumerRecord();
                LockSupport.parkNanos(sleepNanos);
                meter.add(1, Meter.computeFingerprint(record.partition(), record.offset(), record.value().length));
            });
            meter.awaitAndPrintResults();
        }
    }
}
