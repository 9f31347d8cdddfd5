-- A database as the first schema left it. Never edit this file: later releases must open it whole.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sha256 TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "api_keys" VALUES('k6b7bab551f8db42b8f2ae623','t3d0440ba06af7bea42565787','496e89e2a36992d84ae0b664d96936428bdeba15fcadf02a1533476b10aa6440',1798219659433);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sandbox_id TEXT,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash TEXT
  ) STRICT;
INSERT INTO "events" VALUES(1,'t3d0440ba06af7bea42565787',NULL,'team.created',1798219659425,'{"name":"default"}','2e77fdc1addd8c69a7990fa4b41d5c682c3cb4990a3e89800aaa78c083966cb6');
INSERT INTO "events" VALUES(2,'t3d0440ba06af7bea42565787',NULL,'key.created',1798219659433,'{"keyId":"k6b7bab551f8db42b8f2ae623"}','9410d749f25d80fbb7beed2a1f9954d725c0072b1ca0b03115e02c974950310b');
INSERT INTO "events" VALUES(3,'t3d0440ba06af7bea42565787','s3a3b8846b14fb211d9a64de1','sandbox.created',1798219660661,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798220560661}','b99cb1f84627c8153be77391614c73b2c790d879322467edade4608ef407da69');
INSERT INTO "events" VALUES(4,'t3d0440ba06af7bea42565787','s3a3b8846b14fb211d9a64de1','command.started',1798219660738,'{"pid":2,"user":"user","argv":["/bin/bash","-l","-c","python3 -m http.server 3000"]}','a481dd751fcfb1be2303fd21fb8a6fa9a4d0bd2522884fcb9b1a2c2a1486c09b');
INSERT INTO "events" VALUES(5,'t3d0440ba06af7bea42565787','s0ac500fceccce47c4a6c2bbe','sandbox.created',1798219660963,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798219960962}','d6359a8c2dbd6244610ff4a3555e73a1e8eb2aaeb93e85677283de3f24829dcf');
INSERT INTO "events" VALUES(6,'t3d0440ba06af7bea42565787','s0ac500fceccce47c4a6c2bbe','sandbox.ended',1798219660981,'{"reason":"killed"}','31e711c0b0af5733bea36e771ebc2f1c5076dcb087a4d71dc624e0b8a85aca23');
CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    state TEXT NOT NULL,
    template TEXT NOT NULL,
    image_id TEXT NOT NULL,
    lane TEXT NOT NULL,
    cpu_count INTEGER NOT NULL,
    memory_mib INTEGER NOT NULL,
    disk_mib INTEGER NOT NULL,
    access_token TEXT NOT NULL,
    metadata TEXT NOT NULL,
    defaults TEXT NOT NULL,
    network TEXT NOT NULL,
    idempotency_key TEXT,
    request_sha256 TEXT,
    started_at INTEGER NOT NULL,
    end_at INTEGER NOT NULL,
    end_reason TEXT
  ) STRICT;
INSERT INTO "sandboxes" VALUES('s3a3b8846b14fb211d9a64de1','t3d0440ba06af7bea42565787','running','base','29e9c152df7b7a250a3b4bf6c1c6c2d1729b11eb617e0555f9ef24d3fc00cc35','container',2,512,10240,'s3a3b8846b14fb211d9a64de1_32c8f5df7cdf41e199dbeeae2a2eb435','{"owner":"docs"}','{"user":"user","workdir":"~","imageEnv":{"PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{"allowInternetAccess":false,"denyOut":["10.0.0.0/8","::ffff:1.2.3.4/64"],"allowPublicTraffic":false}',NULL,NULL,1798219660661,1798220560661,NULL);
INSERT INTO "sandboxes" VALUES('s0ac500fceccce47c4a6c2bbe','t3d0440ba06af7bea42565787','ended','base','29e9c152df7b7a250a3b4bf6c1c6c2d1729b11eb617e0555f9ef24d3fc00cc35','container',2,512,10240,'s0ac500fceccce47c4a6c2bbe_e5b1541e5cc84ff88bb06a81c07b7b02','{}','{"user":"user","workdir":"~","imageEnv":{"PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{}',NULL,NULL,1798219660962,1798219660981,'killed');
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "teams" VALUES('t3d0440ba06af7bea42565787','default',1798219659425);
CREATE INDEX sandboxes_not_ended ON sandboxes (started_at) WHERE state <> 'ended';
CREATE UNIQUE INDEX sandboxes_by_idempotency_key ON sandboxes (team_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX events_by_team ON events (team_id, id);
CREATE INDEX events_by_sandbox ON events (sandbox_id, id);
COMMIT;
PRAGMA user_version = 1;
