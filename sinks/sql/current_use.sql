-- Each VC's mean amounts in its cluster's latest closed minute, if that is recent.
SELECT
    cluster,
    records.vc AS vc,
    records.gpu_held_milli_ms / 6e7 AS gpus_held,
    if(records.gpu_covered_milli_ms > 0, records.gpu_used_milli_ms / 6e7, NULL) AS gpus_used,
    records.cpu_held_milli_ms / 6e7 AS cores_held,
    records.memory_held_mib_ms / 6e4 * 1048576 AS memory_held_bytes
FROM (
    SELECT * FROM vc_windows FINAL
    WHERE length_ms = 60000 AND time > now() - INTERVAL 8 MINUTE AND closed
    ORDER BY time DESC
    LIMIT 1 BY cluster
)
ARRAY JOIN records
