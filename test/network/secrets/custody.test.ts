/** Where a value is kept, and all the places that it must not reach. */
import { closeSync, openSync, readdirSync, readFileSync, readSync } from "node:fs";
import { renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Sandbox, Secret } from "e2b";
import { expect } from "vitest";
import { createOn } from "../../support/fixtures.ts";
import { MiB, processesIn, statusField, unlessGone } from "../../support/host.ts";
import { background, failureOf, python, sh } from "../../support/shell.ts";
import { curl, dial } from "../harness/clients.ts";
import { eventsOf } from "../harness/ledger.ts";
import { startHttpProxy, startSocksProxy } from "../mocks/proxies.ts";
import { BEARER, newValue, seen, storeSecret, test, VERSIONS } from "./fixtures.ts";

/** Every value is made after this, so a file that has not changed since cannot hold one. */
const STARTED_S = Date.now() / 1000 - 60;

/** For each text, the kinds of place in which root finds it. The search is told only halves, so it cannot find itself. */
async function searchInside(sandbox: Sandbox, ...texts: string[]): Promise<string[][]> {
  const halves = texts.map((text) => [text.slice(0, 20), text.slice(20)]);
  const program = `
import contextlib, glob, json, os, stat
halves = [[half.encode() for half in pair] for pair in ${JSON.stringify(halves)}]
found = [set() for _ in halves]
def search(data, place):
    for (first, second), places in zip(halves, found):
        at = data.find(first)
        while at >= 0 and not data.startswith(second, at + len(first)): at = data.find(first, at + 1)
        if at >= 0: places.add(place)
for process in glob.glob("/proc/[0-9]*"):
    if process == f"/proc/{os.getpid()}": continue
    with contextlib.suppress(OSError): search(open(process + "/environ", "rb").read(), "environment")
    with contextlib.suppress(OSError), open(process + "/mem", "rb", 0) as memory:
        for line in open(process + "/maps"):
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            with contextlib.suppress(OSError, OverflowError):
                if line.split()[1][0] == "r": search(os.pread(memory.fileno(), end - start, start), "memory")
for folder, folders, names in os.walk("/"):
    if folder == "/": folders[:] = set(folders) - {"proc", "sys"}
    for path in (os.path.join(folder, name) for name in names):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_ctime > ${STARTED_S}: search(open(path, "rb").read(), "file")
print(json.dumps([sorted(places) for places in found]))`;
  return JSON.parse(await sh(sandbox, python(program), { user: "root" }));
}

/** Read from the host, which sees what root inside may not. */
function memoryHolds(pid: number, text: string): boolean {
  const [memory, window] = [openSync(`/proc/${pid}/mem`, "r"), Buffer.alloc(MiB + text.length)];
  const regions = readFileSync(`/proc/${pid}/maps`, "utf8").matchAll(/^(\w+)-(\w+) rw.(.)/gm);
  try {
    for (const [, from, to, kind] of regions) {
      const end = Number.parseInt(to, 16);
      // To read gVisor's view of all memory would fill it. Each process maps its own part again.
      if (kind === "s" && end - Number.parseInt(from, 16) >= 1024 * MiB) continue;
      for (let at = Number.parseInt(from, 16); at < end; at += MiB) {
        const size = readSync(memory, window, 0, Math.min(window.length, end - at), at);
        if (window.subarray(0, size).includes(text)) return true;
      }
    }
    return false;
  } finally {
    closeSync(memory);
  }
}

test("root finds the value in no environment, file or memory", async ({ network, holder, traits }) => {
  const site = await network.site();
  const { sandbox, value, placeholder } = await holder({ hosts: site.name });
  for (const version of VERSIONS)
    await sh(sandbox, `curl -sS ${version} ${BEARER} -o echo${version} https://${site.name}/echo`);
  const link = await dial(sandbox, `OPENSSL:${site.name}:443`);
  const request = `GET /echo HTTP/1.1\r\nHost: ${site.name}\r\nAuthorization: Bearer ${placeholder}\r\n\r\n`;
  await link.ask(request, placeholder);
  expect(seen(site)).toEqual(Array(3).fill(`Bearer ${value}`));
  const planted = newValue();
  await sandbox.files.write("/tmp/planted", planted);
  await background(sandbox, "exec sleep 600", { envs: { PLANTED: planted }, user: "root" });

  const pids = processesIn(sandbox.sandboxId);
  const holding = (text: string) =>
    pids
      .filter((pid) => unlessGone(() => memoryHolds(pid, text), false))
      .map((pid) => statusField(pid, "Name"));
  expect(pids.map((pid) => statusField(pid, "NSpid"))).toContainEqual(expect.stringMatching(/\t1$/));
  expect(holding(placeholder)).not.toEqual([]);
  expect(holding(value)).toEqual([]);
  // Under gVisor only the host's search reaches other processes' memory.
  const places = ["environment", "file", ...(traits.boundary === "user-space-kernel" ? [] : ["memory"])];
  expect(await searchInside(sandbox, value, planted)).toEqual([[], places]);
});

test("a secret works behind proxies and after a crash, and is in no log, ledger or database", async ({
  network,
  startServer,
}) => {
  const [site, ruled] = [await network.site(), await network.site()];
  const [rotated, literal, password, ownPassword] = Array.from({ length: 4 }, newValue);
  const company = await startHttpProxy(network, network.host({ range: "private" }), {
    login: `a:${password}`,
  });
  const own = await startSocksProxy(network, network.host(), { login: `b:${ownPassword}` });
  const server = await startServer({ flags: ["--proxy", `http://a:${password}@${company.address}`] });
  const { name, value, envs } = await storeSecret(server, { hosts: site.name, methods: "GET" });
  const rules = { [ruled.name]: [{ transform: { headers: { Authorization: literal } } }] };
  const sandbox = await createOn(server, { envs, network: { rules } });
  const useBoth = async () => {
    for (const host of [site, ruled]) await curl(sandbox, `${BEARER} https://${host.name}/echo`);
  };

  await useBoth();
  expect(company.targets).toEqual([`${site.address}:443`, `${ruled.address}:443`]);
  await Secret.update(name, rotated, server.sdk);
  const egressProxy = { address: own.address, username: "b", password: ownPassword };
  await sandbox.updateNetwork({ rules, egressProxy });
  await server.crash();
  await server.restart();
  await useBoth();

  expect(seen(site)).toEqual([`Bearer ${value}`, `Bearer ${rotated}`]);
  expect(seen(ruled)).toEqual([literal, literal]);
  expect(own.targets).toHaveLength(2);
  expect((await curl(sandbox, `-X DELETE ${BEARER} https://${site.name}`)).isRefused).toBe(true);
  await eventsOf(server, sandbox, "network.request_refused");

  const { store } = server.home;
  // That file holds the operator's own flags, for the next start.
  const files = readdirSync(store).filter((file) => file !== "last-options.json");
  const events = await server.api("GET", `/sandboxes/${sandbox.sandboxId}/events?limit=1000`);
  const stored = files.map((file) => readFileSync(join(store, file), "latin1")).join();
  const written = stored + server.log() + JSON.stringify(events.body);
  expect(stored).toContain(name);
  const leaks = Object.entries({ value, rotated, literal, password, ownPassword }).filter(([, text]) =>
    [text, Buffer.from(text).toString("hex"), btoa(text).slice(0, -4)].some((form) => written.includes(form)),
  );
  expect(leaks).toEqual([]);
});

test("a missing or damaged key file stops the server, with the reason", async ({ startServer }) => {
  const server = await startServer({ makesAuthority: true });
  const { name } = await storeSecret(server, {});
  await server.stop();
  const wrongKey = JSON.stringify({ version: 1, key: "ab".repeat(32) });

  for (const [file, content, reason] of [
    ["master-key.json", undefined, "is missing, or is not the key"],
    ["master-key.json", wrongKey, "is missing, or is not the key"],
    ["authority.json", "{", "is damaged"],
  ] as const) {
    const path = join(server.home.store, file);
    expect(statSync(path).mode & 0o777).toBe(0o600);
    renameSync(path, `${path}.kept`);
    if (content) writeFileSync(path, content, { mode: 0o600 });
    const before = server.log().length;
    await failureOf(server.restart());
    renameSync(`${path}.kept`, path);
    expect(server.log().slice(before)).toContain(`${path} ${reason}`);
  }

  await server.restart();
  expect(await Secret.exists(name, server.sdk)).toBe(true);
});
