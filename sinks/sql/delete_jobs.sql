-- 4711/2, a further job under the same number, goes with 4711.
DELETE FROM {table:Identifier}
WHERE cluster = {cluster:String} AND replaceRegexpOne(job_id, '^([0-9_]+)/[0-9]+$', '\\1') IN {job_ids:Array(String)}
