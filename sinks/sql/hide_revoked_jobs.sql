INSERT INTO job_states (cluster, job_id, revision, revoked)
SELECT cluster, job_id, {revision:Int64}, 1
FROM job_events
WHERE cluster = {cluster:String}
    AND job_id IN (SELECT job_id FROM job_events WHERE cluster = {cluster:String} AND source = {source:String})
GROUP BY cluster, job_id
HAVING min(source IN (SELECT source FROM revocations WHERE cluster = {cluster:String}))
UNION ALL
-- Further jobs under the same number. Recomputing brings back those that remain.
SELECT DISTINCT cluster, job_id, {revision:Int64}, 1
FROM job_states
WHERE cluster = {cluster:String} AND match(job_id, '^[0-9_]+/[0-9]+$')
    AND splitByChar('/', job_id)[1] IN (
        SELECT job_id FROM job_events WHERE cluster = {cluster:String} AND source = {source:String}
    )
