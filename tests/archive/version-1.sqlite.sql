-- The schema of version 1. Never change this file.
CREATE TABLE jobreaper_schema (version INTEGER NOT NULL);
CREATE TABLE stored_jobs (record INTEGER NOT NULL, "key" TEXT NOT NULL, time FLOAT NOT NULL,
    last_event FLOAT NOT NULL, host TEXT NOT NULL, has_processes BOOLEAN NOT NULL, node TEXT,
    scheduler TEXT, id TEXT, task TEXT, attempt TEXT, label TEXT, name TEXT, user TEXT, uid BIGINT,
    "group" TEXT, account TEXT, queue TEXT, mode TEXT, state TEXT, counts_as_job BOOLEAN, started
    FLOAT, ended FLOAT, exit_status BIGINT, cause TEXT, sender TEXT, sender_uid BIGINT,
    cancelled_by TEXT, all_seen BOOLEAN, PRIMARY KEY (record));
CREATE INDEX stored_jobs_id ON stored_jobs (id);
CREATE INDEX stored_jobs_key ON stored_jobs ("key");
CREATE INDEX stored_jobs_label ON stored_jobs (label);
CREATE INDEX stored_jobs_last_event ON stored_jobs (last_event);
CREATE INDEX stored_jobs_started ON stored_jobs (started, record);
CREATE INDEX stored_jobs_time ON stored_jobs (time);
CREATE INDEX stored_jobs_uid ON stored_jobs (uid, started, record);
CREATE INDEX stored_jobs_user ON stored_jobs (user, started, record);
CREATE TABLE stored_leftovers (record INTEGER NOT NULL, time FLOAT NOT NULL, kind TEXT, program
    TEXT, fate TEXT, owners_word BOOLEAN, number BIGINT, size_bytes FLOAT, cpu_rate FLOAT,
    cpu_seconds FLOAT, byte_seconds FLOAT, devices TEXT);
CREATE INDEX stored_leftovers_record ON stored_leftovers (record);
CREATE INDEX stored_leftovers_time ON stored_leftovers (time);
CREATE TABLE stored_records (record INTEGER NOT NULL, path TEXT NOT NULL, content BLOB NOT NULL,
    PRIMARY KEY (record));
CREATE TABLE stored_nodes (node TEXT NOT NULL, cursor TEXT NOT NULL, heard FLOAT, tried FLOAT NOT
    NULL, problem TEXT NOT NULL, PRIMARY KEY (node));
CREATE TABLE stored_wipes (node TEXT NOT NULL, since FLOAT NOT NULL, until FLOAT NOT NULL);
CREATE VIEW jobs AS SELECT j.record, j.label AS job, j.scheduler, j.attempt, j.node, j.name,
    j."user" AS user_name, j.uid, j."group" AS group_name, j.account, j.queue, j.mode, j.cause,
    j.time, datetime(j.started, 'unixepoch') AS started, datetime(j.ended, 'unixepoch') AS ended,
    j.state, j.counts_as_job, j.exit_status, j.sender, j.sender_uid, j.cancelled_by, j.all_seen
    FROM stored_jobs j;
CREATE VIEW leftovers AS SELECT j.record, j.label AS job, j.scheduler, j.attempt, j.node, j.name,
    j."user" AS user_name, j.uid, j."group" AS group_name, j.account, j.queue, j.mode, j.cause,
    l.time, datetime(j.ended, 'unixepoch') AS ended, l.kind, l.program, l.fate, l.owners_word,
    l.number, l.size_bytes, l.cpu_rate, l.cpu_seconds, l.byte_seconds, l.devices FROM
    stored_leftovers l JOIN stored_jobs j ON j.record = l.record;
CREATE VIEW nodes AS SELECT node, datetime(heard, 'unixepoch') AS heard, datetime(tried,
    'unixepoch') AS tried, NULLIF(problem, '') AS problem FROM stored_nodes;
INSERT INTO jobreaper_schema VALUES (1);
