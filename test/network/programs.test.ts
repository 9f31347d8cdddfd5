/** Real programs, with no flags and no proxy variables. An allowlist makes the gate read more, so all run under one. */
import type { Sandbox } from "e2b";
import { describe, expect } from "vitest";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { background, python, sh } from "../support/shell.ts";
import { node, only } from "./harness/clients.ts";
import { test as base } from "./harness/fixtures.ts";
import { BRANCH_COUNT, git, gitOverHttp, makeRepository, startSshd } from "./mocks/git.ts";
import { serveGrpc } from "./mocks/grpc.ts";
import { startPostgres } from "./mocks/postgres.ts";
import { APT_INSTALL, aptArchive, hash, npmPackage, pipIndex, serveFiles } from "./mocks/registries.ts";

const NPM = "https://registry.npmjs.org";

const test = base
  .extend("registries", { scope: "file", auto: true }, async ({ network }) => {
    const files = {
      ...npmPackage(NPM, "greet-npm"),
      ...npmPackage(NPM, "pnpm", { "bin/pnpm.js": "console.log('hello from corepack')" }),
      ...pipIndex("/simple"),
      ...aptArchive("/debian", ["trixie", "trixie-updates"]),
      ...aptArchive("/debian-security", ["trixie-security"]),
    };
    for (const name of ["registry.npmjs.org", "pypi.org", "deb.debian.org"]) {
      await network.site({ name, handler: serveFiles(files) });
    }
    return files;
  })
  .extend("postgres", { scope: "file" }, async ({ network }) => {
    const host = network.host();
    await startPostgres(network, host);
    return host;
  });

async function cloneAndPush(sandbox: Sandbox, url: string, repository: string): Promise<void> {
  await sh(sandbox, `git clone ${url} work`);
  expect(await sandbox.files.read("work/README")).toBe("branch 0\n");
  expect(await sh(sandbox, "git -C work branch -r --list 'origin/b*' | wc -l")).toBe(String(BRANCH_COUNT));

  const commit =
    "head -c 3M /dev/urandom > big; git add big; git -c user.name=A -c user.email=a@a.test commit -qm big";
  const pushed = await sh(sandbox, `set -e; cd work; ${commit}; git push -q; git rev-parse HEAD`);
  expect(git(repository, "rev-parse b0")).toBe(pushed);
}

test("a sandbox has no proxy variables", async ({ sandbox }) => {
  expect(await sh(sandbox, "env; sudo env")).not.toMatch(/proxy/i);
});

const OPEN = { label: "with no policy", rulesFor: () => undefined };
const LISTED = { label: "under an allowlist", rulesFor: only };

describe.for([OPEN, LISTED])("$label", ({ rulesFor }) => {
  const allowing = (...hosts: string[]) => ({ network: rulesFor(...hosts) });

  test("curl speaks HTTP/1.1 and HTTP/2, with TLS and without", async ({ network, create }) => {
    const site = await network.site();
    await site.serveWeb(8080, "h2c");
    const sandbox = await create(allowing(site.name));

    for (const [args, httpVersion] of [
      [`http://${site.name}`, "1.1"],
      [`--http1.1 https://${site.name}`, "1.1"],
      [`https://${site.name}`, "2.0"],
      [`--http2-prior-knowledge http://${site.name}:8080`, "2.0"],
    ]) {
      const echo = JSON.parse(
        await sh(sandbox, `curl -fsS -H 'X-Note: a  b' -d hello ${args}'/echo?q=%2F..'`),
      );
      const expected = { method: "POST", url: "/echo?q=%2F..", headers: { "x-note": "a  b" }, body: "hello" };
      expect(echo, args).toMatchObject({ ...expected, httpVersion });
    }
  });

  test("TLS runs from end to end", async ({ network, create }) => {
    const site = await network.site();
    const sandbox = await create(allowing(site.name));

    const shown = await sh(sandbox, `openssl s_client -connect ${site.name}:443 < /dev/null | openssl x509`);

    expect(shown).toBe(site.identity.cert.trim());
  });

  test("a host with only IPv6 is reached", async ({ network, create }) => {
    const site = await network.site({ range: "public6" });
    const sandbox = await create(allowing(site.name));

    expect(await sh(sandbox, `curl -fsS https://${site.name}`)).toBe(site.greeting);
    expect(await node(sandbox, `console.log(await (await fetch("http://${site.name}")).text())`)).toBe(
      site.greeting,
    );
  });

  test("wget and Python follow a redirect to another host", async ({ network, create }) => {
    const [first, second] = [await network.site(), await network.site()];
    const sandbox = await create(allowing(first.name, second.name));
    const url = `http://${first.name}/redirect?to=https://${second.name}/`;

    expect(await sh(sandbox, `wget -qO- '${url}'`)).toBe(second.greeting);
    const program = `import urllib.request\nprint(urllib.request.urlopen("${url}").read().decode())`;
    expect(await sh(sandbox, python(program))).toBe(second.greeting);
  });

  test.for(["http", "https"])(
    "an event stream over %s arrives as it is sent",
    async (scheme, { network, create }) => {
      const responses = [];
      const site = await network.site({
        handler(_request, response) {
          responses.push(response);
          response.writeHead(200, { "Content-Type": "text/event-stream" }).write("data: first\n\n");
        },
      });
      const stream = await background(
        await create(allowing(site.name)),
        `curl -NfsS ${scheme}://${site.name}`,
      );

      await expect.poll(() => stream.stdout).toBe("data: first\n\n");
      responses[0].end("data: last\n\n");

      expect((await stream.wait()).stdout).toBe("data: first\n\ndata: last\n\n");
    },
  );

  test("Node's fetch and WebSockets work", async ({ network, create }) => {
    const site = await network.site();
    const program = `
      import { once } from "node:events";
      import WebSocket from "ws";
      for (const s of ["", "s"]) {
        console.log(await (await fetch("http" + s + "://${site.name}")).text());
        const socket = new WebSocket("ws" + s + "://${site.name}");
        await once(socket, "open");
        for (const message of ["small", "large".repeat(100_000)]) {
          socket.send(message);
          console.log(String((await once(socket, "message"))[0]) === message);
        }
        socket.close(4000);
        console.log((await once(socket, "close"))[0]);
      }`;

    const lines = (await node(await create(allowing(site.name)), program)).split("\n");

    const eachScheme = [site.greeting, "true", "true", "4000"];
    expect(lines).toEqual([...eachScheme, ...eachScheme]);
  });
});

describe.for(IS_LONG_RUN ? [OPEN, LISTED] : [LISTED])("$label", ({ rulesFor }) => {
  const allowing = (...hosts: string[]) => ({ network: rulesFor(...hosts) });

  test("gRPC calls, streams and fails, with TLS and without", async ({ network, create }) => {
    const host = network.host();
    await serveGrpc(host);
    const program = `
      import { once } from "node:events";
      import { Client, credentials } from "@grpc/grpc-js";
      for (const [port, security] of [[443, credentials.createSsl()], [50051, credentials.createInsecure()]]) {
        const client = new Client("${host.name}:" + port, security);
        const call = (name) => new Promise((resolve) =>
          client.makeUnaryRequest("/mock.Mock/" + name, Buffer.from, String, "hi", (error, reply) =>
            resolve(reply ?? error.message)));
        console.log(await call("Shout"));
        console.log(await call("Fail"));
        const chat = client.makeBidiStreamRequest("/mock.Mock/Chat", Buffer.from, String);
        for (const text of ["one", "two"]) {
          chat.write(text);
          console.log((await once(chat, "data"))[0]);
        }
        chat.end();
        console.log((await once(chat, "status"))[0].code);
        client.close();
      }`;

    const lines = (await node(await create(allowing(host.name)), program)).split("\n");

    const eachPort = ["HI", "5 NOT_FOUND: no such thing", "re: one", "re: two", "0"];
    expect(lines).toEqual([...eachPort, ...eachPort]);
  });

  test("git clones many refs and pushes over HTTPS", async ({ network, create }) => {
    const repository = makeRepository(network);
    const site = await network.site({ handler: gitOverHttp(repository) });

    await cloneAndPush(await create(allowing(site.name)), `https://${site.name}/repository.git`, repository);

    expect(site.requests.map(({ headers }) => headers["content-encoding"])).toContain("gzip");
  });

  test("git clones and pushes over SSH", async ({ network, create }) => {
    const [host, repository] = [network.host(), makeRepository(network)];
    const { privateKey, knownHost } = await startSshd(network, host);
    const sandbox = await create(allowing(`${host.name}:22`));
    await sandbox.files.write(".ssh/id_ed25519", privateKey);
    await sandbox.files.write(".ssh/known_hosts", knownHost);
    await sh(sandbox, "chmod 600 .ssh/id_ed25519");

    await cloneAndPush(sandbox, `git@${host.name}:${repository}`, repository);
  });

  test("a Postgres client queries, with TLS and without", async ({ postgres, create }) => {
    const program = `
      import pg from "pg";
      for (const ssl of [false, true]) {
        const client = new pg.Client({ host: "${postgres.name}", user: "tester", database: "postgres", ssl });
        await client.connect();
        const { rows } = await client.query("select ssl from pg_stat_ssl, generate_series(1, 5000) where pid = pg_backend_pid()");
        console.log(rows.length, rows[0].ssl);
        await client.end();
      }`;

    expect(await node(await create(allowing(`${postgres.name}:5432`)), program)).toBe(
      "5000 false\n5000 true",
    );
  });

  test("apt installs a package", async ({ create }) => {
    const sandbox = await create(allowing("deb.debian.org"));

    expect(await sh(sandbox, `${APT_INSTALL} && greet-apt`)).toBe("hello from apt");
  });

  test("pip installs a package", async ({ create }) => {
    const sandbox = await create(allowing("pypi.org"));

    expect(await sh(sandbox, "pip install greet >&2 && greet-pip")).toBe("hello from pip");
  });

  test("npm installs a package, and corepack fetches a package manager", async ({ registries, create }) => {
    const sandbox = await create(allowing("registry.npmjs.org"));
    const packageManager = `pnpm@1.0.0+sha256.${hash("sha256", registries["/pnpm/-/pnpm-1.0.0.tgz"])}`;
    await sandbox.files.write("app/package.json", JSON.stringify({ packageManager }));

    expect(await sh(sandbox, "npm install greet-npm >&2 && node_modules/.bin/greet-npm")).toBe(
      "hello from npm",
    );
    expect(await sh(sandbox, "cd app && corepack pnpm")).toContain("hello from corepack");
  });
});
