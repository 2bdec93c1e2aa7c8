-- A ledger of version 1. It must never change.
PRAGMA application_id = 1751544692;
PRAGMA user_version = 1;
CREATE TABLE facts (id INTEGER PRIMARY KEY CHECK (id = 1), is_simulated INTEGER NOT NULL, cluster TEXT, since INTEGER, seen_until INTEGER, grace INTEGER, is_paused INTEGER NOT NULL DEFAULT 0, malformed_audit_lines INTEGER NOT NULL DEFAULT 0, forgotten_until INTEGER) STRICT;
CREATE TABLE disruptions (uid TEXT NOT NULL, kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, owners TEXT NOT NULL, node TEXT, zone TEXT, occurrence TEXT NOT NULL, at INTEGER NOT NULL, not_before INTEGER, cause TEXT NOT NULL, certainty TEXT NOT NULL, actor TEXT NOT NULL, why TEXT NOT NULL, chain TEXT NOT NULL, PRIMARY KEY (uid, occurrence)) STRICT;
CREATE INDEX disruptions_by_time ON disruptions (at);
CREATE TABLE calls (kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, received INTEGER NOT NULL, answered INTEGER NOT NULL, verb TEXT NOT NULL, user TEXT NOT NULL, acting_as TEXT, agent TEXT, address TEXT, PRIMARY KEY (kind, namespace, name, received, verb, user)) STRICT, WITHOUT ROWID;
CREATE INDEX calls_by_time ON calls (received);
CREATE TABLE blind_spots (began INTEGER NOT NULL, ended INTEGER NOT NULL, why TEXT NOT NULL) STRICT;
CREATE TABLE living (uid TEXT PRIMARY KEY, kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, owners TEXT NOT NULL, node TEXT, zone TEXT, outline TEXT NOT NULL) STRICT;
INSERT INTO facts VALUES (1, 0, 'c1', 1767312000000, 1767312090000, 50000, 0, 0, NULL);
INSERT INTO disruptions VALUES ('u1', 'Pod', 'default', 'web-1-a', '["ReplicaSet/web-1","Deployment/web"]', 'n1', 'a', '', 1767312000000, NULL, 'eviction', 'observed', 'unknown', 'evicted', '[[null,"n1 is cordoned"]]');
INSERT INTO calls VALUES ('Pod', 'default', 'web-1-a', 1767312000400, 1767312000420, 'evict', 'ann', NULL, 'kubectl/v1.34.3', '10.0.0.1');
INSERT INTO blind_spots VALUES (1767312010000, 1767312070000, 'holdfast was not watching');
INSERT INTO living VALUES ('u2', 'Pod', 'default', 'db', '[]', 'n1', 'a', '{"metadata":{"name":"db","namespace":"default","uid":"u2"},"spec":{"containers":[],"nodeName":"n1","tolerations":[{"effect":"NoExecute","key":"node.kubernetes.io/unreachable","operator":"Exists","tolerationSeconds":300}]},"status":{"phase":"Running"}}');
