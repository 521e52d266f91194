-- An id that a scheduler reuses is qualified after a slash, as in 4711/2.
SELECT * FROM jobs
WHERE (job_id = {job_id:String} OR startsWith(job_id, concat({job_id:String}, '/'))) AND $chosen
ORDER BY job_id, cluster
