WITH candidates AS (
    SELECT *, intDiv(since, {bucket_ms:Int64}) AS bucket FROM capacity_events
    WHERE cluster = {cluster:String} AND since >= {start_at:Int64} AND since < {end_at:Int64}
)
