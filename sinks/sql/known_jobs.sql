WITH candidates AS (
    SELECT *, intDiv(ifNull(submitted_at, first_at), {bucket_ms:Int64}) AS bucket FROM job_events
    WHERE cluster = {cluster:String} AND first_at < {end_at:Int64} AND last_at >= {start_at:Int64}
)
