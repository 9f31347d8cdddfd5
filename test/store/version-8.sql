-- A database as the eighth schema left it. Never edit this file: later releases must open it whole.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sha256 TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  , name TEXT NOT NULL DEFAULT '', role TEXT NOT NULL DEFAULT 'admin', ending TEXT, expires_at INTEGER, revoked_at INTEGER) STRICT;
INSERT INTO "api_keys" VALUES('k378b6f373be7a4b559e3ef2d','te43de0077166780376450e35','d73de573e4f60ad3d73308daa40055a90d11379888e31bf72de3f6c2aace89e4',1798716256201,'local','admin','8093',NULL,NULL);
INSERT INTO "api_keys" VALUES('kf61cfba65ad2549a776df855','te43de0077166780376450e35','07ad014d1e1e829091992362daad7f7c1747f98a7a8d7bccb9618fb261f4bf19',1798716256419,'reader','read-only','bf1e',NULL,NULL);
CREATE TABLE builds (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    template TEXT NOT NULL,
    resources TEXT NOT NULL,
    image TEXT,
    failure TEXT,
    log TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    finished_at INTEGER
  ) STRICT;
CREATE TABLE cache (
    team_id TEXT NOT NULL REFERENCES teams,
    key TEXT NOT NULL,
    layers TEXT NOT NULL,
    data TEXT NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (team_id, key)
  ) STRICT;
CREATE TABLE checkpoints (
    team_id TEXT NOT NULL REFERENCES teams,
    kind TEXT NOT NULL,
    count INTEGER NOT NULL,
    hash TEXT NOT NULL,
    at INTEGER NOT NULL,
    signature TEXT NOT NULL,
    PRIMARY KEY (team_id, kind)
  ) STRICT;
INSERT INTO "checkpoints" VALUES('te43de0077166780376450e35','base',0,'',1798716256198,'497G6tRH/tqOfFalCoQBxx8XlAxJaqCT+jDkIskOrhPde4WoTlryYcGzgQITdYd0+lqYLEvYVxvNonEB8OlmAQ==');
INSERT INTO "checkpoints" VALUES('te43de0077166780376450e35','head',9,'bf0a66d68deda4a4a6ad26ab8128b535392658d10cd47602cb38af102560dcbb',1798716257018,'tiVYs2eRAKqkA7Rlf6tAnEJTO/3VUTedqgk+VCGhLpNWf0rWn+kh1Pl3nfdwEZ9HKgKOcTTejrPggyWobzG4BA==');
CREATE TABLE chunks (
    layer_id TEXT NOT NULL REFERENCES layers,
    position INTEGER NOT NULL,
    team_id TEXT NOT NULL REFERENCES teams,
    id TEXT NOT NULL,
    stored_bytes INTEGER NOT NULL,
    PRIMARY KEY (layer_id, position)
  ) STRICT;
CREATE TABLE event_spans (
    block INTEGER PRIMARY KEY,
    first_at INTEGER NOT NULL,
    last_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "event_spans" VALUES(0,1798716256199,1798716256872);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sandbox_id TEXT,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash TEXT
  , actor TEXT) STRICT;
INSERT INTO "events" VALUES(1,'te43de0077166780376450e35',NULL,'team.created',1798716256199,'{"name":"default"}','1d4d425061b410dca6f1b0000f8c47cca70e8169e92d6177e5d265a608b362cb','operator');
INSERT INTO "events" VALUES(2,'te43de0077166780376450e35',NULL,'key.created',1798716256201,'{"keyId":"k378b6f373be7a4b559e3ef2d","name":"local","role":"admin"}','c7734fa083ebb983897c4f3f0d1eedc45d556442404464a459b1443dfe662e14','operator');
INSERT INTO "events" VALUES(3,'te43de0077166780376450e35',NULL,'quota.set',1798716256355,'{"sandboxes":7}','7665ea7a9717d041e7f1a7ed4334a8abaef8dac36b4324b8d2bd7219c81f0fcf','operator');
INSERT INTO "events" VALUES(4,'te43de0077166780376450e35',NULL,'key.created',1798716256419,'{"keyId":"kf61cfba65ad2549a776df855","name":"reader","role":"read-only"}','f26257a04fecd4ff0c8f5f80a77217f4a67877bb3d8e2108c622eb67e156e474','k378b6f373be7a4b559e3ef2d');
INSERT INTO "events" VALUES(5,'te43de0077166780376450e35',NULL,'secret.created',1798716256530,'{"secretId":"sec_81dfde3801914538e9044293","name":"token","version":1}','c5214d6d0d1cfd6b476ce86cffcca87db75ba940d0965912ed76905786e3e92b','k378b6f373be7a4b559e3ef2d');
INSERT INTO "events" VALUES(6,'te43de0077166780376450e35','sadca3da17faec65db3beb7ca','sandbox.created',1798716256723,'{"name":"first","template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798716556723,"network":{},"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"volumes":[],"services":[]}','21784fb22ec899e8e49da85950ef1f095c7722223f0d27d4f7b8b95b4451c6fa','k378b6f373be7a4b559e3ef2d');
INSERT INTO "events" VALUES(7,'te43de0077166780376450e35','sadca3da17faec65db3beb7ca','command.started',1798716256800,'{"pid":2,"user":"user","argv":["/bin/bash","-l","-c","echo recorded"],"cwd":"~"}','74ccc3e838baeb725a24397909016c1b237e13b69822b9cd1868ed599369b76e','k378b6f373be7a4b559e3ef2d');
INSERT INTO "events" VALUES(8,'te43de0077166780376450e35','sadca3da17faec65db3beb7ca','command.ended',1798716256810,'{"pid":2,"exitCode":0,"durationMs":10}','616b8175c14ad9279331f855fcc842df020949c522c24618a364f4bdf04f369f','k378b6f373be7a4b559e3ef2d');
INSERT INTO "events" VALUES(9,'te43de0077166780376450e35','sadca3da17faec65db3beb7ca','sandbox.ended',1798716256872,'{"reason":"killed"}','bf0a66d68deda4a4a6ad26ab8128b535392658d10cd47602cb38af102560dcbb','k378b6f373be7a4b559e3ef2d');
CREATE TABLE layers (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    bytes INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    archived_in TEXT
  ) STRICT;
CREATE TABLE meters (
    id TEXT PRIMARY KEY,
    reading TEXT NOT NULL
  ) STRICT;
CREATE TABLE open_commands (
    sandbox_id TEXT NOT NULL,
    pid INTEGER NOT NULL,
    progress TEXT NOT NULL,
    PRIMARY KEY (sandbox_id, pid)
  ) STRICT;
CREATE TABLE policies (
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (team_id, name)
  ) STRICT;
CREATE TABLE pools (
    team_id TEXT NOT NULL,
    template TEXT NOT NULL,
    lane TEXT NOT NULL,
    sizing TEXT NOT NULL,
    PRIMARY KEY (team_id, template, lane)
  ) STRICT;
CREATE TABLE recordings (
    sandbox_id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    bytes INTEGER NOT NULL,
    updated_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "recordings" VALUES('sadca3da17faec65db3beb7ca','te43de0077166780376450e35',268,1798716256911);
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
  , name TEXT, setup TEXT NOT NULL DEFAULT '{}', forgotten_network_bytes INTEGER NOT NULL DEFAULT 0) STRICT;
INSERT INTO "sandboxes" VALUES('sadca3da17faec65db3beb7ca','te43de0077166780376450e35','ended','base','deff4cd1330a789acd4298a32953bf1cc070428c6b72aea5b69e25439c99966b','container',2,512,10240,'sadca3da17faec65db3beb7ca_56e40b92777d4e1b8ceeead66cd5f166','{"glovebox.name":"first","stage":"test"}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"laneEnv":{"GLOVEBOX_SANDBOX_LANE":"container","GLOVEBOX_SANDBOX_BOUNDARY":"shared-kernel","GLOVEBOX_SANDBOX_GPU":"none","GLOVEBOX_SANDBOX_GPU_COUNT":"0"},"env":{}}','{}',NULL,NULL,1798716256723,1798716256867,'killed','first','{"stack":{"changes":[]},"disk":0,"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"services":[],"volumes":[],"createdBy":"k378b6f373be7a4b559e3ef2d","holders":["k378b6f373be7a4b559e3ef2d"],"runningSince":1798716256723}',0);
CREATE TABLE secrets (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    sealed_value TEXT NOT NULL,
    scope TEXT NOT NULL,
    metadata TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    updated_at INTEGER NOT NULL,
    UNIQUE (team_id, name)
  ) STRICT;
INSERT INTO "secrets" VALUES('sec_81dfde3801914538e9044293','te43de0077166780376450e35','token',1,'v1:UG9lL6zoTG9EaZ0oji1OF8bQCTBMPiOrH+/zRqw3H6sn','{}','{}',1798716256529,1798716256529);
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT,
    sandbox_id TEXT,
    stack TEXT NOT NULL,
    sealed_seed TEXT NOT NULL,
    created_at INTEGER NOT NULL
  ) STRICT;
CREATE TABLE tags (
    team_id TEXT NOT NULL REFERENCES teams,
    template TEXT NOT NULL,
    name TEXT NOT NULL,
    build_id TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (team_id, template, name)
  ) STRICT;
CREATE TABLE team_keys (
    team_id TEXT PRIMARY KEY REFERENCES teams,
    sealed TEXT NOT NULL
  ) STRICT;
INSERT INTO "team_keys" VALUES('te43de0077166780376450e35','v1:bKrT1FstIZnd/ltEleW/FVf3BoAMFQisQrHSFUY+f5wmZrQpVCsaY4Bg6sDZcHC7qYa5R/L1afjM4ArZ');
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  , allows_public_previews INTEGER NOT NULL DEFAULT 1, default_lane TEXT, minimum_boundary TEXT, status TEXT NOT NULL DEFAULT 'active', quotas TEXT NOT NULL DEFAULT '{}', records_output INTEGER NOT NULL DEFAULT 1) STRICT;
INSERT INTO "teams" VALUES('te43de0077166780376450e35','default',1798716256198,1,NULL,NULL,'active','{"sandboxes":7}',1);
CREATE TABLE templates (
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    is_public INTEGER NOT NULL,
    created_at INTEGER NOT NULL, lane TEXT, gpu TEXT,
    PRIMARY KEY (team_id, name)
  ) STRICT;
CREATE TABLE usage (
    label TEXT NOT NULL,
    month TEXT NOT NULL,
    value TEXT NOT NULL,
    team_id TEXT NOT NULL,
    template TEXT NOT NULL,
    day TEXT NOT NULL,
    state TEXT NOT NULL,
    sandboxes REAL NOT NULL,
    seconds REAL NOT NULL,
    vcpu_reserved REAL NOT NULL,
    vcpu_used REAL NOT NULL,
    vcpu_billed REAL NOT NULL,
    memory_reserved REAL NOT NULL,
    memory_used REAL NOT NULL,
    memory_billed REAL NOT NULL,
    gpu_reserved REAL NOT NULL,
    gpu_used REAL NOT NULL,
    storage_reserved REAL NOT NULL,
    storage_used REAL NOT NULL,
    egress_bytes REAL NOT NULL,
    ingress_bytes REAL NOT NULL,
    PRIMARY KEY (label, month, value, team_id, template, day, state)
  ) STRICT, WITHOUT ROWID;
INSERT INTO "usage" VALUES('','2026-12','','te43de0077166780376450e35','base','2026-12-31','running',1.0,1.44000000000000016875e-01,2.8800000000000003375e-01,3.40189600000000060692e-03,2.8800000000000003375e-01,7.20000000000000084376e-02,0.0,7.20000000000000084376e-02,0.0,0.0,1.44000000000000016875e+00,0.0,0.0,0.0);
INSERT INTO "usage" VALUES('glovebox.name','2026-12','first','te43de0077166780376450e35','base','2026-12-31','running',1.0,1.44000000000000016875e-01,2.8800000000000003375e-01,3.40189600000000060692e-03,2.8800000000000003375e-01,7.20000000000000084376e-02,0.0,7.20000000000000084376e-02,0.0,0.0,1.44000000000000016875e+00,0.0,0.0,0.0);
INSERT INTO "usage" VALUES('stage','2026-12','test','te43de0077166780376450e35','base','2026-12-31','running',1.0,1.44000000000000016875e-01,2.8800000000000003375e-01,3.40189600000000060692e-03,2.8800000000000003375e-01,7.20000000000000084376e-02,0.0,7.20000000000000084376e-02,0.0,0.0,1.44000000000000016875e+00,0.0,0.0,0.0);
CREATE TABLE volumes (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    token TEXT NOT NULL,
    size_mib INTEGER,
    sealed_bucket TEXT,
    created_at INTEGER NOT NULL,
    UNIQUE (team_id, name)
  ) STRICT;
CREATE TABLE webhooks (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sealed_settings TEXT NOT NULL,
    after_event INTEGER NOT NULL,
    created_at INTEGER NOT NULL
  ) STRICT;
CREATE INDEX sandboxes_not_ended ON sandboxes (started_at) WHERE state <> 'ended';
CREATE UNIQUE INDEX sandboxes_by_idempotency_key ON sandboxes (team_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX events_by_team ON events (team_id, id);
CREATE INDEX events_by_sandbox ON events (sandbox_id, id);
CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (team_id, name) WHERE name IS NOT NULL AND state <> 'ended';
CREATE INDEX chunks_by_id ON chunks (id);
CREATE INDEX events_by_type ON events (type, id);
CREATE INDEX events_by_team_and_type ON events (team_id, type, id);
CREATE INDEX events_by_actor ON events (actor, id) WHERE actor IS NOT NULL;
CREATE INDEX recordings_by_age ON recordings (team_id, updated_at);
CREATE INDEX sandboxes_ever_named ON sandboxes (name) WHERE name IS NOT NULL;
COMMIT;
PRAGMA user_version = 8;
