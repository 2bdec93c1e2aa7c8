-- Version 1. Times are milliseconds since the Unix epoch.

-- One row.
CREATE TABLE facts (
    id                    INTEGER PRIMARY KEY CHECK (id = 1),
    is_simulated          INTEGER NOT NULL,
    cluster               TEXT,
    since                 INTEGER,
    seen_until            INTEGER,
    grace                 INTEGER,
    is_paused             INTEGER NOT NULL DEFAULT 0,
    malformed_audit_lines INTEGER NOT NULL DEFAULT 0,
    -- The caps have removed deaths up to this time.
    forgotten_until       INTEGER
) STRICT;

CREATE TABLE disruptions (
    uid        TEXT NOT NULL,
    kind       TEXT NOT NULL,
    namespace  TEXT NOT NULL,
    name       TEXT NOT NULL,
    owners     TEXT NOT NULL, -- JSON: ["ReplicaSet/web-5d9", "Deployment/web"]
    node       TEXT,
    zone       TEXT,
    occurrence TEXT NOT NULL, -- Empty, but for an OOM kill.
    at         INTEGER NOT NULL,
    not_before INTEGER,       -- Set if the moment was not seen.
    cause      TEXT NOT NULL,
    certainty  TEXT NOT NULL,
    actor      TEXT NOT NULL,
    why        TEXT NOT NULL,
    chain      TEXT NOT NULL, -- JSON: [[time or null, text], ...]
    PRIMARY KEY (uid, occurrence)
) STRICT;
CREATE INDEX disruptions_by_time ON disruptions (at);

-- Deletes and evictions, from the audit log and the webhook.
CREATE TABLE calls (
    kind      TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    received  INTEGER NOT NULL,
    answered  INTEGER NOT NULL,
    verb      TEXT NOT NULL,
    user      TEXT NOT NULL,
    acting_as TEXT,
    agent     TEXT,
    address   TEXT,
    PRIMARY KEY (kind, namespace, name, received, verb, user)
) STRICT, WITHOUT ROWID;
CREATE INDEX calls_by_time ON calls (received);

CREATE TABLE blind_spots (
    began INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    why   TEXT NOT NULL
) STRICT;

-- The pods and nodes that were last seen alive, and the nodes whose outline has a "fate" that says otherwise.
CREATE TABLE living (
    uid       TEXT PRIMARY KEY,
    kind      TEXT NOT NULL,
    namespace TEXT NOT NULL,
    name      TEXT NOT NULL,
    owners    TEXT NOT NULL,
    node      TEXT,
    zone      TEXT,
    outline   TEXT NOT NULL -- JSON: the object, cut down to its state and its tolerations or taints.
) STRICT;
