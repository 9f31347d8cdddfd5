import { isUtf8 } from "node:buffer";
import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { chunksOf, take } from "../support/envd.ts";
import { sha256 } from "../support/data.ts";
import { python, sh } from "../support/shell.ts";

const outputOf = async (envd, command, channel) =>
  chunksOf(await take((await envd.start(command)).stream), channel);

test("line endings are left alone", async ({ sandbox }) => {
  const { stdout } = await sandbox.commands.run(String.raw`printf 'a\n\nb\r\n\n\nc'`);

  expect(stdout).toBe("a\n\nb\r\n\n\nc");
});

test("binary output is byte-exact", async ({ sandbox, envd }) => {
  const hash = await sh(sandbox, "head -c 5M /dev/urandom | tee noise | sha256sum | cut -d' ' -f1");

  expect(sha256(Buffer.concat(await outputOf(envd, "cat noise")))).toBe(hash);
});

// Some SDK versions decode each chunk alone, so these read the raw chunks.
test.for(["stdout", "stderr"])("chunks of long %s end on character boundaries", async (channel, { envd }) => {
  const program = `import sys; sys.${channel}.buffer.write(("a" * 8191 + "€" * 50000 + "😀" * 50000).encode())`;

  const chunks = await outputOf(envd, python(program), channel);

  expect(chunks.filter((chunk) => !isUtf8(chunk))).toHaveLength(0);
  expect(sha256(Buffer.concat(chunks))).toBe(
    sha256("a".repeat(8191) + "€".repeat(50_000) + "😀".repeat(50_000)),
  );
});

test("a character that is written a byte at a time arrives whole", async ({ envd }) => {
  const command = String.raw`printf '\xe2'; sleep 0.1; echo between >&2; printf '\x82'; sleep 0.1; printf '\xac'`;

  expect((await outputOf(envd, command)).map(String)).toEqual(["€"]);
});

test("an unfinished character is flushed at exit", async ({ envd }) => {
  const chunks = await outputOf(envd, String.raw`printf 'a\xe2\x82'`);

  expect(Buffer.concat(chunks).toString("hex")).toBe("61e282");
});

test("a command can open its output by name, as any user", async ({ sandbox }) => {
  const result = await sandbox.commands.run("echo out > /dev/stdout; echo err > /dev/stderr; cat /dev/stdin");

  expect(result).toMatchObject({ stdout: "out\n", stderr: "err\n" });
});
