/** The instructions that reach the network. */
import { hash } from "node:crypto";
import { expect } from "vitest";
import { test } from "../network/harness/fixtures.ts";
import { seen, storeSecret } from "../network/secrets/fixtures.ts";
import { attempt, build, inside } from "./builds.ts";

test("ADD fetches a URL through the gate, and again unless it has a checksum", async ({
  network,
  server,
}) => {
  let version = 1;
  const site = await network.site({ handler: (_request, response) => response.end(`v${version}`) });
  const closed = await network.site({ range: "private" });
  const checksum = `--checksum=sha256:${hash("sha256", "v1")}`;
  const text = `FROM base
    ADD ${checksum} --chmod=644 https://${site.name}/pinned /out/renamed
    ADD https://${site.name}/a/my%20file?x=[1] /out/`;
  const failure = async (line: string) => (await attempt(server, `FROM base\n${line}`)).failure;

  await build(server, text);
  version = 2;
  const { name } = await build(server, text);

  expect(await inside(server, name, "cd /out; stat -c '%n %a' *; cat *", "root")).toEqual([
    "my file 600",
    "renamed 644",
    "v2v1",
  ]);
  expect(site.requests.filter(({ url }) => url === "/pinned")).toHaveLength(1);
  expect(await failure(`ADD ${checksum} https://${site.name}/other /`)).toMatch(
    /^Line 2 .*\nThe checksum is sha256:/,
  );
  expect(await failure(`ADD http://${closed.name}/ /file`)).toMatch(/^Line 2 /);
  expect(closed.connections).toEqual([]);
});

test("RUN can use a secret, which is not in the result, or have no network", async ({ network, server }) => {
  const [site, unvisited] = [await network.site(), await network.site()];
  const secret = await storeSecret(server, { hosts: site.name });
  const send = (value: string) => `curl -fsS -H "Authorization: ${value}" https://${site.name}`;
  const text = `FROM base
    RUN echo own >/etc/token
    RUN --mount=type=secret,id=${secret.name},target=/etc/token ${send("$(cat /etc/token)")}
    RUN --mount=type=secret,id=${secret.name} --mount=type=secret,id=${secret.name},env=KEY \\
        --mount=type=secret,id=optional ${send("$(cat /run/secrets/*)")} -H "X-Key: $KEY"
    ENV LATER=\${e2b.secrets.${secret.name}}
    RUN ${send("$LATER")}
    RUN --network=none ! curl -sS -m 5 https://${unvisited.name}`;

  const { name, log } = await build(server, text);

  expect(seen(site)).toEqual([secret.value, secret.value, secret.value]);
  expect(seen(site, "x-key")).toEqual([undefined, secret.value, undefined]);
  expect(unvisited.connections).toEqual([]);
  expect(log).toContainEqual(expect.stringContaining('without the secret "optional"'));
  expect(await inside(server, name, 'ls -A /run/secrets 2>&-; echo "[$KEY$LATER]"; cat /etc/token')).toEqual([
    "[]",
    "own",
  ]);
  const required = await attempt(server, "FROM base\nRUN --mount=type=secret,id=gone,required true");
  expect(required.failure).toMatch(/^Line 2 .*"gone", which does not exist/);
});
