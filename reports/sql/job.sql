SELECT * FROM jobs WHERE job_id = {job_id:String} AND $chosen ORDER BY cluster
