{# Grafana shows an annotation's text as HTML. A job that is still being placed has no end yet. #}
SELECT
    scheduling_began AS time,
    greatest(scheduling_began, coalesce(scheduled, started, last_seen)) AS timeEnd,
    encodeXMLComponent(concat('Scheduling of ', job_id, if(name = '', '', concat(' (', name, ')')))) AS text
FROM jobs
WHERE {{ chosen(scope) }} AND scheduling_began IS NOT NULL AND {{ touching("time", "timeEnd") }}
ORDER BY time DESC
LIMIT 1000
