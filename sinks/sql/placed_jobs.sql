-- A job lies in the bucket of its submission. A table may give a pod's start for that, and by another clock.
WITH placed AS (
    SELECT
        *,
        match(source, '^[a-z]+-[0-9a-f]{12}(-[0-9]+)?$') AS imported,
        cityHash64(job_id, content) AS line,
        ifNull(submitted_at, first_at) AS placed_at,
        ifNull(started_at, placed_at) AS began_at,
        arrayDistinct(arrayMap(
            at -> intDiv(at, {bucket_ms:Int64}),
            if(
                NOT imported AND position(job_id, '/') > 0,
                [placed_at - 60000, placed_at + 60000, began_at - 60000, began_at + 60000],
                [placed_at]
            )
        )) AS buckets
    FROM job_events
)
