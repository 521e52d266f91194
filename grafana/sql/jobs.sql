SELECT
    job_id AS "Job", name AS "Name", vc AS "VC", user AS "User", state AS "State",
    submitted AS "Submitted at", wait_seconds AS "Wait", scheduling_seconds AS "Scheduling",
    {{ hours() }} AS "Hours held",
    {{ job_range() }}
FROM jobs
WHERE {{ chosen(scope) }}{% if "job_id" not in scope %} AND {{ touching("first_seen", "last_seen") }}{% endif %}
ORDER BY last_seen DESC, job_id
LIMIT 500
