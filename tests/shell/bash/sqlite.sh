#!/bin/bash
# sqlite3 builds a table of 100,000 rows, and other processes query and change it.
sqlite3 -bail table.db <<'END'
CREATE TABLE item(id INTEGER PRIMARY KEY, bucket INTEGER, label TEXT);
INSERT INTO item SELECT value, value * 7919 % 1009, 'item ' || value FROM generate_series(1, 100000);
CREATE INDEX by_bucket ON item(bucket);
END
sqlite3 -bail table.db <<'END'
SELECT count(*), sum(bucket), max(label) FROM item;
SELECT bucket, count(*) FROM item GROUP BY bucket ORDER BY 2 DESC, 1 LIMIT 3;
BEGIN; DELETE FROM item WHERE id > 99000; ROLLBACK;
PRAGMA journal_mode = WAL;
UPDATE item SET label = 'changed' WHERE bucket = 7;
END
sqlite3 -bail table.db <<'END'
PRAGMA mmap_size = 50000000;
SELECT count(*), sum(label = 'changed') FROM item;
PRAGMA quick_check;
END
