/** Storing secrets, through the SDK's `Secret`. */
import { Secret, SecretNotFoundError } from "e2b";
import { expect } from "vitest";
import { failureOf, sh } from "../../support/shell.ts";
import { addTeam } from "../harness/policies.ts";
import { newValue, storeSecret, test as base } from "./fixtures.ts";

const test = base.extend("team", async ({ server }) => {
  const team = await addTeam(server);
  return { ...team, sdk: { ...server.sdk, apiKey: team.apiKey } };
});

test("a secret is created, found by id or name, updated and destroyed", async ({ team: { sdk } }) => {
  const created = await Secret.create("My-Key", newValue(), { ...sdk, metadata: { owner: "ada" } });
  expect(created).toMatchObject({ name: "my-key", version: 1, metadata: { owner: "ada" } });
  expect(created.secretId).toMatch(/^sec_/);
  for (const reference of [created.secretId, "my-key", "MY-KEY"])
    expect(await Secret.getInfo(reference, sdk)).toEqual(created);
  expect((await failureOf(Secret.create("MY-key", "other", sdk))).message).toMatch(/already a secret/);

  const { secretId, createdAt } = created;
  const kept = { secretId, createdAt, version: 2, metadata: { owner: "ada" } };
  expect(await Secret.update("my-key", newValue(), sdk)).toMatchObject(kept);
  const relabelled = await Secret.update(secretId, newValue(), { ...sdk, metadata: { a: "b" } });
  expect([relabelled.version, relabelled.metadata]).toEqual([3, { a: "b" }]);

  expect(await Secret.exists("my-key", sdk)).toBe(true);
  expect([await Secret.destroy("my-key", sdk), await Secret.destroy(secretId, sdk)]).toEqual([true, false]);
  expect(await Secret.exists("my-key", sdk)).toBe(false);
  expect(await failureOf(Secret.update(secretId, "value", sdk))).toBeInstanceOf(SecretNotFoundError);
  expect((await Secret.create("my-key", newValue(), sdk)).secretId).not.toBe(secretId);
});

test("the list is paged, and a deletion between pages skips nothing", async ({ team: { sdk } }) => {
  for (const name of ["e", "b", "d", "a", "c"]) await Secret.create(name, newValue(), sdk);
  const paginator = Secret.list({ ...sdk, limit: 2 });
  const pages = [];
  while (paginator.hasNext) {
    pages.push((await paginator.nextItems()).map(({ name }) => name));
    await Secret.destroy("b", sdk);
  }
  expect(pages).toEqual([["a", "b"], ["c", "d"], ["e"]]);
});

test("no reply holds the value, and the scope stays until it is changed", async ({ team: { member } }) => {
  const value = newValue();
  const scope = { hosts: ["a.test", "*.b.test"], methods: ["GET"], paths: ["/v1/*"] };
  const replies = [
    await member("POST", "/secrets", { name: "key", value, ...scope, methods: ["get"] }),
    await member("POST", "/secrets/key", { value }),
    await member("GET", "/secrets/key"),
  ];
  for (const { body } of replies) expect(body).toMatchObject(scope);
  const lifted = await member("POST", "/secrets/key", { value, paths: null });
  expect([lifted.body.hosts, lifted.body.paths]).toEqual([scope.hosts, undefined]);
  expect((await member("POST", "/secrets/key", { hosts: ["mine.test"] })).status).toBe(400);
  expect(JSON.stringify([...replies, lifted, await member("GET", "/secrets")])).not.toContain(value);
});

test("another team's secret is not found", async ({ server, team: { sdk, apiKey }, create }) => {
  const { name, envs } = await storeSecret(server, { hosts: "a.test" });
  const { secretId } = await Secret.getInfo(name, server.sdk);

  for (const reference of [name, secretId]) {
    expect(await failureOf(Secret.getInfo(reference, sdk))).toBeInstanceOf(SecretNotFoundError);
    expect(await failureOf(Secret.update(reference, "mine", sdk))).toBeInstanceOf(SecretNotFoundError);
    expect(await Secret.destroy(reference, sdk)).toBe(false);
  }
  expect(await Secret.list(sdk).nextItems()).toEqual([]);
  expect((await failureOf(create({ apiKey, envs }))).message).toContain("does not exist");
  expect((await Secret.create(name, "mine", sdk)).secretId).not.toBe(secretId);
  expect((await Secret.getInfo(name, server.sdk)).version).toBe(1);
});

test.for<[string, object, RegExp]>([
  ["an id's prefix", { name: "sec_x" }, /only ids start/],
  ["a space in the name", { name: "a b" }, /name.*letters/],
  ["an empty value", { value: "" }, /value.*empty/],
  ["a blank value", { value: "  " }, /value.*empty/],
  ["a line break", { value: "hunter2\n" }, /line break/],
  ["a huge value", { value: "hunter2".repeat(3000) }, /value/],
  ["an address as host", { hosts: ["11.1.1.1"] }, /11\.1\.1\.1.*names no host/],
  ["every host", { hosts: ["*"] }, /names no host/],
  ["a URL as host", { metadata: { "glovebox.hosts": "https://a.test/" } }, /https:\/\/a\.test/],
  ["no hosts", { hosts: [] }, /empty list/],
  ["a bad method", { methods: ["GET /"] }, /method/],
  ["a relative path", { paths: ["v1"] }, /must start with/],
  ["a star inside a path", { paths: ["/a/*/b"] }, /only at its end/],
  ["a misspelt option", { metadata: { "glovebox.host": "a.test" } }, /glovebox\.hosts/],
  ["two lists of hosts", { hosts: ["a.test"], metadata: { "glovebox.hosts": "b.test" } }, /twice/],
])("%s is refused", async ([, fields, message], { server }) => {
  const { status, body } = await server.api("POST", "/secrets", {
    json: { name: "refused", value: "hunter2", ...fields },
  });
  expect([status, body.message]).toEqual([400, expect.stringMatching(message)]);
  expect(body.message).not.toContain("hunter2");
});

test("a variable gets the placeholder of a secret that has hosts", async ({ server, create }) => {
  const { name, placeholder } = await storeSecret(server, { hosts: "a.test" });
  const sandbox = await create({ envs: { HEADER: `Bearer ${Secret.fill(name)}` } });
  expect(await sh(sandbox, "echo $HEADER")).toBe(`Bearer ${placeholder}`);

  const { envs } = await storeSecret(server, {});
  expect((await failureOf(create({ envs }))).message).toContain("glovebox.hosts");
});
