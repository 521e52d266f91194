-- A share for one pass of upkeep. The next pass takes more.
SELECT cluster, job_id FROM job_events
GROUP BY cluster, job_id
HAVING max(last_at) < {before_at:Int64}
LIMIT 100000
