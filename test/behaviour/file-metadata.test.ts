import { InvalidArgumentError } from "e2b";
import { expect } from "vitest";
import { test as base } from "../support/common-server.ts";
import { needs } from "../support/fixtures.ts";
import { python, sh } from "../support/shell.ts";

const test = base.extend({
  sandbox: async ({ create, traits, skip }, use) => {
    needs(!traits.lacks.includes("extended-attributes"), "extended attributes", skip);
    await use(await create());
  },
});

const metadataOf = async (sandbox, path) => (await sandbox.files.getInfo(path)).metadata;

test("metadata is lower-cased, and shows in the reply, stat and list", async ({ sandbox }) => {
  const metadata = { author: "Ada L", build: "7" };

  const written = await sandbox.files.write("d/a", "a", { metadata: { Author: "Ada L", build: "7" } });

  expect(written.metadata).toEqual(metadata);
  expect(await metadataOf(sandbox, "d/a")).toEqual(metadata);
  expect(await sandbox.files.list("d")).toMatchObject([{ metadata }]);
});

test("each upload replaces the whole set", async ({ sandbox }) => {
  await sandbox.files.write("a", "a", { metadata: { first: "1" } });

  await sandbox.files.write("a", "a", { metadata: { second: "2" }, useOctetStream: true });
  expect(await metadataOf(sandbox, "a")).toEqual({ second: "2" });

  await sandbox.files.write("a", "a");
  expect(await metadataOf(sandbox, "a")).toBeUndefined();
});

test("it applies to every file of a batch, and follows a rename", async ({ sandbox }) => {
  const files = ["a", "b"].map((path) => ({ path, data: path }));
  await sandbox.files.write(files, { metadata: { batch: "1" } });

  await sandbox.files.rename("b", "c");

  expect(await metadataOf(sandbox, "a")).toEqual({ batch: "1" });
  expect(await metadataOf(sandbox, "c")).toEqual({ batch: "1" });
});

test("programs inside read and set it as extended attributes", async ({ sandbox }) => {
  await sandbox.files.write("a", "a", { metadata: { outside: "1" } });
  const program = `
import os
os.setxattr("a", "user.e2b.inside", b"2")
os.setxattr("a", "user.unrelated", b"3")
print(os.getxattr("a", "user.e2b.outside").decode())`;

  expect(await sh(sandbox, python(program))).toBe("1");
  expect(await metadataOf(sandbox, "a")).toEqual({ outside: "1", inside: "2" });
});

base("more than 4096 bytes of it is refused", async ({ sandbox }) => {
  const metadata = { big: "x".repeat(5000) };

  await expect(sandbox.files.write("a", "a", { metadata })).rejects.toThrow(InvalidArgumentError);
});

base(
  "a lane with no extended attributes refuses it, and keeps the file",
  async ({ sandbox, traits, skip }) => {
    needs(traits.lacks.includes("extended-attributes"), "files without attributes", skip);
    await sandbox.files.write("a", "before");

    await expect(sandbox.files.write("a", "after", { metadata: { a: "1" } })).rejects.toThrow(
      /Leave metadata out/,
    );

    expect(await sandbox.files.read("a")).toBe("before");
  },
);
