SELECT DISTINCT job_id, allocation_id, submitted_at, ended_at, finished_at FROM job_events
WHERE cluster = {cluster:String} AND job_id IN {job_ids:Array(String)}
    AND source NOT IN (SELECT source FROM revocations WHERE cluster = {cluster:String})
