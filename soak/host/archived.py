"""Run on the admin host: prints the rows that an archive has of the jobs named."""

import json
import sqlite3
import sys
import zlib

archive, *jobs = sys.argv[1:]
database = sqlite3.connect(archive)
database.row_factory = sqlite3.Row
query = """
    SELECT job, node, cause, exit_status, content FROM jobs LEFT JOIN stored_records USING (record)
"""
rows = [{**row, "job": row["job"].partition(".")[0]} for row in database.execute(query)]
rows = [row for row in rows if row["job"] in jobs]
for row in rows:
    content = row.pop("content")
    row["lines"] = zlib.decompress(content).decode().splitlines() if content else []
print(json.dumps(rows))
