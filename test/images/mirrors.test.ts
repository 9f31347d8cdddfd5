/** apt reads a folder of the test's own in place of /etc/apt, and the only server asked is the test's. */
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { chooseSources } from "../../src/images/debian-sources.ts";
import { buildEnvironment, listMirrors, transportOptions } from "../../src/images/host-apt.ts";
import { readRecipe } from "../../src/images/recipe.ts";
import { temporaryFolder } from "./folders.ts";

const PUBLIC = "http://deb.debian.org/debian";
const MIRROR = "http://mirror.test/debian";

function hostWith(files: Record<string, string>) {
  const folder = temporaryFolder({ "apt.conf.d/empty": "", "sources.list.d/empty.list": "", ...files });
  writeFileSync(join(folder, "config"), `Dir::Etc "${folder}";\nDir::Cache "${folder}";\n`);
  return { PATH: process.env.PATH, APT_CONFIG: join(folder, "config") };
}

const ONE_LINE = `deb ${MIRROR} bookworm main\n`;
const DEB822 = `Types: deb\nURIs: ${MIRROR}\nSuites: bookworm\nComponents: main\n`;

test.for([
  ["one line", "sources.list", ONE_LINE],
  ["CRLF", "sources.list", ONE_LINE.replace("\n", "\r\n")],
  ["comments", "sources.list", `# deb http://old.test/debian bullseye main\n\n${ONE_LINE.trim()} # ours`],
  [
    "options, tabs and a final slash",
    "sources.list.d/a.list",
    `  deb\t[ trusted=no lang=en ]\t${MIRROR}/  stable contrib main`,
  ],
  [
    "a CD-ROM and sources",
    "sources.list",
    `deb cdrom:[Debian 12]/ bookworm main\ndeb-src http://src.test/debian bookworm main\n${ONE_LINE}`,
  ],
  ["deb822", "sources.list.d/a.sources", DEB822],
  ["deb822 with CRLF", "sources.list.d/a.sources", DEB822.replaceAll("\n", "\r\n")],
  ["deb822 in lower case, with comments", "sources.list.d/a.sources", `# ours\n${DEB822.toLowerCase()}`],
  [
    "deb822 with a disabled stanza",
    "sources.list.d/a.sources",
    `${DEB822.replace("mirror", "off")}Enabled: no\n\n${DEB822}`,
  ],
] as const)("the mirror is found in %s", async ([, name, content]) => {
  expect((await listMirrors(hostWith({ [name]: content }))).main).toEqual([MIRROR, PUBLIC]);
});

test("a file that apt itself rejects is named, with a way round it", async () => {
  const listing = listMirrors(hostWith({ "sources.list.d/bom.list": `\uFEFF${ONE_LINE}` }));

  await expect(listing).rejects.toThrow(/GLOVEBOX_DEBIAN_MIRROR[^]*bom\.list/);
});

test("Debian's mirror comes before vendors' repositories, and keeps its password", async () => {
  const mirror = "https://ada:hunter2@mirror.test/debian";
  const host = hostWith({
    "sources.list.d/a-vendors.list":
      "deb https://vendor.test/apt bookworm main\ndeb https://other.test/linux/debian bookworm stable\ndeb https://flat.test/ ./",
    "sources.list.d/debian.list": `deb ${mirror} bookworm main\ndeb ${mirror} bookworm-updates main\ndeb http://security.test/ bookworm-security main`,
  });

  expect(await listMirrors(host)).toEqual({
    main: [mirror, "https://vendor.test/apt", PUBLIC],
    security: ["http://security.test"],
  });
});

test.for([
  ["http://archive.ubuntu.com/ubuntu/", [PUBLIC]],
  ["http://mirror.test/ubuntu-ports", [MIRROR, PUBLIC]],
  ["https://nexus.test/repository/ubuntu-proxy/", ["https://nexus.test/repository/debian-proxy", PUBLIC]],
] as const)("on Ubuntu, %s suggests %j", async ([uri, main]) => {
  const stanza = `Types: deb\nURIs: ${uri}\nSuites: noble noble-updates noble-security\nComponents: main universe\n`;

  expect(await listMirrors(hostWith({ "sources.list.d/ubuntu.sources": stanza }))).toEqual({
    main,
    security: [],
  });
});

test("the host's transport options reach the build, and its hooks and lax trust do not", async () => {
  const host = hostWith({
    "apt.conf.d/proxy": 'acquire { http { proxy "http://proxy.test:3142"; }; Check-Valid-Until "false"; };',
    "apt.conf.d/other": 'Acquire::AllowInsecureRepositories "true";\nDPkg::Post-Invoke { "echo hook"; };',
  });

  const options = await transportOptions(host);

  expect(options).toMatch(/^Acquire::http::proxy "http:\/\/proxy.test:3142";$/im);
  expect(options).toContain('Acquire::Check-Valid-Until "false";');
  expect(options).toContain(`Dir::Etc::netrc "${join(host.APT_CONFIG, "../auth.conf")}";`);
  expect(options).not.toMatch(/Insecure|hook/);
});

test("the build's environment has the proxy and no other variable of the host's", () => {
  const env = buildEnvironment({ HTTPS_PROXY: "http://proxy.test", API_TOKEN: "secret" });

  expect(env.https_proxy).toBe("http://proxy.test");
  expect(env).not.toHaveProperty("API_TOKEN");
});

test("a chosen mirror that Debian did not sign is refused, and its password is not printed", async () => {
  const requests: unknown[] = [];
  const server = createServer(({ url = "" }, response) => {
    requests.push(url);
    response.writeHead(url.endsWith("/Release") ? 200 : 404).end("Suite: trixie\nComponents: main\n");
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const address = `127.0.0.1:${(server.address() as AddressInfo).port}`;
  const env = { ...hostWith({}), GLOVEBOX_DEBIAN_MIRROR: `http://ada:hunter2@${address}/debian/` };
  const recipe = readRecipe(join(import.meta.dirname, "../../templates/base"));

  const message = await chooseSources(recipe, await transportOptions(env), temporaryFolder(), env).catch(
    String,
  );

  expect(requests).toContain("/debian/dists/trixie/Release");
  expect(message).toMatch(/GLOVEBOX_DEBIAN_MIRROR[^]*not signed/);
  expect(message).not.toContain("hunter2");
});
