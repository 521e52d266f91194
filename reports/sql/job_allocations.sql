SELECT * EXCEPT (cluster, job_id, name)
FROM allocations
WHERE cluster = {cluster:String} AND job_id = {job_id:String}
ORDER BY started, allocation_id
