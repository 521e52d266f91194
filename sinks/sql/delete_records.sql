-- `lines` are as placed_jobs numbers them.
DELETE FROM job_events
WHERE cluster = {cluster:String} AND source = {source:String} AND cityHash64(job_id, content) IN {lines:Array(UInt64)}
