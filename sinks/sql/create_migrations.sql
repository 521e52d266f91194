CREATE TABLE IF NOT EXISTS migrations (number Int64, applied DateTime('UTC') DEFAULT now())
ENGINE = ReplacingMergeTree
ORDER BY number
SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1, old_parts_lifetime = 60
