/** Buckets, from inside sandboxes. */
import { createHash } from "node:crypto";
import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { Sandbox, Volume } from "e2b";
import { describe, expect, vi } from "vitest";
import { until } from "../support/deadlines.ts";
import { isAlive, NO_TRACES, processesIn, statusField, tracesOf } from "../support/host.ts";
import { attempt, background, failureOf, python, sh, waitFor } from "../support/shell.ts";
import { postVolume, test } from "./fixtures.ts";

const at = (volume: string) => ({ volumeMounts: { "/mnt/b": volume } });
const daemonsOf = ({ sandboxId }: { sandboxId: string }) => processesIn(`${sandboxId}/buckets`);

describe("a mounted bucket", () => {
  test("is read and written both ways, within its prefix", async ({ s3, prefix, volume, create }) => {
    await s3.put(`${prefix}deep/er/from outside+&é.txt`, "hello");
    await s3.put(`${prefix.slice(0, -1)}-sibling`, "hidden");
    const [sandbox, other] = await Promise.all([create(at(volume)), create(at(volume))]);

    expect(await sh(sandbox, "cd /mnt/b; find . -type f -printf '%P %u'")).toBe(
      "deep/er/from outside+&é.txt user",
    );
    expect(await sh(sandbox, "ls -A /mnt/b; cat /mnt/b/deep/er/*")).toBe("deep\nhello");

    await sh(
      sandbox,
      "cd /mnt/b; echo one > a; mkdir d; chmod 700 d || exit; echo two > 'd/%20 ?#'; mv d e; sudo sh -c 'echo root >> a'",
    );
    expect(await s3.keys(prefix)).toEqual(["a", "deep/er/from outside+&amp;é.txt", "e/%20 ?#"].toSorted());
    expect(await s3.text(`${prefix}a`)).toBe("one\nroot\n");
    await sh(sandbox, "cd /mnt/b; echo 'echo ran' > s; chmod +x s; ln -s s link; rm -r e");
    await sandbox.files.write("/mnt/b/api", "by the API");
    expect(await sh(other, "cd /mnt/b; ./link; cat api")).toBe("ran\nby the API");

    await s3.put(`${prefix}api`, "changed outside");
    await expect.poll(() => other.files.read("/mnt/b/api")).toBe("changed outside");
  });

  test("has a large file once it is closed", async ({ s3, prefix, volume, create }) => {
    const sandbox = await create(at(volume));

    const digest = await sh(sandbox, "head -c 27M /dev/urandom | tee /mnt/b/large | md5sum");

    expect(
      `${createHash("md5")
        .update(await s3.get(`${prefix}large`))
        .digest("hex")}  -`,
    ).toBe(digest);
    expect(await sh(await create(at(volume)), "md5sum < /mnt/b/large")).toBe(digest);
  });

  test("is mounted in a fork too, and stays out of snapshots", async ({ server, volume, create }) => {
    const sandbox = await create(at(volume));
    await sh(sandbox, "echo shared > /mnt/b/a");

    const { body: forks } = await server.api("POST", `/sandboxes/${sandbox.sandboxId}/fork`, { json: {} });
    const { snapshotId } = await sandbox.createSnapshot();

    const fork = await Sandbox.connect(forks[0].sandbox.sandboxID, server.sdk);
    const copy = await Sandbox.create(snapshotId, server.sdk);
    expect([await sh(fork, "cat /mnt/b/a"), await sh(copy, "ls -A /mnt/b")]).toEqual(["shared", ""]);
    await Promise.all([fork.kill(), copy.kill()]);
  });

  test("is read-only to root too", async ({ s3, prefix, volume, create }) => {
    await s3.put(`${prefix}a`, "kept");
    const sandbox = await create({ ...at(volume), metadata: { "glovebox.readOnly": "/mnt/b" } });

    for (const command of [
      "echo x > a",
      "touch b",
      "rm a",
      "chmod 777 a",
      "mount -o remount,rw /mnt/b; echo x > a",
    ]) {
      const { stderr } = await attempt(sandbox, command, { user: "root", cwd: "/mnt/b" });
      expect(stderr).toContain("Read-only file system");
    }

    expect(await sh(sandbox, "cat /mnt/b/*")).toBe("kept");
    expect(readFileSync(`/proc/${daemonsOf(sandbox)[0]}/mountinfo`, "utf8")).toMatch(
      /\.bucket\/read \/server /,
    );
  });

  test("outlasts both kinds of pause, and the server", async ({ s3, server, prefix, volume, create }) => {
    const sandbox = await create(at(volume));
    const { sandboxId } = sandbox;
    const writer = `exec 3> /mnt/b/open; touch /tmp/opened; ${waitFor("/tmp/go")}; echo whole >&3; exec 3>&-; touch /tmp/closed`;
    await (
      await background(sandbox, `${writer}; while :; do ls /mnt/b > /dev/null; sleep 0.02; done`)
    ).disconnect();
    await sh(sandbox, waitFor("/tmp/opened"));

    await sandbox.pause();
    await server.crash();
    await server.restart();
    await sandbox.connect();
    await sh(sandbox, `touch /tmp/go; ${waitFor("/tmp/closed")}`);
    expect(await s3.text(`${prefix}open`)).toBe("whole\n");

    await server.stop();
    await server.restart();
    await sh(sandbox, "echo again > /mnt/b/again");
    const daemons = daemonsOf(sandbox);
    expect(
      await server.api("POST", `/sandboxes/${sandboxId}/pause`, { json: { memory: false } }),
    ).toMatchObject({ status: 204 });
    await expect.poll(() => daemons.filter(isAlive)).toEqual([]);
    await sandbox.connect();
    expect(await sh(sandbox, "cat /mnt/b/again")).toBe("again");
  });

  test("is served by a daemon with no key, no privilege and no network, which goes with the sandbox", async ({
    server,
    volume,
    create,
  }) => {
    const sandbox = await create(at(volume));
    await sh(sandbox, "echo x > /mnt/b/a");
    const daemon = daemonsOf(sandbox).find((pid) => statusField(pid, "Name") === "s3fs")!;
    const read = (name: string) => readFileSync(`/proc/${daemon}/${name}`, "utf8");

    const inside = await sh(
      sandbox,
      "cat /proc/mounts /proc/self/mountinfo /proc/[0-9]*/{cmdline,environ} 2>&1; ls -aR /mnt",
      { user: "root" },
    );
    expect(inside + read("cmdline") + read("environ")).not.toMatch(/canary/i);
    expect(Number.parseInt(statusField(daemon, "Uid")!)).toBeGreaterThan(65_536);
    expect(["CapPrm", "NoNewPrivs"].map((field) => statusField(daemon, field))).toEqual([
      "0000000000000000",
      "1",
    ]);
    expect(read("net/dev").match(/\w+(?=:)/g)).toEqual(["lo"]);
    expect(readdirSync(`/proc/${daemon}/root`).join()).not.toMatch(/var|proc|run|home/);
    const held = readdirSync(`/proc/${daemon}/fd`).map((fd) => readlinkSync(`/proc/${daemon}/fd/${fd}`));
    expect(held.join()).not.toContain("cgroup");

    const daemons = daemonsOf(sandbox);
    await sandbox.kill();
    await expect.poll(() => tracesOf(server.home.root, sandbox.sandboxId)).toEqual(NO_TRACES);
    expect(daemons.filter(isAlive)).toEqual([]);
    expect((await server.api("DELETE", `/volumes/${volume}`)).status).toBe(204);
  });

  test("that is silent does not keep its sandbox from starting or dying", async ({
    server,
    network,
    create,
  }) => {
    const mock = await network.site({
      handler: (_request, response) => void response.end("<ListBucketResult/>"),
    });
    const { name } = (await postVolume(server, { endpoint: `http://${mock.name}` })).body;
    mock.handler = () => {};
    const sandbox = await create(at(name));
    await (await background(sandbox, "cat /mnt/b/never")).disconnect();
    await until("the read to arrive", () => mock.requests.length > 1);

    await sandbox.kill();

    await expect
      .poll(() => tracesOf(server.home.root, sandbox.sandboxId), { timeout: 20_000 })
      .toEqual(NO_TRACES);
    await expect.poll(() => mock.openConnections).toBe(0);
  });

  test("works again after an outage", async ({ s3, front, prefix, volume, create }) => {
    await s3.put(`${prefix}a`, "there");
    const sandbox = await create(at(volume));
    front.setDown(true);
    const before = front.host.connections.length;

    const reading = sh(sandbox, "cat /mnt/b/a");
    await until("a try", () => front.host.connections.length > before);
    front.setDown(false);

    expect(await reading).toBe("there");
  });

  test("fails a close whose upload is refused", async ({ server, network, create }) => {
    const mock = await network.site({
      handler: ({ method, url }, response) => {
        if (url!.includes("list-type")) response.end("<ListBucketResult/>");
        else response.writeHead(method === "HEAD" ? 404 : 403).end();
      },
    });
    const sandbox = await create(
      at((await postVolume(server, { endpoint: `http://${mock.name}` })).body.name),
    );

    const { stderr } = await attempt(sandbox, python('with open("/mnt/b/a", "w") as file: file.write("x")'));

    expect(stderr).toMatch(/PermissionError/);
  });

  test("serves the content calls", async ({ s3, server, prefix, volume }) => {
    for (const [name, value] of Object.entries(server.env)) vi.stubEnv(name, value);
    await s3.put(`${prefix}folder/outside`, "in");
    const content = await Volume.connect((await server.api("GET", `/volumes/${volume}`)).body.volumeID);

    await content.makeDir("/made");
    await content.writeFile("/made/file", "out");

    expect(await s3.text(`${prefix}made/file`)).toBe("out");
    expect(await content.readFile("/folder/outside")).toBe("in");
    expect((await content.list("/")).map(({ name }) => name).toSorted()).toEqual(["folder", "made"]);
    await content.remove("/folder");
    expect(await s3.keys(prefix)).toEqual(["made/file"]);
    expect((await server.api("DELETE", `/volumes/${volume}`)).status).toBe(204);
  });

  test("needs room on the sandbox's disk, which bounds what it holds back", async ({
    server,
    volume,
    create,
  }) => {
    const sandbox = await create({ ...at(volume), diskSizeMB: 64 });
    await sh(sandbox, "fallocate -l 50M filler");

    expect((await attempt(sandbox, "head -c 20M /dev/zero > /mnt/b/large")).stderr).toMatch(
      /No space left|Input.output error/,
    );

    await server.api("POST", `/sandboxes/${sandbox.sandboxId}/pause`, { json: { memory: false } });
    await expect(sandbox.connect()).rejects.toThrow(/less than 40 MiB free/);
    expect((await sandbox.getInfo()).state).toBe("paused");
  });

  test("needs s3fs, and says so", async ({ network, volume, create }) => {
    network.machine.run("mount --bind /etc/hosts /usr/bin/s3fs");
    const failure = await failureOf(create(at(volume))).finally(() =>
      network.machine.run("umount /usr/bin/s3fs"),
    );
    expect(failure.message).toMatch(/s3fs is not installed\. Run "glovebox setup"/);
  });
});
