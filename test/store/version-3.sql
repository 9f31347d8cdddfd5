-- A database as the third schema left it. Never edit this file: later releases must open it whole.
BEGIN TRANSACTION;
CREATE TABLE api_keys (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    sha256 TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "api_keys" VALUES('ka5392298a55948c4b69edf4d','te9841901536d58f9c4f85986','8949fbb31bdd214c69489a7572466225fed2ed4f3e2a269e61066c5f6b9068c6',1798281716216);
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
INSERT INTO "events" VALUES(1,'te9841901536d58f9c4f85986',NULL,'team.created',1798281716210,'{"name":"default"}','1b536877fefd5e33d090c17e6f567740e919ecb178092ae5ae937f175daa0f00');
INSERT INTO "events" VALUES(2,'te9841901536d58f9c4f85986',NULL,'key.created',1798281716217,'{"keyId":"ka5392298a55948c4b69edf4d"}','1349c8de2fc45f97b88a19d2b14ff66cef3f98ebb4ee1b89d6ade9f94c477189');
INSERT INTO "events" VALUES(3,'te9841901536d58f9c4f85986',NULL,'snapshot.imported',1798281716938,'{"snapshotId":"n16afc2948efd75bb67ae0f52","name":"imported:default","withTemplate":true}','2f47f97995716742f04b7e94ab83d6bab41dc25e001f573b0d649e34551d8439');
INSERT INTO "events" VALUES(4,'te9841901536d58f9c4f85986','sdcf55e26f00c42edd1a8974a','sandbox.created',1798281717055,'{"template":"base","snapshot":"imported","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798282017054,"network":{"allowInternetAccess":false},"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"volumes":[],"services":[]}','c471a0b63c202c366fff75e1c53f30ee9b0ba785d5c2677443a8e7153a5f1e42');
INSERT INTO "events" VALUES(5,'te9841901536d58f9c4f85986','sdcf55e26f00c42edd1a8974a','sandbox.paused',1798281717091,'{"keeps":"files","reason":"request"}','938b9b96351c57c4a7c5868a10267452b8a78f39baa3ca26070f76560b200186');
INSERT INTO "events" VALUES(6,'te9841901536d58f9c4f85986','s7ca12688778ae9b8547b5b69','sandbox.created',1798281717182,'{"template":"base","lane":"container","cpuCount":2,"memoryMiB":512,"diskMiB":10240,"endAt":1798282017182,"network":{"allowInternetAccess":false},"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"volumes":[],"services":[]}','dc16dc24c921255d65bcba30cf96036ec79f3bfaa66cc361c37cc70cb7e81c5b');
INSERT INTO "events" VALUES(7,'te9841901536d58f9c4f85986','s7ca12688778ae9b8547b5b69','sandbox.snapshot_taken',1798281717212,'{"snapshotId":"n7b264e84190fe9ee52684c27","name":"plain:default"}','e0c0bc2e142bddb1bd0b5dd5a420ac330f702050d03b8585f6b55fd262d46544');
INSERT INTO "events" VALUES(8,'te9841901536d58f9c4f85986','s7ca12688778ae9b8547b5b69','sandbox.ended',1798281717223,'{"reason":"killed"}','aad8c5d12c9c07be9f8efa5de2e7281219de52cf2f9d9fa441c4bfe8b9bc411f');
CREATE TABLE layers (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    bytes INTEGER NOT NULL,
    entries INTEGER NOT NULL,
    archived_in TEXT
  ) STRICT;
INSERT INTO "layers" VALUES('y67e690437945ad2d07296820','te9841901536d58f9c4f85986',3760128,19,NULL);
INSERT INTO "layers" VALUES('ybd30d9be55ce6539d49d7126','te9841901536d58f9c4f85986',28672,6,NULL);
INSERT INTO "layers" VALUES('y86f06081cc625572b8782207','te9841901536d58f9c4f85986',0,3,NULL);
CREATE TABLE policies (
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT NOT NULL,
    policy TEXT NOT NULL,
    PRIMARY KEY (team_id, name)
  ) STRICT;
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
INSERT INTO "sandboxes" VALUES('sdcf55e26f00c42edd1a8974a','te9841901536d58f9c4f85986','stored','base','e11770d98e3951df6e2641cd061f6b675243088dec1d27983d0c592957a28914','container',2,512,10240,'sdcf55e26f00c42edd1a8974a_e1b09dfbd4db4275935c0054f693238d','{}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{"allowInternetAccess":false}',NULL,NULL,1798281717054,1798281717090,NULL,NULL,'{"stack":{"imported":{"user":"user","env":{"PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"layers":["y67e690437945ad2d07296820"]},"changes":["ybd30d9be55ce6539d49d7126"]},"snapshot":"imported","disk":0,"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"services":[],"volumes":[]}');
INSERT INTO "sandboxes" VALUES('s7ca12688778ae9b8547b5b69','te9841901536d58f9c4f85986','ended','base','2d31a3509ff0bef557d10739f9e64adfd2552b3eb28784388b368d54bc6301ba','container',2,512,10240,'s7ca12688778ae9b8547b5b69_f132b298a7c9403cb9ec3a7300cb9c46','{}','{"user":"user","workdir":"~","imageEnv":{"SSL_CERT_FILE":"/etc/ssl/certs/ca-certificates.crt","REQUESTS_CA_BUNDLE":"/etc/ssl/certs/ca-certificates.crt","NODE_EXTRA_CA_CERTS":"/etc/glovebox/authorities.pem","GRPC_DEFAULT_SSL_ROOTS_FILE_PATH":"/etc/ssl/certs/ca-certificates.crt","PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"env":{}}','{"allowInternetAccess":false}',NULL,NULL,1798281717182,1798281717222,'killed',NULL,'{"stack":{"changes":[]},"disk":0,"mark":{"captureId":"y86f06081cc625572b8782207","changes":["y86f06081cc625572b8782207"]},"lifecycle":{"onTimeout":"ended","wakes":false,"isPersistent":false,"timeoutMs":300000},"services":[],"volumes":[]}');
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
CREATE TABLE snapshots (
    id TEXT PRIMARY KEY,
    team_id TEXT NOT NULL REFERENCES teams,
    name TEXT,
    sandbox_id TEXT,
    stack TEXT NOT NULL,
    sealed_seed TEXT NOT NULL,
    created_at INTEGER NOT NULL
  ) STRICT;
INSERT INTO "snapshots" VALUES('n16afc2948efd75bb67ae0f52','te9841901536d58f9c4f85986','imported:default',NULL,'{"imageId":"e11770d98e3951df6e2641cd061f6b675243088dec1d27983d0c592957a28914","imported":{"user":"user","env":{"PATH":"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin","LANG":"C.UTF-8"},"layers":["y67e690437945ad2d07296820"]},"changes":["ybd30d9be55ce6539d49d7126"]}','v1:beZNR1cqcAhPBnb6Zahpjwcd5jUWk2qgU08fj42Xh6YNNTtgxN5fUhtGetwT6Fk5ua2nAgLExn0aujJonSi+YOs4fcAjRxbB7ooO6XOk3HjMoiZ/E9iFsuavYJPmoSBRHRhKRMhMYD5Jbyk65l9aTylst8lWadiJu389ozQF7s2/+OQN8lsffIKjqMujJvfSkBWGJZ7sy8x7BCyyjsHtfY/VzU9u6KNUwQCy+yWa9jDBl3UzkqnTvkbuAJw=',1798281716937);
INSERT INTO "snapshots" VALUES('n7b264e84190fe9ee52684c27','te9841901536d58f9c4f85986','plain:default','s7ca12688778ae9b8547b5b69','{"imageId":"2d31a3509ff0bef557d10739f9e64adfd2552b3eb28784388b368d54bc6301ba","changes":["y86f06081cc625572b8782207"]}','v1:3w4KKp00YpHYxvBDeJOKbHf4q4l8x7jI6PUFhslR1TV5RzNlhzYBno2qUpB3Kq6J8ZE6dInm0DfhG7DCqyNxLGBeNx/NQOA8mPEIHopmxHdccmg5Y7CxHovcaUG3TJhK/+rpzRP4m6X7mTe86xEa5aKO4n2HDpVVnQ7l77Uf51CDbQD6o72GhynD5CA28Bz/kzz3FVwta0N5Y4/YFX8y76NmQ5CEmU8FQwKMBoUau1zMYjB1PqyFh/2QVLg=',1798281717211);
CREATE TABLE team_keys (
    team_id TEXT PRIMARY KEY REFERENCES teams,
    sealed TEXT NOT NULL
  ) STRICT;
INSERT INTO "team_keys" VALUES('te9841901536d58f9c4f85986','v1:MJLHYWucS8yqrvpBzMTkmThgrObq4wiU+S7gBAV31XfhHJdBI5R1az5Ow7SopzIRZYWMZKpNmw2ZRLiO');
CREATE TABLE teams (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
  , allows_public_previews INTEGER NOT NULL DEFAULT 1) STRICT;
INSERT INTO "teams" VALUES('te9841901536d58f9c4f85986','default',1798281716209,1);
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
PRAGMA user_version = 3;
