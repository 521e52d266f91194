SELECT cluster, job_id, name FROM jobs WHERE cluster = {cluster:String} AND job_id IN {job_ids:Array(String)}
