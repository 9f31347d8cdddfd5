/** `--mirror host`, on a mock machine whose package managers have the settings that each test gives them. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { temporaryFolder } from "../images/folders.ts";
import { test } from "../network/harness/fixtures.ts";
import type { Network } from "../network/harness/network.ts";
import { glovebox } from "./launcher.ts";

const PUBLIC_DEFAULTS = {
  "apt/sources.list": "deb http://deb.debian.org/debian bookworm main\n",
  ".npmrc": "registry=https://registry.npmjs.org/\n",
  ".config/pip/pip.conf": "[global]\nindex-url = https://pypi.org/simple\n",
};

const OVERRIDING_VARIABLES = [
  "NPM_CONFIG_REGISTRY",
  "NPM_CONFIG_USERCONFIG",
  "PIP_INDEX_URL",
  "PIP_CONFIG_FILE",
]
  .flatMap((name) => [name, name.toLowerCase(), `GLOVEBOX_${name}`])
  .concat("GLOVEBOX_DEBIAN_MIRROR", "http_proxy", "https_proxy");

/** The environment of a root whose home folder holds these files, and apt's too. */
function hostWith(files: Record<string, string>) {
  const folder = temporaryFolder({
    ...PUBLIC_DEFAULTS,
    "apt/apt.conf.d/empty": "",
    "apt/sources.list.d/empty.list": "",
    ...files,
  });
  writeFileSync(join(folder, "apt.conf"), `Dir::Etc "${folder}/apt";\nDir::Cache "${folder}/apt";\n`);
  const cleared = Object.fromEntries(OVERRIDING_VARIABLES.map((name) => [name, ""]));
  return { ...cleared, HOME: folder, SUDO_UID: "0", APT_CONFIG: join(folder, "apt.conf") };
}

function repository(network: Network, origin: string) {
  return network.site({
    range: "private",
    handler: ({ url = "" }, response) => {
      response.statusCode = /^\/debian(|-security)\/dists\/trixie\1\/InRelease$/.test(url) ? 200 : 404;
      response.end(`Origin: ${origin}\n`);
    },
  });
}

const chosenIn = (log: string) => /Mirrors for sandboxes: (.*)/.exec(log)?.[1]?.split(", ");

test("sandboxes get the host's apt, npm and pip mirrors, and none of its tokens", async ({
  network,
  startServer,
}) => {
  const [vendor, debian] = await Promise.all([repository(network, "Vendor"), repository(network, "Debian")]);
  const env = hostWith({
    "apt/sources.list": [vendor, debian]
      .map(({ name }) => `deb http://${name}/debian bookworm main\n`)
      .join(""),
    ".npmrc":
      '; ours\r\n@acme:registry=https://scoped.test/\r\nregistry = "https://npm.test/all/"\r\n//npm.test/all/:_authToken=canary\r\n',
    ".config/pip/pip.conf":
      "[global]\nextra-index-url = https://extra.test/\nindex_url =\n  https://pip.test/simple\n",
  });

  const server = await startServer({ flags: ["--mirror", "host"], env });

  const script =
    "apt-get indextargets --no-release-info --format '$(REPO_URI)' | sort -u; npm config get registry; pip config list; env; cat ~/.npmrc";
  const { stdout } = await glovebox(server.home, ["run", "bash", "-lc", script]);
  expect(stdout).toContain(`http://${debian.name}/debian/\n`);
  expect(stdout).toContain(`http://${debian.name}/debian-security/\n`);
  expect(stdout).toContain("https://npm.test/all/\n");
  expect(stdout).toContain("https://pip.test/simple");
  expect(stdout).not.toMatch(new RegExp(`canary|${vendor.name}`));
});

test("the public defaults are left out, and are not asked anything", async ({ network, startServer }) => {
  const server = await startServer({ flags: ["--mirror", "host"], env: hostWith({}) });

  expect(server.log()).toContain("Mirrors for sandboxes: none");
  expect(network.dns.naming("debian.org")).toEqual([]);
});

test("a mirror that does not answer is reported, and the server starts", async ({ startServer }) => {
  const env = hostWith({ "apt/sources.list": "deb http://gone.test/debian bookworm main\n" });

  const server = await startServer({ flags: ["--mirror", "host"], env });

  expect(server.log()).toMatch(/gone\.test.*get it from Debian/);
  expect(server.log()).toContain("Mirrors for sandboxes: none");
});

test("the settings of the user who ran sudo come before root's, and variables before files", async ({
  startServer,
}) => {
  const user = temporaryFolder({ ".npmrc": "registry=https://users.test/\n" });
  const programs = temporaryFolder({ getent: `#!/bin/sh\necho "someone:x:$2:$2::${user}:/bin/sh"\n` });
  const env = {
    ...hostWith({ ".npmrc": "registry=https://roots.test/\n" }),
    SUDO_UID: "4321",
    PATH: `${programs}:${process.env.PATH}`,
    GLOVEBOX_PIP_INDEX_URL: "https://variable.test/simple",
  };

  const server = await startServer({ flags: ["--mirror", "host"], env });

  expect(chosenIn(server.log())).toEqual(["npm=https://users.test/", "pip=https://variable.test/simple"]);
});

test.for([
  ["apt", { "apt/sources.list": "deb http://me:canary@apt.test/debian bookworm main\n" }],
  ["npm", { ".npmrc": "registry=https://me:canary@npm.test/\n" }],
  ["pip", { ".config/pip/pip.conf": "[install]\nindex-url = https://canary@pip.test/simple\n" }],
] as const)(
  "a login in the host's %s mirror is refused, unless another is named",
  async ([kind, files], { startServer }) => {
    const env = hostWith(files);

    const refusal = await startServer({ flags: ["--mirror", "host"], env }).catch(String);
    const server = await startServer({
      flags: ["--mirror", `${kind}=http://open.test/x`, "--mirror", "host"],
      env,
    });

    expect(refusal).toMatch(new RegExp(`holds a login.*--mirror ${kind}=URL`));
    expect(refusal).not.toContain("canary");
    expect(chosenIn(server.log())).toEqual([`${kind}=http://open.test/x`]);
  },
);
