-- A day whose sum could pass 64 bits does not fit, and is always read from its quarter hours.
SELECT
    toInt64(toStartOfDay(time)) * 1000 AS day_at,
    COLUMNS('^records\\.(sample_key|job_id|vc|user|gpu_model)$'),
    COLUMNS('^records\\.(jobs_.*|.*_ms)$') APPLY sum,
    COLUMNS('^records\\..*_peak_') APPLY max,
    toBool(max(greatest(COLUMNS('^records\\..*_ms$'))) <= intDiv(9223372036854775807, 96)) AS fits
FROM {table:Identifier} FINAL
ARRAY JOIN records
WHERE length_ms = 900000 AND cluster = {cluster:String}
    AND toStartOfDay(time) IN (SELECT toDateTime(intDiv(arrayJoin({days:Array(Int64)}), 1000), 'UTC'))
GROUP BY ALL
