package bench;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;

/** Counts recordCount from any thread, and times them currentCount a start-up of the first fifth. */
final class Meter {
    private record Sample(long recordCount, long wallNanos, long cpuNanos) {}

    private final OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    private final AtomicLong recordCount = new AtomicLong();
    private final AtomicLong digest = new AtomicLong();
    private final CountDownLatch finished = new CountDownLatch(1);
    private final long expectedCount;
    private volatile Sample start;
    private volatile Sample end;

    Meter(long expectedCount) {
        this.expectedCount = expectedCount;
    }

    static long computeFingerprint(int partition, long offset, int size) {
        long position = partition * 1_000_000_007L + offset + 1;
        return position * position + size;
    }

    static long getTimeMicros() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }

    void add(int count, long fingerprints) {
        digest.addAndGet(fingerprints);
        long previousCount = recordCount.getAndAdd(count);
        long currentCount = previousCount + count;
        if (previousCount == 0 && count > 0) {
            start = takeSample(0);
            System.out.println("started=1");
        }
        if (currentCount >= expectedCount) {
            end = takeSample(currentCount);
            finished.countDown();
        } else if (previousCount < expectedCount / 5 && currentCount >= expectedCount / 5) {
            start = takeSample(currentCount);
        }
    }

    boolean isDone() {
        return end != null;
    }

    /** Waits for the last record, then prints the results. */
    void awaitAndPrintResults() throws InterruptedException {
        finished.await();
        System.out.printf(
                "records=%d%ndigest=%s%ntimed_records=%d%ncpu_ns=%d%nwall_ns=%d%n",
                recordCount.get(),
                Long.toUnsignedString(digest.get()),
                end.recordCount - start.recordCount,
                end.cpuNanos - start.cpuNanos,
                end.wallNanos - start.wallNanos);
    }

    private Sample takeSample(long count) {
        return new Sample(count, System.nanoTime(), system.getProcessCpuTime());
    }
}
