SELECT source AS "Source", topic AS "Topic", started AS "From", ended AS "To", seconds AS "Silent for", ongoing AS "Ongoing"
FROM gaps
WHERE {{ chosen(scope) }} AND {{ touching("started", "ended") }}
ORDER BY started DESC, source, topic
LIMIT 500
