/** One contract, for SQLite and for Postgres. */
import { mkdirSync, renameSync, rmSync } from "node:fs";
import { dirname, join } from "node:path";
import fc from "fast-check";
import Database from "libsql";
import { Client } from "pg";
import { describe, expect, test } from "vitest";
import { Ledger } from "../../src/ledger/ledger.ts";
import { search } from "../../src/ledger/search.ts";
import { copyRows } from "../../src/store/copy.ts";
import { MIGRATIONS } from "../../src/store/migrations.ts";
import { openStore } from "../../src/store/open.ts";
import { PRIMARY_KEYS, USAGE_COLUMNS } from "../../src/store/tables.ts";
import { sha256 } from "../support/data.ts";
import { until } from "../support/deadlines.ts";
import { queryOn } from "../support/postgres.ts";
import { usePostgres } from "../support/use-postgres.ts";
import { addTeam, BUILT, databasePath, log, withStore } from "./store.ts";

const postgres = usePostgres();

const all = (table, order) => (store) => store.read(store.sql.selectFrom(table).selectAll().orderBy(order));
const [teams, events, usage] = [all("teams", "id"), all("events", "id"), all("usage", "value")];
const names = async (store) => (await teams(store)).map(({ name }) => name);
const ledgerOn = (store, keyFile = `${databasePath()}.key`) => Ledger.open(store, keyFile, log);

function addSeconds(store, value: string, seconds: number) {
  const key = { label: "", month: "", value, team_id: "", template: "", day: "", state: "" };
  return store.add("usage", key, {
    ...Object.fromEntries(USAGE_COLUMNS.map((column) => [column, 0])),
    seconds,
  });
}

describe.for([
  { name: "SQLite", newPlace: async () => databasePath() },
  { name: "Postgres", newPlace: () => postgres.newDatabase() },
])("$name", ({ newPlace }) => {
  test("a write is all or nothing, and its failure spares the writes that were grouped with it", async () =>
    withStore(await newPlace(), async (store) => {
      const writes = [["a"], ["b", "a"], ["c"]].map((group) =>
        store.write(...group.map((name) => addTeam(store, name))),
      );
      const [first, second, third] = await Promise.allSettled(writes);

      expect([first.status, second.reason.code, third.status]).toEqual([
        "fulfilled",
        "already_exists",
        "fulfilled",
      ]);
      expect(await names(store)).toEqual(["a", "c"]);
    }));

  test("a read sees the writes that were asked for before it and no later one, and a scan sees those too", async () =>
    withStore(await newPlace(), async (store) => {
      const [, seen, , scanned] = await Promise.all([
        store.write(addTeam(store, "a")),
        names(store),
        store.write(addTeam(store, "b")),
        store.scan(store.sql.selectFrom("teams").select("name").orderBy("name")),
      ]);
      expect([seen, scanned]).toEqual([["a"], [{ name: "a" }, { name: "b" }]]);
    }));

  test("any text comes back as it was but for U+0000, in the order of its bytes, and sums add up", async () =>
    withStore(await newPlace(), async (store) => {
      const unit = fc.oneof(
        fc.constantFrom(...Array.from("\0'\\$?aB_-é")),
        fc.string({ unit: "binary", maxLength: 1 }),
      );
      const texts = [...new Set(fc.sample(fc.string({ unit, maxLength: 4 }), { seed: 1, numRuns: 300 }))];
      for (const seconds of [0.25, 2 ** 40])
        await store.write(...texts.map((text) => addSeconds(store, text, seconds)));

      expect((await usage(store)).map(({ value, seconds }) => [value, seconds])).toEqual(
        texts
          .map((text) => text.replaceAll("\0", "\uFFFD"))
          .toSorted((a, b) => Buffer.from(a).compare(Buffer.from(b)))
          .map((text) => [text, 2 ** 40 + 0.25]),
      );
      expect(await store.read(store.sql.selectFrom("usage").selectAll().where("value", "in", []))).toEqual(
        [],
      );
    }));

  test("a later migration keeps what was stored, and an older program then refuses the database", async () => {
    const place = await newPlace();
    await withStore(place, (store) => store.write(addTeam(store, "a")));
    const later = [
      ...MIGRATIONS,
      "ALTER TABLE teams ADD COLUMN region TEXT; UPDATE teams SET region = 'here'",
    ];

    expect(await withStore(place, teams, later)).toMatchObject([
      { id: "a", name: "a", created_at: 1, region: "here" },
    ]);
    await expect(withStore(place, teams)).rejects.toThrow(/has version \d+.*Upgrade Glovebox/);
  });

  test("a migration that fails leaves the database as it was", async () => {
    const place = await newPlace();
    await withStore(place, (store) => store.write(addTeam(store, "a")));

    await expect(withStore(place, teams, [...MIGRATIONS, "DELETE FROM teams", "NOT SQL"])).rejects.toThrow(
      "syntax error",
    );
    expect(await withStore(place, names)).toEqual(["a"]);
  });

  test("each team's events form one chain, across batches and restarts, which is searched and expires", async () => {
    const [place, keyFile] = [await newPlace(), `${databasePath()}.key`];
    for (const count of [450, 7]) {
      await withStore(place, async (store) => {
        const ledger = await ledgerOn(store, keyFile);
        for (const teamId of count === 450 ? ["a", "b"] : [])
          await ledger.commit({ teamId, type: "team.created", data: {} }, addTeam(store, teamId));
        const data = { name: '\0,"sentBytes":9', sentBytes: 2 ** 33, receivedBytes: 1 };
        for (let n = 0; n < count; n++)
          ledger.note({ teamId: n % 3 ? "a" : "b", sandboxId: "s", type: "network.connection", data });
        await ledger.seal();
      });
    }

    await withStore(place, async (store) => {
      const [rows, ledger] = [await events(store), await ledgerOn(store, keyFile)];
      const heads = { a: "", b: "" };
      expect(rows).toHaveLength(459);
      for (const { team_id: team, sandbox_id: sandbox, type, at, data, hash } of rows) {
        heads[team] = sha256(JSON.stringify([1, heads[team], team, sandbox, type, at, sha256(data)]));
        expect(hash).toBe(heads[team]);
      }
      expect(await ledger.networkBytesOf("s")).toBe(457 * (2 ** 33 + 1));
      const filter = {
        teamId: "b",
        types: ["team.created", "network.connection"],
        since: 1,
        until: Date.now() + 1,
      };
      expect(await ledger.find(filter, { limit: 1000, skip: 4 })).toHaveLength(150);
      expect(await ledger.find({ since: 0.5, until: 1e30 }, { limit: 1000 })).toHaveLength(459);
      expect(await ledger.find({ since: Infinity }, { limit: 1 })).toEqual([]);

      await ledger.expire("a", Date.now() + 1, new AbortController().signal);
      expect([await ledger.verify("a"), await ledger.verify("b")]).toEqual([
        { checked: 0, expired: 305 },
        { checked: 154, expired: 0 },
      ]);
    });
  });

  test("a change that fails records no event, and grouped events keep their place before a later change", async () =>
    withStore(await newPlace(), async (store) => {
      const ledger = await ledgerOn(store);
      const created = { teamId: "a", type: "team.created", data: {} };
      await ledger.commit(created, addTeam(store, "a"));
      await expect(ledger.commit(created, addTeam(store, "a"))).rejects.toThrow(/unique/i);
      ledger.note({ teamId: "a", type: "command.started", data: {} });
      await ledger.commit({ teamId: "a", type: "sandbox.ended", data: {} });
      await ledger.seal();

      expect((await events(store)).map(({ type }) => type)).toEqual([
        "team.created",
        "command.started",
        "sandbox.ended",
      ]);
    }));
});

describe("Postgres alone", () => {
  test("it has SQLite's tables, columns and indexes, and rows go there and back in pages", async () => {
    const [path, url] = [databasePath(), await postgres.newDatabase()];
    const [before, after] = await withStore(path, async (first) => {
      await first.write(...Array.from({ length: 450 }, (_, n) => addSeconds(first, `${n}\0`, n)));
      return withStore(url, async (second) => {
        await copyRows(first, second);
        return [
          await usage(first),
          await withStore(databasePath(), (third) => copyRows(second, third).then(() => usage(third))),
        ];
      });
    });
    expect([after.length, after]).toEqual([450, before]);

    const sqlite = new Database(path);
    const inSqlite = (sql: string) =>
      (sqlite.prepare(sql).all() as { name: string }[]).map(({ name }) => String(name)).toSorted();
    const inPostgres = async (sql: string) =>
      (await queryOn(url, sql)).map(({ name }) => String(name)).toSorted();
    expect(inSqlite("SELECT name FROM sqlite_schema WHERE type = 'table'")).toEqual(
      Object.keys(PRIMARY_KEYS).toSorted(),
    );
    expect(
      await inPostgres(`SELECT table_name || '.' || column_name AS name FROM information_schema.columns
        WHERE table_schema = 'public' AND table_name <> 'installation' AND column_name <> 'rowid'`),
    ).toEqual(
      inSqlite(
        "SELECT t.name || '.' || c.name AS name FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.type = 'table'",
      ),
    );
    expect(await inPostgres("SELECT indexname AS name FROM pg_indexes")).toEqual(
      expect.arrayContaining(
        inSqlite("SELECT name FROM sqlite_schema WHERE type = 'index' AND sql IS NOT NULL"),
      ),
    );
    sqlite.close();
  });

  test.for(["request", "answer"] as const)("a transaction whose %s is lost goes in once", async (lost) => {
    const relay = await postgres.relayTo(await postgres.newDatabase());
    await withStore(relay.url, async (store) => {
      relay.loseNext(lost);
      const writes = [1, 2].map((seconds) => store.write(addSeconds(store, "", seconds)));
      await expect(usage(store)).rejects.toMatchObject({ code: "database_unavailable" });
      await Promise.all([...writes, store.write(addSeconds(store, "", 4))]);

      expect(await usage(store)).toMatchObject([{ seconds: 7 }]);
    });
  });

  test("a count of bytes and the sealing of events wait out an outage", async () =>
    withStore(await postgres.newDatabase(), async (store) => {
      const ledger = await ledgerOn(store);
      await ledger.commit({ teamId: "a", type: "team.created", data: {} }, addTeam(store, "a"));
      await postgres.crash();
      const [bytes] = [ledger.networkBytesOf("s").catch(String), await ledger.seal()];
      await postgres.start();

      expect(await bytes).toBe(0);
      await expect.poll(async () => (await events(store))[0].hash).toBeTruthy();
    }));

  test("writes that a lock holds up for too long are tried again, and a malformed one is not", async () => {
    const url = await postgres.newDatabase();
    await withStore(url, async (store) => {
      const admin = new Client(url);
      await admin.connect();
      await admin.query("BEGIN; LOCK usage");
      const write = store.write(addSeconds(store, "", 1)).catch(String);
      const cancel = "SELECT pg_cancel_backend(pid) FROM pg_locks WHERE NOT granted";
      await expect.poll(() => queryOn(url, cancel)).toHaveLength(1);
      await until("the write to be tried again", async () => (await queryOn(url, cancel)).length);
      await admin.end();
      expect([await write, await usage(store)]).toMatchObject([undefined, [{ seconds: 1 }]]);

      const ids = Array.from({ length: 2 ** 16 }, String);
      await expect(store.write(store.sql.deleteFrom("teams").where("id", "in", ids))).rejects.toMatchObject({
        code: "internal",
      });
    });
  });

  test("a search reads no more than its page, however common and far back what it looks for is", async () => {
    const url = await postgres.newDatabase();
    await withStore(url, async (store) => {
      await store.write(addTeam(store, "old"), addTeam(store, "new"));
      await queryOn(
        url,
        `INSERT INTO events (team_id, sandbox_id, actor, type, at, data)
          SELECT age, age, age, age, n, '{}' FROM generate_series(1, 4000) n,
            LATERAL (SELECT CASE WHEN n <= 2000 THEN 'old' ELSE 'new' END AS age) ages ORDER BY n;
          ANALYZE events`,
      );
      const explain = (query) => {
        const { sql, parameters } = query.compile();
        return store.scan({ compile: () => ({ sql: `EXPLAIN ANALYZE ${sql}`, parameters }) });
      };
      for (const more of [{}, { teamId: "old" }])
        for (const filter of [{ teamId: "old" }, { sandboxId: "old" }, { by: "old" }, { types: ["old"] }]) {
          let plan;
          const scan = async (query) => ((plan = JSON.stringify(await explain(query))), []);
          await search({ ...store, scan }, { ...filter, ...more } as never, { limit: 5, newestFirst: true });
          expect(plan).toContain("events_by_");
          expect(plan).not.toMatch(/(Filter: |actual time=\S+ rows=)\d{3}/);
        }
    });
  });

  test("a folder takes neither what a failed move left, nor a new SQLite file once it has moved", async () => {
    const [path, first, second] = [
      databasePath(),
      await postgres.newDatabase(),
      await postgres.newDatabase(),
    ];
    const place = { folder: dirname(path), built: BUILT, log };
    const namesIn = async (url?: string) => {
      const store = await openStore(place, url);
      return names(store).finally(() => store.close());
    };
    mkdirSync(path);
    for (const url of [first, second]) await expect(namesIn(url)).rejects.toThrow("The database failed");
    rmSync(path, { recursive: true });
    await withStore(path, (store) => store.write(addTeam(store, "a")));

    expect(await namesIn(second)).toEqual(["a"]);
    await expect(namesIn(first)).rejects.toThrow("does not hold this data folder's records");
    // As a Glovebox that knows nothing of Postgres would.
    await expect(withStore(path, names)).rejects.toThrow("not a database");
    rmSync(join(place.folder, "postgres.json"));
    await expect(namesIn()).rejects.toThrow("postgres.json is missing");
  });

  test("it refuses a database that is in use, another program's, or in another encoding", async () => {
    const [used, foreign] = [await postgres.newDatabase(), await postgres.newDatabase()];
    await queryOn(foreign, "CREATE TABLE teams (name text)");
    const latin = await postgres.newDatabase(
      "ENCODING 'LATIN1' LOCALE_PROVIDER libc LOCALE 'C' TEMPLATE template0",
    );

    await withStore(used, () =>
      expect(withStore(used, names)).rejects.toThrow("another Glovebox server is using it"),
    );
    await expect(withStore(foreign, names)).rejects.toThrow("belongs to another program");
    await expect(withStore(latin, names)).rejects.toThrow("has the encoding LATIN1");
  });
});

test("SQLite's thread for scans is started again, if it once failed to open the file", () => {
  const path = databasePath();
  return withStore(path, async (store) => {
    const scan = () => store.scan(store.sql.selectFrom("teams").selectAll());
    renameSync(dirname(path), `${dirname(path)}-away`);
    const failure = await scan().catch((error) => error);
    renameSync(`${dirname(path)}-away`, dirname(path));

    expect(failure.message).toContain("The database failed");
    expect(await scan()).toEqual([]);
  });
});
