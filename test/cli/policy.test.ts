/** `glovebox policy`, and the network flags of `glovebox run`. */
import { join } from "node:path";
import Database from "libsql";
import { expect } from "vitest";
import { test } from "../network/harness/fixtures.ts";
import type { MockHost } from "../network/harness/mock-host.ts";
import type { TestServer } from "../support/server.ts";
import { glovebox } from "./launcher.ts";

const policy = (server: TestServer, words: string) => glovebox(server.home, ["policy", ...words.split(" ")]);

async function succeed(server: TestServer, words: string): Promise<string> {
  const { status, stdout, stderr } = await policy(server, words);
  expect(status, stderr).toBe(0);
  return stdout;
}

/** The HTTP status that a `run` with these flags gets from each site. */
async function statuses(server: TestServer, flags: string[], sites: MockHost[]): Promise<string> {
  const requests = sites.flatMap(({ name }) => ["-o", "/dev/null", `http://${name}/`]);
  const { stdout, stderr } = await glovebox(server.home, [
    "run",
    ...flags,
    "curl",
    "-sS",
    "-w",
    "%{http_code} ",
    ...requests,
  ]);
  return stdout.trim() + stderr;
}

/** Records a connection to each of `count` hosts, far sooner than a sandbox could make them. */
function recordConnections(server: TestServer, sandboxId: string, count: number): void {
  const database = new Database(join(server.home.store, "glovebox.db"));
  database.exec("PRAGMA busy_timeout = 30000");
  database.exec(`
    WITH RECURSIVE hosts (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM hosts WHERE n < ${count})
    INSERT INTO events (team_id, sandbox_id, type, at, data)
    SELECT team_id, id, 'network.opened', 0, json_object('host', 'h' || n || '.test', 'port', 443, 'verdict', 'allowed')
    FROM hosts, sandboxes WHERE id = '${sandboxId}'`);
  database.close();
}

test("run reaches everything public, only what --allow names, or nothing", async ({ network, server }) => {
  const sites = await Promise.all([network.site(), network.site(), network.site()]);

  expect(await statuses(server, [], sites)).toBe("200 200 200");
  expect(await statuses(server, ["--allow", sites[0].name, "--allow", `${sites[2].name}:80`], sites)).toBe(
    "200 403 200",
  );
  expect(await statuses(server, ["--no-network"], sites)).toBe("403 403 403");
});

test("--allow alone denies the rest, and --deny alone allows the rest", async ({ network, server }) => {
  const sites = await Promise.all([network.site(), network.site()]);

  await succeed(server, `set named --allow ${sites[0].name}`);
  expect(await statuses(server, ["--policy", "named"], sites)).toBe("200 403");
  expect(await statuses(server, ["--policy", "named", "--allow", sites[1].name], sites)).toBe("403 403");

  await succeed(server, `set named --deny ${sites[0].name}`);
  expect(await statuses(server, ["--policy", "named"], sites)).toBe("403 200");
});

test.for(["--template base", "--ceiling"])(
  "a policy attached with %s holds until it is detached",
  async (target, { network, server }) => {
    const sites = await Promise.all([network.site(), network.site()]);
    await succeed(server, `set attached --deny ${sites[0].name}`);

    await succeed(server, `attach attached ${target}`);
    expect(await statuses(server, [], sites)).toBe("403 200");
    expect(await succeed(server, "show attached")).toMatch(/^(template: base|ceiling: yes)$/m);
    expect((await policy(server, "rm attached")).status).toBe(125);

    await succeed(server, `detach attached ${target}`);
    expect(await statuses(server, [], sites)).toBe("200 200");
  },
);

test("show and ls give back what was set, for that team only, until rm", async ({ server }) => {
  await server.addTeam("ci");
  const limits = "--max-connections 5 --max-bytes-per-second 1000000 --max-total-bytes 50000000000";

  await succeed(server, `set builds --team ci --allow a.test --allow *.b.test:443 ${limits}`);

  expect((await succeed(server, "show builds --team ci")).trim().split("\n")).toEqual([
    "name: builds",
    "allow: a.test",
    "allow: *.b.test:443",
    "deny: 0.0.0.0/0",
    "max-connections: 5",
    "max-bytes-per-second: 1000000",
    "max-total-bytes: 50000000000",
    "ceiling: no",
  ]);
  expect(await succeed(server, "ls --team ci")).toMatch(
    /^builds +a\.test,\*\.b\.test:443 +0\.0\.0\.0\/0 +no/m,
  );
  expect(await succeed(server, "ls")).not.toContain("builds");
  await succeed(server, "rm builds --team ci");
  expect(JSON.parse(await succeed(server, "ls --json --team ci"))).toEqual([]);
});

test("suggest prints an allowlist that lets the same run through, and notes what was refused", async ({
  network,
  server,
}) => {
  const sites = await Promise.all([network.site(), network.site({ range: "private" }), network.site()]);
  const script = `curl -s http://${sites[0].name} http://${sites[1].name} >/dev/null; printf %s "$E2B_SANDBOX_ID"`;
  const { stdout: sandbox } = await glovebox(server.home, ["run", "sh", "-c", script]);
  await expect
    .poll(async () => JSON.parse(await succeed(server, `suggest ${sandbox} --json`)))
    .toMatchObject({ allowOut: [expect.any(String)], refused: [expect.any(String)] });

  const { stdout, stderr } = await policy(server, `suggest ${sandbox}`);

  expect(stdout).toBe(`${sites[0].name}:80\n`);
  expect(stderr).toContain(sites[1].name);
  expect(await statuses(server, ["--allow", stdout.trim()], sites)).toBe("200 403 403");
});

test("suggest says when its list is too long for a policy, or is cut short", async ({ server, sandbox }) => {
  const { sandboxId } = sandbox;
  const suggestFor = async (hostCount: number) => {
    recordConnections(server, sandboxId, hostCount);
    const { stdout, stderr } = await policy(server, `suggest ${sandboxId} --json`);
    const { allowOut, denyOut, truncated } = JSON.parse(stdout);
    const { status } = await server.api("PUT", "/policies/long", { json: { allowOut, denyOut } });
    return { count: allowOut.length, fits: status < 400, truncated, stderr };
  };
  const tooLong = { fits: false, stderr: expect.stringMatching(/^.*at most 1024.*\n$/) };

  expect(await suggestFor(1024)).toEqual({ count: 1024, fits: true, stderr: "" });
  expect(await suggestFor(1025)).toEqual({ count: 1025, ...tooLong });
  expect(await suggestFor(10_000)).toEqual({ count: 10_000, ...tooLong });
  expect(await suggestFor(10_001)).toMatchObject({ count: 10_000, truncated: true });
  expect((await policy(server, `suggest ${sandboxId}`)).stderr).toMatch(/incomplete.*at most 1024/s);
});

test.for([
  ["policy set empty", "at least one rule"],
  ["policy set bad --allow https://a.test", "https://a.test"],
  ["policy set bad --max-total-bytes 5GB", "no unit"],
  ["policy attach any", "--template NAME or --ceiling"],
  ["policy attach any --ceiling --template base", "cannot be used with"],
  ["policy detach any --template ..", "not a name"],
  ["policy show absent", "absent"],
  ["run --policy absent true", "absent"],
  ["run --allow a..test true", "a..test"],
  ["run --no-network --allow a.test true", "cannot be used with"],
  ["run --secret not-a-variable true", "VARIABLE=NAME"],
] as const)("%s is refused", async ([words, mention], { server }) => {
  expect(await glovebox(server.home, words.split(" "))).toMatchObject({
    status: 125,
    stdout: "",
    stderr: expect.stringContaining(mention),
  });
});
