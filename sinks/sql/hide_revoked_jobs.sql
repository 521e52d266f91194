INSERT INTO job_states (cluster, job_id, revision, revoked)
SELECT cluster, job_id, {revision:Int64}, 1
FROM job_events
WHERE cluster = {cluster:String}
    AND job_id IN (SELECT job_id FROM job_events WHERE cluster = {cluster:String} AND source = {source:String})
GROUP BY cluster, job_id
HAVING min(source IN (SELECT source FROM revocations WHERE cluster = {cluster:String}))
