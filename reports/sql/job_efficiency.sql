SELECT
    sum(gpu_hours_used) / nullIf(sum(gpu_hours_covered), 0) AS gpu_efficiency,
    sum(cpu_hours_used) / nullIf(sum(cpu_hours_covered), 0) AS cpu_efficiency,
    sum(memory_gib_hours_used) / nullIf(sum(memory_gib_hours_covered), 0) AS memory_efficiency
FROM allocation_measures
WHERE cluster = {cluster:String} AND job_id = {job_id:String} AND $in_span AND $fewest_windows
