import { expect, test } from "vitest";
import { MIGRATIONS } from "../../src/store/migrations.ts";
import { addTeam, databasePath, withStore } from "./store.ts";

const teams = (store) => store.read(store.sql.selectFrom("teams").selectAll().orderBy("id"));
const names = async (store) => (await teams(store)).map(({ name }) => name);

test("a write is all or nothing, and its failure spares the writes that were grouped with it", () =>
  withStore(databasePath(), async (store) => {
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

test("a read sees the writes that were asked for before it, and no later one", () =>
  withStore(databasePath(), async (store) => {
    const [, seen] = await Promise.all([
      store.write(addTeam(store, "a")),
      names(store),
      store.write(addTeam(store, "b")),
    ]);
    expect(seen).toEqual(["a"]);
  }));

test("a later migration keeps what was stored, and an older program then refuses the database", async () => {
  const path = databasePath();
  await withStore(path, (store) => store.write(addTeam(store, "a")));
  const later = [...MIGRATIONS, "ALTER TABLE teams ADD COLUMN region TEXT DEFAULT 'here'"];

  expect(await withStore(path, teams, later)).toMatchObject([
    { id: "a", name: "a", created_at: 1, region: "here" },
  ]);
  await expect(withStore(path, teams)).rejects.toThrow(/has version \d+.*Upgrade Glovebox/);
});

test("a migration that fails leaves the database as it was", async () => {
  const path = databasePath();
  await withStore(path, (store) => store.write(addTeam(store, "a")));

  await expect(withStore(path, teams, [...MIGRATIONS, "DELETE FROM teams", "NOT SQL"])).rejects.toThrow(
    "syntax error",
  );
  expect(await withStore(path, names)).toEqual(["a"]);
});
