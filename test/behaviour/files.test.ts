import { AuthenticationError, FileNotFoundError, InvalidArgumentError, SandboxError } from "e2b";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { sh } from "../support/shell.ts";

const paths = (entries) => entries.map(({ path }) => path.replace("/home/user/", ""));

test("a write makes parents, and commands resolve the same relative path", async ({ sandbox }) => {
  expect(await sandbox.files.write("docs/a.txt", "héllo")).toEqual({
    name: "a.txt",
    type: "file",
    path: "/home/user/docs/a.txt",
  });

  expect(await sh(sandbox, "cat docs/a.txt")).toBe("héllo");
  expect(await sh(sandbox, "stat -c '%U:%G %a' docs docs/a.txt")).toBe("user:user 755\nuser:user 644");
  expect(await sandbox.files.read("~/docs/../docs/a.txt")).toBe("héllo");
});

test("the user decides the home and the owner, and nothing is out of reach", async ({ sandbox }) => {
  expect(await sandbox.files.write("a.txt", "a", { user: "root" })).toMatchObject({ path: "/root/a.txt" });
  await sandbox.files.write("/etc/app/config", "b");

  expect(await sandbox.files.read("/root/a.txt")).toBe("a");
  expect(await sh(sandbox, "sudo stat -c %U /root/a.txt /etc /etc/app /etc/app/config")).toBe(
    "root\nroot\nuser\nuser",
  );
});

test("writing again truncates, keeps the mode, and follows a link", async ({ sandbox }) => {
  await sh(sandbox, "echo a long first version > run.sh; chmod 755 run.sh; ln -s run.sh link");

  await sandbox.files.write("link", "short");

  expect(await sh(sandbox, "cat run.sh; stat -c ' %a' run.sh; readlink link")).toBe("short 755\nrun.sh");
});

test.for(["with space.txt", "ünï€😀.txt", 'quo"te.txt', "100%25 & a+b?#.txt", "-rf", "$(id);'x'"])(
  "a file can be named %s",
  async (name, { sandbox }) => {
    await sandbox.files.write(`one/${name}`, "alone");
    await sandbox.files.write([{ path: `many/${name}`, data: "in a batch" }]);

    expect(await sh(sandbox, "ls one/; ls many/")).toBe(`${name}\n${name}`);
    expect(await sandbox.files.read(`one/${name}`)).toBe("alone");
    expect(await sandbox.files.list("many")).toMatchObject([{ name }]);
  },
);

test("stat describes files, folders and links", async ({ sandbox }) => {
  await sh(
    sandbox,
    "mkdir d; printf 12345 > d/f; chmod 640 d/f; touch -d @1700000000.25 d/f; ln -s d/f link",
  );

  expect(await sandbox.files.getInfo("d/f")).toEqual({
    name: "f",
    path: "/home/user/d/f",
    type: "file",
    size: 5,
    mode: 0o640,
    permissions: "-rw-r-----",
    owner: "user",
    group: "user",
    modifiedTime: new Date(1_700_000_000_250),
  });
  expect(await sandbox.files.getInfo("d")).toMatchObject({ type: "dir", permissions: "drwxr-xr-x" });
  expect(await sandbox.files.getInfo("link")).toMatchObject({
    type: "symlink",
    mode: 0o640,
    symlinkTarget: "/home/user/d/f",
  });
  expect(await sandbox.files.getInfo("/etc/passwd")).toMatchObject({ owner: "root", group: "root" });
});

test("stat gives sizes past 4 GiB", async ({ sandbox }) => {
  await sh(sandbox, "truncate -s 5G sparse");

  expect(await sandbox.files.getInfo("sparse")).toMatchObject({ size: 5 * 2 ** 30 });
});

test("exists is true for files and folders, and false otherwise", async ({ sandbox }) => {
  expect(await sandbox.files.exists("/etc/passwd")).toBe(true);
  expect(await sandbox.files.exists("/etc")).toBe(true);
  expect(await sandbox.files.exists("/no/such/file")).toBe(false);
});

test("list goes depth first in name order, and does not descend through links", async ({ sandbox }) => {
  await sh(sandbox, "mkdir -p t/b/deep t/a; touch t/c t/.hidden t/a/x t/b/deep/y; ln -s b t/link");

  expect(paths(await sandbox.files.list("t"))).toEqual(["t/.hidden", "t/a", "t/b", "t/c", "t/link"]);
  expect(paths(await sandbox.files.list("t", { depth: 2 }))).toEqual([
    "t/.hidden",
    "t/a",
    "t/a/x",
    "t/b",
    "t/b/deep",
    "t/c",
    "t/link",
  ]);
  expect(paths(await sandbox.files.list("t", { depth: 9 }))).toContain("t/b/deep/y");
  expect(await sandbox.files.list("t/link")).toMatchObject([{ name: "deep" }]);
  expect(await sandbox.files.list("t/b/deep")).toEqual([await sandbox.files.getInfo("t/b/deep/y")]);
});

test("list copes with thousands of entries, a broken link and a name that is not UTF-8", async ({
  sandbox,
}) => {
  await sh(sandbox, String.raw`mkdir d; cd d; touch $(seq 5000) $'\xff'; ln -s nowhere broken`);

  expect(await sandbox.files.list("d")).toHaveLength(5002);
});

test("makeDir makes parents, and is false the second time", async ({ sandbox }) => {
  expect(await sandbox.files.makeDir("a/b/c")).toBe(true);
  expect(await sandbox.files.makeDir("a/b/c")).toBe(false);

  expect(await sh(sandbox, "stat -c '%U %a' a a/b a/b/c | sort -u")).toBe("user 755");
});

test("rename moves files and folders, makes parents and replaces a file", async ({ sandbox }) => {
  await sandbox.files.write([
    { path: "d/a", data: "new" },
    { path: "d/b", data: "old" },
  ]);

  expect(await sandbox.files.rename("d/a", "d/b")).toMatchObject({ path: "/home/user/d/b", type: "file" });
  expect(await sandbox.files.rename("d", "x/y/d")).toMatchObject({ path: "/home/user/x/y/d", type: "dir" });

  expect(await sh(sandbox, "ls; grep -r . x")).toBe("x\nx/y/d/b:new");
});

test("rename moves a folder that came with the template", async ({ sandbox }) => {
  const before = await sh(sandbox, "ls -A /etc/skel");

  await sandbox.files.rename("/etc/skel", "/etc/skel.old");

  expect(await sh(sandbox, "ls -A /etc/skel.old")).toBe(before);
  expect(await sandbox.files.exists("/etc/skel")).toBe(false);
});

test("rename moves a file between file systems", async ({ sandbox }) => {
  await sandbox.files.write("/dev/shm/a", "hello");

  await sandbox.files.rename("/dev/shm/a", "a");

  expect(await sh(sandbox, "ls /dev/shm; cat a")).toBe("hello");
});

test("an empty path removes and moves nothing", async ({ sandbox }) => {
  await expect(sandbox.files.remove("")).rejects.toThrow(InvalidArgumentError);
  await expect(sandbox.files.rename("", "/tmp/home")).rejects.toThrow(InvalidArgumentError);

  expect(await sandbox.files.exists("/home/user")).toBe(true);
});

test("remove is recursive, does not follow links, and accepts a missing path", async ({ sandbox }) => {
  await sh(sandbox, "mkdir -p keep d/e; touch keep/f d/e/g; ln -s ~/keep d/inner; ln -s keep outer");

  for (const path of ["d", "outer", "never-there"]) await sandbox.files.remove(path);

  expect(await sh(sandbox, "find *")).toBe("keep\nkeep/f");
});

test("files that report no size are read in full", async ({ sandbox }) => {
  expect(await sandbox.files.read("/proc/version")).toBe(`${await sh(sandbox, "cat /proc/version")}\n`);
});

test("mistakes arrive as the SDK's error classes", async ({ sandbox: { files } }) => {
  await expect(files.read("missing")).rejects.toThrow(FileNotFoundError);
  await expect(files.getInfo("missing")).rejects.toThrow(FileNotFoundError);
  await expect(files.list("missing")).rejects.toThrow(FileNotFoundError);
  await expect(files.rename("missing", "other")).rejects.toThrow(FileNotFoundError);
  await expect(files.read("/etc")).rejects.toThrow(InvalidArgumentError);
  await expect(files.write("/etc", "a")).rejects.toThrow(InvalidArgumentError);
  await expect(files.list("/etc/passwd")).rejects.toThrow(InvalidArgumentError);
  await expect(files.makeDir("/etc/passwd")).rejects.toThrow(InvalidArgumentError);
  await expect(files.read("/etc/passwd\0.txt")).rejects.toThrow(InvalidArgumentError);
  await expect(files.write("a".repeat(5000), "a")).rejects.toThrow(InvalidArgumentError);
  await expect(files.write("/etc/passwd/below", "a")).rejects.toThrow(SandboxError);
  await expect(files.read("/etc/passwd", { user: "nemo" })).rejects.toThrow(AuthenticationError);
  await expect(files.list("/etc", { user: "nemo" })).rejects.toThrow(AuthenticationError);
});

test.for(["pipe", "/dev/zero", "loop"])("%s gives an error, not a hang", async (path, { sandbox }) => {
  await sh(sandbox, "mkfifo pipe; ln -s loop loop");

  await expect(sandbox.files.read(path)).rejects.toThrow(InvalidArgumentError);
  await expect(sandbox.files.write(path, "a")).rejects.toThrow(InvalidArgumentError);
});

test("nothing exists beneath a file, and a path that ends in a slash is no file's name", async ({
  sandbox,
}) => {
  await sandbox.files.write("plain", "");

  expect(await sandbox.files.exists("plain/child")).toBe(false);
  await expect(sandbox.files.write("folder/", "text")).rejects.toThrow(InvalidArgumentError);
  expect(await sandbox.files.exists("folder")).toBe(false);
});

test("a file in /sys, which claims more bytes than it has, can be read", async ({ sandbox }) => {
  expect(await sandbox.files.read("/sys/devices/system/cpu/online")).toMatch(/^0[-,\d]*\n$/);
});
