-- A database as the second schema left it. Never edit this file: later releases must open it whole.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sha256 TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "api_keys" VALUES('k5e9e72b21488a46f11641c38','ta9d8954efe10acef58c2fecb','13b002c86a093cbbe122928dbfcbd90a47b5399ff230c71463d9b4e3ed814403',1798270484548);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sandbox_id TEXT,
    type TEXT NOT NULL,
    at INTEGER NOT NULL,
    data TEXT NOT NULL,
    hash TEXT
  ) STRICT;
INSERT INTO "events" VALUES(1,'ta9d8954efe10acef58c2fecb',NULL,'team.created',1798270484538,'{"name":"default"}','0ad5842e7fa67f8d212c792ef0ecf7c4b53210ad153fda51417b7cc9362c9b7f');
INSERT INTO "events" VALUES(2,'ta9d8954efe10acef58c2fecb',NULL,'key.created',1798270484548,'{"keyId":"k5e9e72b21488a46f11641c38"}','a7ca481cae6e7377fceaf54f18fa42c6609f10b134eab15fd0c12cfee15bee08');
INSERT INTO "events" VALUES(3,'ta9d8954efe10acef58c2fecb',NULL,'secret.created',1798270484760,'{"secretId":"sec_7e13ee245a12854c5650ce3e","name":"token","version":1,"hosts":["api.example.test"]}','7e33d6fde0dd7954bd574558fec345769acdb24ea0b10c9241651858f179bccb');
INSERT INTO "events" VALUES(4,'ta9d8954efe10acef58c2fecb',NULL,'policy.set',1798270484835,'{"name":"closed","isCeiling":false,"templates":[],"allowOut":[],"denyOut":["0.0.0.0/0"],"limits":{}}','fc253c526e38b3384ecc9e0efb02920fc57f6c6bf29303422bb2d38691d4c3f4');
INSERT INTO "events" VALUES(5,'ta9d8954efe10acef58c2fecb','sb96cc1d7e351e8c3685dcfa3','sandbox.created',1798270485250,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798270785246,"network":{"policy":"closed","secretIds":["sec_7e13ee245a12854c5650ce3e"],"headerRuleHosts":["api.example.test"]}}','d8ff0e1a2ca0c3827d9b90705e293b3b0ceced34e4cc2890e77f3de59fe0e772');
INSERT INTO "events" VALUES(6,'ta9d8954efe10acef58c2fecb','sb96cc1d7e351e8c3685dcfa3','command.started',1798270485314,'{"pid":2,"user":"user","argv":["/bin/bash","-l","-c","echo hi > note; sleep 600"]}','c7c27bdfbbf3b5cb8f5bfa0a1151b309008a600cf96e611961b9f11d2ad5bb11');
INSERT INTO "events" VALUES(7,'ta9d8954efe10acef58c2fecb','s1b49042d6e417fa1a89d1dcc','sandbox.created',1798270485481,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798270785480,"network":{}}','ec9c06bca10d9b4962d2ad5f98f1099abfd01b4ae82e88a1c22462a8b3765f53');
INSERT INTO "events" VALUES(8,'ta9d8954efe10acef58c2fecb','s1b49042d6e417fa1a89d1dcc','sandbox.ended',1798270485520,'{"reason":"killed"}','3dd9627597d613f077d6fc4c4c13ad0edf11a90db6d3657de8cb04ba53774a08');
CREATE TABLE policies (
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (team_id, name)
  ) STRICT;
INSERT INTO "policies" VALUES('ta9d8954efe10acef58c2fecb','closed','{"name":"closed","isCeiling":false,"templates":[],"allowOut":[],"denyOut":["0.0.0.0/0"],"limits":{}}');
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
INSERT INTO "sandboxes" VALUES('sb96cc1d7e351e8c3685dcfa3','ta9d8954efe10acef58c2fecb','running','base','d853b9537d8d1c00c5b11b511dbc67fc2e00bbbdc044b284eeabb4c89786ddb1','container',2,512,10240,'sb96cc1d7e351e8c3685dcfa3_1a267233643141099a538093822f2866','{"glovebox.policy":"closed"}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{"TOKEN":"glovebox-secret-7e13ee245a12854c5650ce3e"}}','{"policy":"closed","secretIds":["sec_7e13ee245a12854c5650ce3e"],"sealed":"v1:DCGozZ0DejRIcd5r4cxTWUX1Ntnvla75XCQUk6lLaRUnbRybOKorVefLOWtcd4/06h1Wv/NEyPotX1fMJxixVYYm4Tsd94OPyBqR/VL52JXFnlY="}',NULL,NULL,1798270485246,1798270785246,NULL);
INSERT INTO "sandboxes" VALUES('s1b49042d6e417fa1a89d1dcc','ta9d8954efe10acef58c2fecb','ended','base','d853b9537d8d1c00c5b11b511dbc67fc2e00bbbdc044b284eeabb4c89786ddb1','container',2,512,10240,'s1b49042d6e417fa1a89d1dcc_6b349f5e594d40bc8ad7ba7510704409','{}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{}',NULL,NULL,1798270485480,1798270485515,'killed');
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
INSERT INTO "secrets" VALUES('sec_7e13ee245a12854c5650ce3e','ta9d8954efe10acef58c2fecb','token',1,'v1:/uTZAiphhPL+hXEGraqjgRTpSP0XMmryLq4a5MMpe7nXo0j1hEDd9bDBmI4/5Q==','{"hosts":["api.example.test"]}','{"glovebox.hosts":"api.example.test"}',1798270484758,1798270484758);
CREATE TABLE team_keys (
    team_id TEXT PRIMARY KEY REFERENCES teams,
    sealed TEXT NOT NULL
  ) STRICT;
INSERT INTO "team_keys" VALUES('ta9d8954efe10acef58c2fecb','v1:qIU2mxgqMtGlAB8fHusesZ+EdhqoKOowhv9O8EdacgGJXmfWlPtqGICIsXFLtFq/vE9uMdP/WDtFBgsE');
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  , allows_public_previews INTEGER NOT NULL DEFAULT 1) STRICT;
INSERT INTO "teams" VALUES('ta9d8954efe10acef58c2fecb','default',1798270484537,1);
CREATE INDEX sandboxes_not_ended ON sandboxes (started_at) WHERE state <> 'ended';
CREATE UNIQUE INDEX sandboxes_by_idempotency_key ON sandboxes (team_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX events_by_team ON events (team_id, id);
CREATE INDEX events_by_sandbox ON events (sandbox_id, id);
COMMIT;
PRAGMA user_version = 2;
