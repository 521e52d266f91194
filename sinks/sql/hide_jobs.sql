-- With 4711 goes 4711/2, a further job under the same number. Recomputing brings back those that remain.
INSERT INTO job_states (cluster, job_id, revision, revoked)
SELECT DISTINCT cluster, job_id, {revision:Int64}, 1
FROM job_states
WHERE cluster = {cluster:String} AND replaceRegexpOne(job_id, '^([0-9_]+)/[0-9]+$', '\\1') IN {job_ids:Array(String)}
