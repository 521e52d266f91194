SELECT topic AS "Topic", reason AS "Reason", toInt64(count()) AS "Rejected", fromUnixTimestamp64Milli(max(received_at)) AS "Latest"
FROM rejections FINAL
WHERE {{ in_range("fromUnixTimestamp64Milli(received_at)") }}
GROUP BY topic, reason
ORDER BY "Rejected" DESC, topic, reason
LIMIT 500
