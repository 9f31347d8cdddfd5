-- A database as the fourth schema left it. Never edit this file: later releases must open it whole.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sha256 TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "api_keys" VALUES('k4b1c5319945a6faa9d5a8ccc','t0d2ee176204e8678f3281a09','53ea95c0fda014c1c60d1a0df5eab6e79569f7a1cfca3e31886339cd3d318803',1798380499498);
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
INSERT INTO "builds" VALUES('ef002291-fb6a-4f43-b05d-3eaa5b007ca6','t0d2ee176204e8678f3281a09','app','{"cpuCount":2,"memoryMiB":1024,"diskMiB":10240}','{"baseId":"0395ccff56595cf1e0b93337c20e26939bbfc07129884d08546e1fe728c39fb7","layers":[],"user":"user","env":{"PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8","A":"1"},"lineage":["base"]}',NULL,'[{"at":1798380499769,"level":"info","message":"The base: e2bdev/base","step":"base"},{"at":1798380499775,"level":"info","message":"Step 1: ENV A","step":"1"},{"at":1798380499784,"level":"info","message":"Built app:default","step":"1"}]',1798380499720,1798380499784);
CREATE TABLE cache (
    team_id TEXT NOT NULL REFERENCES teams,
    key TEXT NOT NULL,
    layers TEXT NOT NULL,
    data TEXT NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (team_id, key)
  ) STRICT;
CREATE TABLE chunks (
    layer_id TEXT NOT NULL REFERENCES layers,
    position INTEGER NOT NULL,
    team_id TEXT NOT NULL REFERENCES teams,
    id TEXT NOT NULL,
    stored_bytes INTEGER NOT NULL,
    PRIMARY KEY (layer_id, position)
  ) STRICT;
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sandbox_id TEXT,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash TEXT
  ) STRICT;
INSERT INTO "events" VALUES(1,'t0d2ee176204e8678f3281a09',NULL,'team.created',1798380499495,'{"name":"default"}','2fa57fa79b711347f3f097b75d962dc15e6d351695abb73a2543df152f6c50cf');
INSERT INTO "events" VALUES(2,'t0d2ee176204e8678f3281a09',NULL,'key.created',1798380499498,'{"keyId":"k4b1c5319945a6faa9d5a8ccc"}','ca509298b269da6c73192391b6503cd48e7b5035dd90c87d468b6d5a5ebd79c1');
INSERT INTO "events" VALUES(3,'t0d2ee176204e8678f3281a09',NULL,'build.started',1798380499765,'{"template":"app","buildId":"ef002291-fb6a-4f43-b05d-3eaa5b007ca6"}','bb9fd73abf94aff0d39cb3b2c40a8962339cd20a5515172331f6bd1c95fb1653');
INSERT INTO "events" VALUES(4,'t0d2ee176204e8678f3281a09',NULL,'build.finished',1798380499785,'{"template":"app","buildId":"ef002291-fb6a-4f43-b05d-3eaa5b007ca6","tags":["default"],"isReady":true}','557ec94dd12c6809767cd83bf7fb8c244a72d492c2d61306bdffd726294c47b6');
INSERT INTO "events" VALUES(5,'t0d2ee176204e8678f3281a09',NULL,'template.published',1798380499809,'{"template":"app"}','8d81f47866c46d92b19473c4fa4dfc2133488b3ae12cc11f8fb60fabcb4d3502');
INSERT INTO "events" VALUES(6,'t0d2ee176204e8678f3281a09',NULL,'secret.created',1798380499834,'{"secretId":"sec_0f85499c2919bbc9acaa95c5","name":"token","version":1}','1a22ca649de8c079f645b90f9e523babfc1c8717fc93c258a197f3b0e97a25f7');
INSERT INTO "events" VALUES(7,'t0d2ee176204e8678f3281a09','s95e0860b4559d34ae3ba5ade','sandbox.created',1798380500065,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798380800064,"network":{},"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"volumes":[],"services":[]}','1ae4b758d55837bb7787172836842282b2aad275dc168ac8a774db3f7e8c1991');
INSERT INTO "events" VALUES(8,'t0d2ee176204e8678f3281a09','s95e0860b4559d34ae3ba5ade','sandbox.ended',1798380500099,'{"reason":"killed"}','aba6a5c777a8875f0acccf5da59d9fb41951d5791cb979a0cc8e3fd77cc764c5');
INSERT INTO "events" VALUES(9,'t0d2ee176204e8678f3281a09',NULL,'pool.set',1798380500493,'{"template":"base","sizing":{"min":1,"max":3,"idleMs":300000}}','387dc8e414aac832962531c843dee1387c5ad60167c0700bb604f46a9a8e1746');
INSERT INTO "events" VALUES(10,'t0d2ee176204e8678f3281a09',NULL,'pool.set',1798380500750,'{"template":"app","sizing":{"min":0,"max":2,"idleMs":300000}}','2942c5c227364026d33711e9bb6bc86acd725e35a235a431a96e1bdc909244ff');
INSERT INTO "events" VALUES(11,'t0d2ee176204e8678f3281a09',NULL,'team.changed',1798380500963,'{"allowPublicPreviews":false}','f4475f92e7ef14ba3769bbe0104db27eecd3815a8144bec9af74cf43d85b733f');
CREATE TABLE layers (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    bytes INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    archived_in TEXT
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
    sizing TEXT NOT NULL,
    PRIMARY KEY (team_id, template)
  ) STRICT;
INSERT INTO "pools" VALUES('','base','{"min":1,"max":3,"idleMs":300000}');
INSERT INTO "pools" VALUES('t0d2ee176204e8678f3281a09','app','{"min":0,"max":2,"idleMs":300000}');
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
  , name TEXT, setup TEXT NOT NULL DEFAULT '{}') STRICT;
INSERT INTO "sandboxes" VALUES('s95e0860b4559d34ae3ba5ade','t0d2ee176204e8678f3281a09','ended','base','0395ccff56595cf1e0b93337c20e26939bbfc07129884d08546e1fe728c39fb7','container',2,512,10240,'s95e0860b4559d34ae3ba5ade_480a8e795476409fbf58c0e6f04c97ae','{}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{}',NULL,NULL,1798380500064,1798380500095,'killed',NULL,'{"stack":{"changes":[]},"disk":0,"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"services":[],"volumes":[]}');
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
INSERT INTO "secrets" VALUES('sec_0f85499c2919bbc9acaa95c5','t0d2ee176204e8678f3281a09','token',1,'v1:AsvPda11l4YqHvVaGP6bWvsyB/kxieIa+jZZ9g6akZ5y','{}','{}',1798380499833,1798380499833);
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
INSERT INTO "tags" VALUES('t0d2ee176204e8678f3281a09','app','default','ef002291-fb6a-4f43-b05d-3eaa5b007ca6',1798380499785);
CREATE TABLE team_keys (
    team_id TEXT PRIMARY KEY REFERENCES teams,
    sealed TEXT NOT NULL
  ) STRICT;
INSERT INTO "team_keys" VALUES('t0d2ee176204e8678f3281a09','v1:g119a/ZC9TMpqjqe1FZ4oL1wyzwi4cNuitRchKGeC+/v3Vj1/DAX5CYUH4HGZbd3VFhSGAROOidLt04s');
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  , allows_public_previews INTEGER NOT NULL DEFAULT 1) STRICT;
INSERT INTO "teams" VALUES('t0d2ee176204e8678f3281a09','default',1798380499495,0);
CREATE TABLE templates (
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    is_public INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    PRIMARY KEY (team_id, name)
  ) STRICT;
INSERT INTO "templates" VALUES('t0d2ee176204e8678f3281a09','app',1,1798380499720);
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
CREATE INDEX sandboxes_not_ended ON sandboxes (started_at) WHERE state <> 'ended';
CREATE UNIQUE INDEX sandboxes_by_idempotency_key ON sandboxes (team_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX events_by_team ON events (team_id, id);
CREATE INDEX events_by_sandbox ON events (sandbox_id, id);
CREATE UNIQUE INDEX sandboxes_by_name ON sandboxes (team_id, name) WHERE name IS NOT NULL AND state <> 'ended';
CREATE INDEX chunks_by_id ON chunks (id);
COMMIT;
PRAGMA user_version = 4;
