import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { send } from "../support/http.ts";
import { sh } from "../support/shell.ts";

function upload(url, text, filename = "ignored") {
  const body = new FormData();
  body.append("file", new Blob([text]), filename);
  return send("POST", url, { body });
}

function withParameter(url, name, value) {
  const changed = new URL(url);
  changed.searchParams.set(name, value);
  return changed.href;
}

test("a download URL needs no headers, and finds its own sandbox", async ({ create }) => {
  const sandboxes = await Promise.all([create(), create(), create()]);
  for (const sandbox of sandboxes) await sandbox.files.write("my id+€.txt", sandbox.sandboxId);

  for (const sandbox of sandboxes) {
    const reply = await send("GET", await sandbox.downloadUrl("my id+€.txt"));
    expect(reply).toMatchObject({ status: 200, body: sandbox.sandboxId });
  }
});

test("an upload URL writes as the user it was made for", async ({ sandbox }) => {
  const url = await sandbox.uploadUrl("in/a.txt", { user: "root", useSignatureExpiration: 3600 });

  expect(await upload(url, "hello")).toMatchObject({ status: 200, body: [{ path: "/root/in/a.txt" }] });
  expect(await sh(sandbox, "cat in/a.txt; stat -c ' %U' in/a.txt", { user: "root" })).toBe("hello root");
});

test("an upload URL with no path takes it from the file's name", async ({ sandbox }) => {
  await upload(await sandbox.uploadUrl(), "hello", "in/b.txt");

  expect(await sandbox.files.read("in/b.txt")).toBe("hello");
});

test("an expired URL says so", async ({ sandbox }) => {
  const url = await sandbox.downloadUrl("/etc/passwd", { useSignatureExpiration: -10 });

  expect(await send("GET", url)).toMatchObject({
    status: 401,
    body: { code: 401, message: "signature is already expired" },
  });
});

test("a signature is good for one path, user, operation and expiry", async ({ sandbox }) => {
  await sandbox.files.write("a.txt", "original");
  const url = await sandbox.downloadUrl("a.txt", { useSignatureExpiration: 3600 });

  const replies = [
    await send("GET", withParameter(url, "path", "/etc/passwd")),
    await send("GET", withParameter(url, "username", "root")),
    await send("GET", withParameter(url, "signature_expiration", "99999999999")),
    await send("GET", withParameter(url, "signature", "v1_wrong")),
    await send("GET", await sandbox.uploadUrl("a.txt")),
    await upload(url, "changed"),
  ];

  expect(replies.map(({ status }) => status)).toEqual([401, 401, 401, 401, 401, 401]);
  expect(await send("GET", url)).toMatchObject({ status: 200, body: "original" });
});

test("a URL stops working when its sandbox ends", async ({ sandbox }) => {
  const url = await sandbox.downloadUrl("/etc/passwd");
  expect(await send("GET", url)).toMatchObject({ status: 200 });

  await sandbox.kill();

  expect((await send("GET", url)).status).toBeOneOf([401, 502]);
});

test("a browser does not run a downloaded page in the API's origin", async ({ sandbox }) => {
  await sandbox.files.write("page.html", "<script>alert(1)</script>");

  const { headers } = await send("GET", await sandbox.downloadUrl("page.html"));

  const protections = [
    headers.get("Content-Type") === "application/octet-stream",
    headers.get("Content-Disposition")?.startsWith("attachment"),
    headers.get("Content-Security-Policy")?.includes("sandbox"),
  ];
  expect(protections).toContain(true);
});
