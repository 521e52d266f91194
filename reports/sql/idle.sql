SELECT
    cluster, vc, user, job_id, name, gpu_hours_idle, gpu_efficiency, cpu_hours_idle, cpu_efficiency
FROM (
    SELECT
        cluster, vc, user, job_id,
        sum(gpu_hours_idle) AS gpu_hours_idle, sum(gpu_hours_used) / nullIf(sum(gpu_hours_covered), 0) AS gpu_efficiency,
        sum(cpu_hours_idle) AS cpu_hours_idle, sum(cpu_hours_used) / nullIf(sum(cpu_hours_covered), 0) AS cpu_efficiency
    FROM allocation_usage
    WHERE job_id != '' AND $in_span AND $chosen
    GROUP BY cluster, vc, user, job_id
    HAVING gpu_hours_idle + cpu_hours_idle > 0
) AS idle
LEFT JOIN (SELECT cluster, job_id, name FROM jobs) AS named USING (cluster, job_id)
