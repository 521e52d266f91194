, candidates AS (
    SELECT * EXCEPT buckets, arrayJoin(buckets) AS bucket FROM placed
    WHERE cluster = {cluster:String} AND first_at < {end_at:Int64} + 60000 AND last_at >= {start_at:Int64} - 60000
)
