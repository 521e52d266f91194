SELECT
    source AS "Source", topic AS "Topic", last_mark AS "Last poll",
    dateDiff('second', last_mark, now64()) AS "Silent for", poll_seconds AS "Polls every"
FROM collectors
WHERE {{ chosen(scope) }} AND replaced IS NULL
ORDER BY last_mark, source, topic
