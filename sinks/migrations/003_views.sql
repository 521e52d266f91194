-- The query interface. Totals are widened, because sum() over 64 bits wraps without a word.

CREATE OR REPLACE VIEW usage AS
SELECT
    cluster,
    time,
    closed,
    records.vc AS vc,
    records.user AS user,
    records.gpu_model AS gpu_model,
    toInt128(records.gpu_held_milli_ms) AS gpu_held_milli_ms,
    toInt128(records.gpu_used_milli_ms) AS gpu_used_milli_ms,
    toInt128(records.gpu_covered_milli_ms) AS gpu_covered_milli_ms,
    toInt128(records.gpu_idle_milli_ms) AS gpu_idle_milli_ms,
    toInt128(records.cpu_held_milli_ms) AS cpu_held_milli_ms,
    toInt128(records.cpu_used_milli_ms) AS cpu_used_milli_ms,
    toInt128(records.cpu_covered_milli_ms) AS cpu_covered_milli_ms,
    toInt128(records.cpu_idle_milli_ms) AS cpu_idle_milli_ms,
    toInt128(records.memory_held_mib_ms) AS memory_held_mib_ms,
    toInt128(records.memory_used_mib_ms) AS memory_used_mib_ms,
    toInt128(records.memory_covered_mib_ms) AS memory_covered_mib_ms,
    toInt128(records.memory_idle_mib_ms) AS memory_idle_mib_ms,
    toInt128(records.gpu_memory_used_mib_ms) AS gpu_memory_used_mib_ms,
    records.jobs_submitted AS jobs_submitted,
    records.jobs_succeeded AS jobs_succeeded,
    records.jobs_failed AS jobs_failed,
    records.jobs_cancelled AS jobs_cancelled
FROM user_windows FINAL
ARRAY JOIN records
WHERE length_ms = 900000;
