-- After a rebuild, no event explains a job that still has an earlier revision. Any later write brings it back.
INSERT INTO job_states (cluster, job_id, revision, revoked)
SELECT cluster, job_id, {revision:Int64}, 1
FROM job_states FINAL
WHERE cluster = {cluster:String} AND revision < {revision:Int64}
    AND first_at >= {start_at:Int64} AND first_at < {end_at:Int64} AND observed_at < {settled_at:Int64}
