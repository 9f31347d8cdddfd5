import { Sandbox } from "e2b";
import { expect } from "vitest";
import { until } from "../support/deadlines.ts";
import { test } from "../support/fixtures.ts";

const ids = (sandboxes) => sandboxes.map(({ sandboxId }) => sandboxId);
const list = async (server, options) => ids(await Sandbox.list({ ...server.sdk, ...options }).nextItems());

/** Creates a sandbox for each set of metadata, no two in the same millisecond. */
async function createInOrder(create, ...metadataSets) {
  const sandboxes = [];
  for (const metadata of metadataSets) {
    sandboxes.push(await create({ metadata }));
    const createdBy = Date.now();
    await until("the clock to move", () => Date.now() > createdBy);
  }
  return sandboxes;
}

test("the list has running sandboxes only, newest first unless asked", async ({ server, create }) => {
  await server.poolFilled();
  expect(await list(server)).toEqual([]);
  const [first, killed, last] = await createInOrder(create, {}, {}, {});
  await killed.kill();

  expect(await list(server)).toEqual(ids([last, first]));
  expect(await list(server, { order: "asc" })).toEqual(ids([first, last]));
});

test("an entry agrees with the sandbox's info", async ({ server, create }) => {
  const sandbox = await create({ metadata: { job: "review" }, cpuCount: 1, memoryMB: 256 });

  const [{ volumeMounts: _, ...entry }] = await Sandbox.list(server.sdk).nextItems();

  expect(await sandbox.getInfo()).toMatchObject(entry);
});

test("a metadata filter needs every pair to match exactly", async ({ server, create }) => {
  const [both, one] = await createInOrder(create, { app: "x", user: "ada" }, { app: "x" }, { app: "xy" }, {});
  const matching = (metadata) => list(server, { query: { metadata } });

  expect(await matching({ app: "x" })).toEqual(ids([one, both]));
  expect(await matching({ app: "x", user: "ada" })).toEqual(ids([both]));
  expect(await matching({ app: "%" })).toEqual([]);
});

test.for([{ "a b": "c&d" }, { "k=ey": "100% + 1" }, { "ü.$'\"": "€ %20" }, { empty: "" }])(
  "the filter %j survives its encoding",
  async (metadata, { server, create }) => {
    const [wanted] = await createInOrder(create, metadata, {});

    expect(await list(server, { query: { metadata } })).toEqual(ids([wanted]));
  },
);

test("the list filters by state, template and start time", async ({ server, create }) => {
  const [first, second] = await createInOrder(create, {}, {});
  const { startedAt, templateId } = await second.getInfo();
  const matching = (query) => list(server, { query });

  expect(await matching({ state: ["running", "paused"] })).toEqual(ids([second, first]));
  expect(await matching({ state: ["paused"] })).toEqual([]);
  expect(await matching({ template: "base" })).toEqual(ids([second, first]));
  expect(await matching({ template: templateId })).toEqual(ids([second, first]));
  expect(await matching({ template: "unknown" })).toEqual([]);
  expect(await matching({ startedAfter: startedAt })).toEqual(ids([second]));
});

test.for(["asc", "desc"])(
  "%s pages hold each sandbox once, with no empty last page",
  async (order, { server, create }) => {
    await Promise.all(Array.from({ length: 6 }, () => create()));
    const paginator = Sandbox.list({ ...server.sdk, order, limit: 2 });
    const pages = [];

    while (paginator.hasNext) pages.push(ids(await paginator.nextItems()));

    expect(pages.map(({ length }) => length)).toEqual([2, 2, 2]);
    expect(pages.flat()).toEqual(await list(server, { order }));
  },
);

test("paging keeps its place while sandboxes come and go", async ({ server, create }) => {
  const [a, b, c, d] = await createInOrder(create, {}, {}, {}, {});
  const paginator = Sandbox.list({ ...server.sdk, limit: 2 });
  expect(ids(await paginator.nextItems())).toEqual(ids([d, c]));

  await Promise.all([c.kill(), d.kill(), create()]);

  expect(ids(await paginator.nextItems())).toEqual(ids([b, a]));
});

test.for([
  "limit=0",
  "limit=101",
  "limit=many",
  "state=asleep",
  "order=sideways",
  "startedAfter=soon",
  "nextToken=%25",
])("?%s is a 400", async (query, { server }) => {
  expect(await server.api("GET", `/v2/sandboxes?${query}`)).toMatchObject({
    status: 400,
    body: { code: 400 },
  });
});
