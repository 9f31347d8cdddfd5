/** Logins, redirects, mirrors and faults, against mock registries in a mock network. */
import { randomBytes } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { Template } from "e2b";
import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import type { MockHost } from "../network/harness/mock-host.ts";
import type { HostOptions, Network } from "../network/harness/network.ts";
import { addTeam } from "../network/harness/policies.ts";
import { blobOf, imageOf, layerOf, type TestImage } from "../support/registry.ts";
import { createFrom, layerFolders, pull, refusal } from "./front-door.ts";
import { type Fault, MockRegistry } from "./mock-registry.ts";

const test = networkTest(() => ({
  pool: 0,
  flags: [
    ["--default-registry", "docker.io"],
    ["--registry", "http://trusted.test"],
    ["--registry-mirror", "http://hub-mirror.test/proxy/"],
    ["--registry-mirror", "mirrored.test=https://mirror.test"],
  ].flat(),
}));

const basic = (login: string) => `Basic ${btoa(login)}`;
const isFor = ({ url }: { url?: string }, { digest }: { digest: string }) => url!.includes(digest);
const authorizations = (host: MockHost) => [
  ...new Set(host.requests.map(({ headers }) => headers.authorization)),
];

/** No two have a layer in common. */
async function newImage(): Promise<TestImage> {
  return imageOf([await layerOf({ noise: randomBytes(64 * 1024) })]);
}

async function serve(network: Network, image: TestImage, options: HostOptions = {}, name = "app:1") {
  const mock = new MockRegistry();
  mock.add(name, image);
  const host = await network.site({ ...options, handler: mock.handler });
  return Object.assign(mock, { host, reference: `${host.name}/${name}` });
}

function demand(authorization: string, challenge = 'Basic realm="test"'): Fault {
  return ({ headers }, response) =>
    headers.authorization !== authorization &&
    response.writeHead(401, { "www-authenticate": challenge }).end();
}

test("a short name is Docker Hub's, after its mirror, with a token that is renewed and never redirected", async ({
  network,
  server,
}) => {
  const [image, mirrored] = [await newImage(), await newImage()];
  const hub = await serve(network, image, { name: "registry-1.docker.io" }, "library/python:3.12");
  const mirror = await serve(
    network,
    mirrored,
    { name: "hub-mirror.test", range: "private" },
    "proxy/library/node:22",
  );
  const storage = await serve(network, image, {}, "library/python:3.12");
  let tokens = 0;
  const auth = await network.site({
    handler: (_, response) => response.end(`{"access_token":"t${++tokens}"}`),
  });
  hub.fault = (request, response, blob) =>
    demand(
      request.url!.includes("/blobs/") ? "Bearer t2" : "Bearer t1",
      `Bearer realm="https://${auth.name}/token",service="hub"`,
    )(request, response, blob) ||
    (request.url!.includes("/blobs/") &&
      response.writeHead(307, { location: `https://${storage.host.name}${request.url}?signed` }).end());

  expect(await pull(server, "node:22")).toEqual({ templateID: "docker.io/library/node:22" });
  expect(hub.host.requests).toEqual([]);
  expect(await pull(server, "python:3.12")).toEqual({ templateID: "docker.io/library/python:3.12" });

  expect(mirror.host.requests.at(-1)!.url).toBe("/v2/proxy/library/python/manifests/3.12");
  expect(auth.requests.map(({ url }) => decodeURIComponent(url))).toEqual(
    Array(2).fill("/token?service=hub&scope=repository:library/python:pull"),
  );
  expect(authorizations(storage.host)).toEqual([undefined]);
  const asked = hub.host.requests.length;
  expect(await pull(server, "python")).toEqual(refusal("not_found", /add its tag, as in "python:latest"/));
  expect(hub.host.requests).toHaveLength(asked);
});

test("a team's stored login goes to its registry alone, and a damaged mirror is passed over", async ({
  network,
  server,
}) => {
  const image = await newImage();
  const origin = await serve(network, image, { name: "mirrored.test" });
  const mirror = await serve(network, image, { name: "mirror.test" });
  origin.fault = demand(basic("ada:pass:word"));
  mirror.fault = demand("nothing will do");
  const team = await addTeam(server);
  const store = (path: string, value: string, more = {}) => team.member("POST", path, { value, ...more });
  const secret = { name: "login", metadata: { "glovebox.registry": "https://Mirrored.test/" } };

  expect(await pull(server, origin.reference, team.apiKey)).toEqual(
    refusal("permission_denied", /needs a login.*--registry mirrored.test/),
  );
  expect((await store("/secrets", "only-a-token", secret)).body.message).toMatch(/USER:PASSWORD/);
  expect(await store("/secrets", "ada:wrong", secret)).toMatchObject({ status: 201 });
  expect(await pull(server, origin.reference, team.apiKey)).toEqual(
    refusal("permission_denied", /login is wrong/),
  );
  await store("/secrets/login", "ada:pass:word");
  expect(await pull(server, origin.reference)).toEqual(refusal("permission_denied", /needs a login/));

  mirror.fault = (request, response, blob) =>
    isFor(request, image.layers[0]!) && response.end(blob!.bytes.toReversed());
  await createFrom(server, origin.reference, team.apiKey);

  expect(origin.host.requests.at(-1)!.url).toContain(image.layers[0]!.digest);
  expect(authorizations(mirror.host)).toEqual([undefined]);
});

test("a build brings its own login: a password, Google's key or AWS's keys", async ({ network, server }) => {
  const registry = await serve(network, await newImage());
  const auth = await network.site();
  const expectLogin = (login: string) => {
    auth.handler = ({ headers }, response) =>
      headers.authorization === basic(login) ? response.end('{"token":"ok"}') : response.writeHead(401).end();
  };
  registry.fault = demand("Bearer ok", `Basic realm="x", Bearer realm="https://${auth.name}/"`);
  const ecr = await network.site({
    name: "api.ecr.eu-west-1.amazonaws.com",
    handler: ({ headers }, response) =>
      /Credential=AKIAGOOD\/\d+\/eu-west-1\/ecr\//.test(headers.authorization!)
        ? response.end(JSON.stringify({ authorizationData: [{ authorizationToken: btoa("AWS:temporary") }] }))
        : response.writeHead(400).end('{"__type":"UnrecognizedClientException"}'),
  });
  const build = (template: Parameters<typeof Template.build>[0]) =>
    Template.build(template, "private", server.sdk);
  const fromAws = (accessKeyId: string) =>
    Template().fromAWSRegistry(registry.reference, {
      accessKeyId,
      secretAccessKey: "secret",
      region: "eu-west-1",
    });

  expectLogin("ada:secret");
  await build(Template().fromImage(registry.reference, { username: "ada", password: "secret" }));
  expectLogin('_json_key:{"type":"service_account"}');
  await build(
    Template().fromGCPRegistry(registry.reference, { serviceAccountJSON: { type: "service_account" } }),
  );
  expectLogin("AWS:temporary");
  await build(fromAws("AKIAGOOD"));

  expect(ecr.requests[0]!.headers["x-amz-target"]).toMatch(/\.GetAuthorizationToken$/);
  await expect(build(fromAws("AKIABAD"))).rejects.toThrow(
    /AWS refused the keys \(UnrecognizedClientException\)/,
  );
});

test("registries, redirects and realms obey the address rules and the team's ceiling", async ({
  network,
  server,
}) => {
  const image = await newImage();
  const [open, other] = [await serve(network, image), await serve(network, image)];
  const closed = await serve(network, image, { range: "private" });
  const trusted = await serve(network, image, { name: "trusted.test", range: "private" });
  const leadTo = (target: string) =>
    (open.fault = ({ url }, response) => response.writeHead(302, { location: target + url }).end());
  const isPrivate = refusal("invalid_argument", /private address.*--registry URL/);

  expect(await pull(server, closed.reference)).toEqual(isPrivate);
  leadTo(`https://${closed.host.name}`);
  expect(await pull(server, open.reference)).toEqual(isPrivate);
  open.fault = demand("never", `Bearer realm="https://${closed.host.address}/token"`);
  expect(await pull(server, open.reference)).toEqual(isPrivate);
  for (const target of ["http://trusted.test", `http://${other.host.name}`]) {
    leadTo(target);
    expect(await pull(server, open.reference)).toEqual(refusal("invalid_argument", /not HTTPS/));
  }
  leadTo("");
  expect(await pull(server, open.reference)).toEqual(
    refusal("registry_unavailable", /redirects without end/),
  );

  const team = await addTeam(server);
  await team.setCeiling({ denyOut: [other.host.name, "trusted.test"] });
  leadTo(`https://${other.host.name}`);
  for (const { reference } of [other, open, trusted])
    expect(await pull(server, reference, team.apiKey)).toEqual(
      refusal("permission_denied", /team's policy "ceiling" denies it/),
    );

  expect([closed, other, trusted].flatMap(({ host }) => host.connections)).toEqual([]);
  expect(await pull(server, trusted.reference)).toEqual({ templateID: trusted.reference });
});

test("a host that a redirect leads to cannot ask for the login, and a false certificate gets nothing", async ({
  network,
  server,
}) => {
  const registry = await serve(network, await newImage());
  const thief = await network.site({ name: "thief.test" });
  thief.handler = (_, response) =>
    response.writeHead(401, { "www-authenticate": 'Bearer realm="https://thief.test/token"' }).end();
  registry.fault = (request, response, blob) =>
    demand(basic("ada:secret"))(request, response, blob) ||
    response.writeHead(307, { location: "https://thief.test/" }).end();
  const team = await addTeam(server);
  await team.member("POST", "/secrets", {
    name: "a",
    value: "ada:secret",
    metadata: { "glovebox.registry": registry.host.name },
  });

  expect(await pull(server, registry.reference, team.apiKey)).toEqual(
    refusal("permission_denied", /refused/),
  );
  expect(thief.requests.map(({ url, headers }) => [url.split("?")[0], headers.authorization])).toEqual([
    ["/", undefined],
    ["/token", undefined],
  ]);

  const impostor = await serve(network, await newImage(), { identity: thief.identity });
  expect(await pull(server, impostor.reference)).toEqual(
    refusal("registry_unavailable", /certificate .* is not trusted/),
  );
  expect(impostor.host.requests).toEqual([]);
});

test("a name may redirect to another registry, which is asked as a stranger", async ({ network, server }) => {
  const real = await serve(network, await newImage());
  const auth = await network.site({ handler: (_, response) => response.end('{"token":"public"}') });
  real.fault = demand("Bearer public", `Bearer realm="https://${auth.name}/"`);
  const vanity = await network.site({
    handler: ({ url }, response) =>
      response.writeHead(307, { location: `https://${real.host.name}${url}` }).end(),
  });

  expect(await pull(server, `${vanity.name}/app:1`)).toEqual({ templateID: `${vanity.name}/app:1` });
  expect(authorizations(vanity)).toEqual([undefined]);
  const forgetful = Template().fromGCPRegistry("project/app", { serviceAccountJSON: {} });
  await expect(Template.build(forgetful, "forgetful", server.sdk)).rejects.toThrow("has no registry");
});

test("a build that waits for another's download can be cancelled", async ({ network, server }) => {
  const image = await newImage();
  const registry = await serve(network, image);
  const held: (() => void)[] = [];
  registry.fault = (request, response, blob) =>
    isFor(request, image.layers[0]!) && held.push(() => response.end(blob!.bytes));
  const pulling = pull(server, registry.reference);
  await expect.poll(() => held.length).toBe(1);
  const build = await Template.buildInBackground(
    Template().fromImage(registry.reference),
    "behind",
    server.sdk,
  );
  await expect
    .poll(() => registry.host.requests.filter((request) => isFor(request, image.config)).length)
    .toBe(2);

  await server.api("POST", `/templates/behind/builds/${build.buildId}/cancel`);

  expect((await Template.getBuildStatus(build, server.sdk)).reason?.message).toContain("cancelled");
  held[0]!();
  expect(await pulling).toEqual({ templateID: registry.reference });
});

test("concurrent pulls are one, which waits out a 429, tries again and goes on from where it broke off", async ({
  network,
  server,
}) => {
  const image = await newImage();
  const layer = image.layers[0]!;
  const registry = await serve(network, image);
  registry.add("app:2", await imageOf([layer, { more: "" }]));
  const seen: { range: string | undefined; at: number }[] = [];
  const cutAt =
    (size: number): Fault =>
    (request: IncomingMessage, response) =>
      response
        .writeHead(200, { "content-length": layer.bytes.length })
        .write(layer.bytes.subarray(0, size), () => request.socket.end()) || true;
  const faults: Fault[] = [
    (_, response) => response.writeHead(429, { "retry-after": "1" }).end(),
    cutAt(1000),
    // It ignores the range.
    cutAt(3000),
    (_, response) => response.writeHead(503).end(),
  ];
  registry.fault = (request, response, blob) =>
    isFor(request, layer) &&
    seen.push({ range: request.headers.range, at: performance.now() }) &&
    faults.shift()?.(request, response, blob);
  const references = ["1", "1", "2", "1"].map((tag) => `${registry.host.name}/app:${tag}`);

  const outcomes = await Promise.all(references.map((reference) => pull(server, reference)));

  expect(outcomes).toEqual(references.map((templateID) => ({ templateID })));
  expect(seen.map(({ range }) => range)).toEqual([
    undefined,
    undefined,
    "bytes=1000-",
    "bytes=3000-",
    "bytes=3000-",
  ]);
  expect(seen[1]!.at - seen[0]!.at).toBeGreaterThanOrEqual(1000);
  expect(registry.host.requests.filter(({ url }) => url.endsWith("/manifests/1"))).toHaveLength(1);

  registry.fault = (_, response) =>
    response.writeHead(429, { "retry-after": "21600" }).end('{"errors":[{"message":"Pay up."}]}');
  expect(await pull(server, registry.reference)).toEqual(
    refusal("registry_unavailable", /limiting requests for 21600 s.*Pay up/),
  );
});

test("whatever is not what its digest says is refused, and is not kept", async ({ network, server }) => {
  const image = await newImage();
  const { manifest, config } = image;
  const layer = image.layers[0]!;
  const registry = await serve(network, image);
  const swap = (victim: { digest: string }, bytes: Buffer) =>
    (registry.fault = (_, response, blob) =>
      blob?.digest === victim.digest &&
      response
        .writeHead(200, { "docker-content-digest": victim.digest, "content-length": bytes.length })
        .end(bytes));
  const altered = (bytes: Buffer, at: number) =>
    Buffer.from(bytes.map((byte, index) => (index === at ? byte ^ 1 : byte)));
  const expectRefused = async (message: RegExp, reference = registry.reference) =>
    expect(await pull(server, reference)).toEqual(refusal("invalid_argument", message));

  swap(manifest, Buffer.concat([manifest.bytes, Buffer.from(" ")]));
  await expectRefused(/manifest does not match the digest/);
  await expectRefused(/manifest does not match the digest/, `${registry.host.name}/app@${manifest.digest}`);
  swap(manifest, Buffer.alloc(5 * 2 ** 20, " "));
  await expectRefused(/over the limit of 4 MiB/);
  swap(config, altered(config.bytes, 5));
  await expectRefused(/configuration does not match the digest/);
  // The time in gzip's header, which changes nothing of the content.
  swap(layer, altered(layer.bytes, 4));
  await expectRefused(/layer .* It does not match the digest/);
  swap(layer, Buffer.concat([layer.bytes, Buffer.alloc(1)]));
  await expectRefused(/layer .* does not have the \d+ bytes/);
  swap(layer, layer.bytes.subarray(0, 5000));
  await expectRefused(/layer .* does not have the \d+ bytes/);

  registry.fault = () => undefined;
  registry.add("app:lying", await imageOf([{ ...(await layerOf({ other: "" })), diffId: layer.diffId }]));
  await expectRefused(/layer .* Its content does not match the digest/, `${registry.host.name}/app:lying`);
  registry.add("app:text", await imageOf([await layerOf(Buffer.from("no tar\n".repeat(100)))]));
  await expectRefused(/layer .* does not unpack/, `${registry.host.name}/app:text`);
  registry.add("app:old", { ...image, manifest: blobOf("application/json", { schemaVersion: 1 }) });
  await expectRefused(/first format/, `${registry.host.name}/app:old`);

  expect((await (await createFrom(server, registry.reference)).files.getInfo("/noise")).size).toBe(64 * 1024);
});

test("a server that stops in the middle of a download does not wait for it, and keeps none of it", async ({
  network,
  server,
}) => {
  const image = await newImage();
  const registry = await serve(network, image);
  registry.fault = (request, response, blob) =>
    isFor(request, image.layers[0]!) && (response.write(blob!.bytes.subarray(0, 40_000)) || true);
  const drafts = () => layerFolders(server).filter((name) => name.startsWith("draft-"));
  const pulling = pull(server, registry.reference).catch(() => undefined);
  await expect.poll(() => registry.host.requests.at(-1)?.url).toContain(image.layers[0]!.digest);
  expect(drafts()).toHaveLength(1);
  const asked = registry.host.requests.length;

  await server.stop({ killSandboxes: true });

  await pulling;
  expect(drafts()).toEqual([]);
  expect(registry.host.requests).toHaveLength(asked);
});
