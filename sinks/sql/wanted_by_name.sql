WITH wanted AS (SELECT arrayJoin({job_ids:Array(String)}))
