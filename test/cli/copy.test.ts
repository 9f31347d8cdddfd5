/** `glovebox cp`. */
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import {
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { expect } from "vitest";
import type { Side } from "../../src/cli/copy/inside.ts";
import { checkName, land } from "../../src/cli/copy/landing.ts";
import { listTree } from "../../src/cli/copy/listing.ts";
import { type Item, meansContents, placeOf } from "../../src/cli/copy/places.ts";
import type { FileEntry } from "../../src/client/sandbox.ts";
import { temporaryFolder } from "../images/folders.ts";
import { test } from "../support/common-server.ts";
import { user } from "./launcher.ts";

const SURVEY = String.raw`find . -printf '%p %y %m %l\n' -type f -printf '%p %Ts\n' -exec sha256sum {} + | LC_ALL=C sort`;
const surveyOf = (cwd: string) => execFileSync("sh", ["-c", SURVEY], { cwd, encoding: "utf8" });

function project(): string {
  const folder = temporaryFolder({
    "bin/run": "#!/bin/sh",
    "-odd \\name é\n": "",
    [`${"long/".repeat(30)}file`]: "deep",
  });
  writeFileSync(join(folder, "big"), randomBytes(8 << 20), { mode: 0o400 });
  utimesSync(join(folder, "big"), 1e9, 1e9);
  mkdirSync(join(folder, "empty"), { mode: 0o750 });
  for (const [link, target] of Object.entries({
    one: "two",
    two: "./bin/run",
    absolute: "/etc",
    dangling: "nowhere",
  }))
    symlinkSync(target, join(folder, link));
  chmodSync(folder, 0o755);
  return folder;
}

test("a folder goes in and comes back the same, and its contents are not recorded", async ({
  server,
  sandbox,
}) => {
  const { cli, json, piped } = user(server.home);
  const [id, source, back] = [sandbox.sandboxId, project(), temporaryFolder()];

  expect(await json("cp", source, `${id}:app`)).toMatchObject({
    path: "/home/user/app",
    bytes: (8 << 20) + 13,
  });
  expect(await cli("cp", `${id}:app`, back)).toMatchObject({ status: 0, stdout: "", stderr: "" });
  const archive = await cli("cp", `${id}:app`, "-");
  expect((await piped(archive.bytes, "cp", "-", `${id}:/tmp`)).status).toBe(0);

  expect((await server.api("GET", `/sandboxes/${id}/recording`)).body).not.toContain("#!/bin/sh");
  expect(surveyOf(join(back, "app"))).toBe(surveyOf(source));
  for (const cwd of ["app", "/tmp/app"])
    expect((await sandbox.commands.run(SURVEY, { cwd })).stdout).toBe(surveyOf(source));
  expect((await sandbox.files.getInfo("app/big")).owner).toBe("user");
});

test.for(["in", "out"])(
  "copying %s follows docker's rules for the destination",
  async (way, { server, sandbox }) => {
    const { cli } = user(server.home);
    const files = { file: "new", "src/a": "a", "dir/keep": "", "merged/keep": "", old: "old", blocker: "" };
    const here = temporaryFolder(files);
    await sandbox.files.write(Object.entries(files).map(([path, data]) => ({ path: `w/${path}`, data })));
    const [local, inside] = [`${here}/`, `${sandbox.sandboxId}:w/`];
    const [from, to] = way === "in" ? [local, inside] : [inside, local];
    const cases = [
      ["file", "renamed", ""],
      ["file", "old", ""],
      ["file", "dir", ""],
      ["src", "fresh", ""],
      ["src", "dir/", ""],
      ["src/.", "merged", ""],
      ["file", "absent/", "no folder"],
      ["file", "absent/deeper", "no folder"],
      ["src", "blocker", "is not a folder"],
      ["nothing", "dir", "no file or folder"],
    ];

    const results = await Promise.all(
      cases.map(([source, destination]) => cli("cp", from + source, to + destination)),
    );

    expect(results).toMatchObject(
      cases.map(([, , error]) => ({ status: error ? 125 : 0, stderr: expect.stringContaining(error) })),
    );
    const look = "grep -r . | LC_ALL=C sort | xargs";
    const found =
      way === "in"
        ? (await sandbox.commands.run(look, { cwd: "w" })).stdout
        : String(execFileSync("sh", ["-c", look], { cwd: here }));
    expect(found).toBe(
      "dir/file:new dir/src/a:a file:new fresh/a:a merged/a:a old:new renamed:new src/a:a\n",
    );
  },
);

test("what comes out has no special files or bits, and is never written through a link", async ({
  server,
  sandbox,
}) => {
  const { cli } = user(server.home);
  const [id, outside, here] = [sandbox.sandboxId, temporaryFolder({ canary: "safe" }), temporaryFolder()];
  await sandbox.commands.run(
    `mkdir out; cd out; mkfifo pipe; touch suid; chmod 6755 suid; ln -s ${outside} folder; ln -s ${outside}/canary file`,
  );
  expect((await cli("cp", `${id}:out`, here)).stderr).toContain("Left out /home/user/out/pipe");
  expect(statSync(join(here, "out/suid")).mode & 0o7777).toBe(0o755);

  await sandbox.commands.run("cd out; rm folder file; mkdir folder; echo new | tee file >folder/canary");
  const [throughFolder, throughNamed] = await Promise.all([
    cli("cp", `${id}:out`, here),
    cli("cp", `${id}:out/file`, join(here, "out/file")),
  ]);
  await cli("cp", `${id}:out/file`, join(here, "out"));

  expect(throughFolder).toMatchObject({
    status: 125,
    stderr: expect.stringContaining("a link, which is never followed"),
  });
  expect(throughNamed).toMatchObject({
    status: 125,
    stderr: expect.stringContaining("is a link or a device"),
  });
  expect(readFileSync(join(here, "out/file"), "utf8")).toBe("new\n");
  expect([readdirSync(outside), readFileSync(join(outside, "canary"), "utf8")]).toEqual([["canary"], "safe"]);
  expect(readdirSync(join(here, "out"))).toEqual(["file", "folder", "suid"]);
});

test("a listing that no honest sandbox gives writes nothing outside", async () => {
  const folder = { path: "/out", type: "FILE_TYPE_DIRECTORY" } as FileEntry;
  for (const name of ["..", "../up", "/etc", "", "."]) {
    const side = { sandbox: { list: async () => [{ name, type: "FILE_TYPE_FILE" }] } } as unknown as Side;
    await expect(listTree(side, folder)).rejects.toThrow("is not a file's name");
  }

  const outside = temporaryFolder();
  const item = (type: Item["type"], ...names: string[]) => ({
    type,
    names,
    mode: 0o755,
    size: 0,
    mtime: new Date(),
    linkname: outside,
  });
  const twice = [item("directory"), item("symlink", "a"), item("symlink", "a", "b")];
  await expect(land(temporaryFolder(), twice, () => Readable.from([]))).rejects.toThrow("never followed");
  expect(readdirSync(outside)).toEqual([]);
});

test("a refusal names the fix, busybox's tar will do, and plain files need none", async ({
  server,
  sandbox,
}) => {
  const { cli } = user(server.home);
  const [id, linked, plain] = [sandbox.sandboxId, project(), temporaryFolder({ "a/b": "text" })];
  expect((await cli("cp", linked, `${id}:/opt`)).stderr).toMatch(/Permission denied[^]*--user root/);

  await sandbox.commands.run("ln -sf busybox /usr/bin/tar", { user: "root" });
  expect((await cli("cp", "-u", "root", linked, `${id}:/opt/app`)).status).toBe(0);
  expect((await sandbox.commands.run(SURVEY, { cwd: "/opt/app", user: "root" })).stdout).toBe(
    surveyOf(linked),
  );

  await sandbox.commands.run("rm /usr/bin/tar /usr/bin/sh", { user: "root" });
  const back = temporaryFolder();
  const [withLinks, without] = await Promise.all([
    cli("cp", linked, `${id}:x`),
    cli("cp", plain, `${id}:y`),
    cli("cp", `${id}:/opt/app`, back),
  ]);
  expect(withLinks).toMatchObject({ status: 125, stderr: expect.stringContaining("has no tar") });
  expect(without).toMatchObject({
    status: 0,
    stderr: expect.stringContaining("modes and times were not copied"),
  });
  expect(await sandbox.files.read("y/a/b")).toBe("text");
  expect(existsSync(join(back, "app/one"))).toBe(true);
});

test("on Windows a drive is no sandbox, and names that mean something else there are refused", () => {
  expect(placeOf("C:\\x", "win32")).toEqual({ path: "C:\\x" });
  expect(placeOf("dev:/x:y", "win32")).toEqual({ sandbox: "dev", path: "/x:y" });
  expect([placeOf("c:x", "linux").sandbox, placeOf("./a:b", "linux").sandbox]).toEqual(["c", undefined]);
  expect(["C:\\x\\.", "C:\\", "C:\\x"].map((path) => meansContents(path, true))).toEqual([true, true, false]);
  for (const name of ["..\\up", "a:stream", "NUL", "com1.txt", "COM¹", ".. ", "a."])
    expect(() => checkName(name, "win32")).toThrow("Windows");
  expect(() => checkName("console~1.log", "win32")).not.toThrow();
});
