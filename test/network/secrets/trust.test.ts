/** Which connections the gate opens, and who trusts it when it does. */
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Sandbox } from "e2b";
import { expect } from "vitest";
import { PYTHON_PACKAGES } from "../../../scripts/setup/packages.js";
import { attempt, sh } from "../../support/shell.ts";
import { curl } from "../harness/clients.ts";
import { gitOverHttp, makeRepository } from "../mocks/git.ts";
import { BEARER, seen, test } from "./fixtures.ts";

const PACKAGES =
  "requests urllib3 idna chardet charset_normalizer six.py httpx httpcore h11 anyio sniffio rfc3986";

/** Debian patches certifi to use the system's authorities. The one on PyPI has a list of its own, as this has. */
async function installPythonClients(sandbox: Sandbox): Promise<void> {
  const present = PACKAGES.split(" ").filter((name) => existsSync(join(PYTHON_PACKAGES, name)));
  const args = ["-ch", "--exclude=__pycache__", "--exclude=*.so", "-C", PYTHON_PACKAGES, ...present];
  const archive = execFileSync("tar", args, { maxBuffer: Infinity });
  await sandbox.files.write([
    { path: "packages.tar", data: new Blob([archive]) },
    { path: "certifi.py", data: "def where(): return '/home/user/own-roots.pem'" },
    // Python 3.13 dropped this module, which older versions of httpx import.
    { path: "cgi.py", data: "" },
  ]);
  await sh(sandbox, "tar -xf packages.tar && cat /usr/share/ca-certificates/mozilla/ISRG* > own-roots.pem");
}

test("TLS is opened only for a host that has a secret or a header rule", async ({ network, holder }) => {
  const sites = [await network.site(), await network.site(), await network.site()];
  const rules = { [sites[1].name]: [{ transform: { headers: { "X-Rule": "set" } } }] };
  const { sandbox } = await holder({ hosts: sites[0].name }, { network: { rules } });

  const issuers = [];
  for (const { name } of sites)
    issuers.push(/issuer: CN=([\w-]+)/.exec((await curl(sandbox, `-v https://${name}`)).stderr)?.[1]);

  expect(issuers).toEqual(["Glovebox", "Glovebox", "mock-ca"]);
});

test("programs trust the gate with no set-up, and after update-ca-certificates", async ({
  network,
  holder,
}) => {
  const repository = gitOverHttp(makeRepository(network));
  const site = await network.site({
    handler: (request, response) => (request.url === "/" ? response.end() : repository(request, response)),
  });
  const { sandbox, value } = await holder({ hosts: site.name });
  await installPythonClients(sandbox);
  const url = `https://${site.name}/`;
  const inPython = (module: string, call: string) =>
    `python3 -c "import ${module}; url = '${url}'; headers = {'Authorization': 'Bearer $TOKEN'}; ${call}"`;
  const withOwnRoots = [
    inPython("requests", "requests.get(url, headers=headers)"),
    inPython("httpx", "httpx.get(url, headers=headers)"),
  ];
  const commands = [
    `curl -sS ${BEARER} ${url}`,
    `sudo curl -sS ${BEARER} ${url}`,
    `wget -O - --header "Authorization: Bearer $TOKEN" ${url}`,
    `git -c http.extraHeader="Authorization: Bearer $TOKEN" ls-remote ${url}repository.git`,
    inPython("urllib.request as r", "r.urlopen(r.Request(url, headers=headers))"),
    ...withOwnRoots,
    `node -e 'fetch("${url}", { headers: { authorization: "Bearer " + process.env.TOKEN } })'`,
  ];

  for (const preparation of ["true", "sudo update-ca-certificates"]) {
    await sh(sandbox, preparation);
    for (const command of commands) {
      site.requests.length = 0;
      await sh(sandbox, command);
      expect([command, seen(site)[0]]).toEqual([command, `Bearer ${value}`]);
    }
  }
  for (const command of withOwnRoots) {
    const { stderr } = await attempt(sandbox, `env -u SSL_CERT_FILE -u REQUESTS_CA_BUNDLE ${command}`);
    expect(stderr).toContain("CERTIFICATE_VERIFY_FAILED");
  }
});
