import { expect } from "vitest";
import { test } from "../support/common-server.ts";
import { sh } from "../support/shell.ts";

const WORK = "/home/user/work";

async function commitFile(sandbox, text) {
  await sandbox.files.write(`${WORK}/a.txt`, text);
  await sandbox.git.add(WORK);
  await sandbox.git.commit(WORK, `Write ${text}`);
}

async function startRepository(sandbox) {
  await sandbox.git.configureUser("Ada", "ada@example.test");
  await sandbox.git.init(WORK, { initialBranch: "main" });
  await commitFile(sandbox, "one");
}

test("the git helpers commit, branch and restore", async ({ sandbox }) => {
  const { git, files } = sandbox;
  await startRepository(sandbox);
  expect(await sh(sandbox, "git log --format='%an: %s'", { cwd: WORK })).toBe("Ada: Write one");

  await git.createBranch(WORK, "feature");
  await commitFile(sandbox, "two");
  expect(await git.branches(WORK)).toEqual({ branches: ["feature", "main"], currentBranch: "feature" });

  await git.checkoutBranch(WORK, "main");
  await files.write(`${WORK}/a.txt`, "a mistake");
  expect(await git.status(WORK)).toMatchObject({ currentBranch: "main", isClean: false, unstagedCount: 1 });

  await git.restore(WORK, { paths: ["a.txt"] });
  expect(await files.read(`${WORK}/a.txt`)).toBe("one");
});

test("the git helpers push, clone and pull", async ({ sandbox }) => {
  const { git, files } = sandbox;
  await startRepository(sandbox);
  await git.init("/home/user/origin.git", { bare: true, initialBranch: "main" });
  await git.remoteAdd(WORK, "origin", "/home/user/origin.git");
  await git.push(WORK, { remote: "origin", branch: "main" });

  await git.clone("/home/user/origin.git", { path: "/home/user/copy" });
  expect(await files.read("copy/a.txt")).toBe("one");

  await commitFile(sandbox, "two");
  await git.push(WORK, { remote: "origin", branch: "main" });
  await git.pull("/home/user/copy");
  expect(await files.read("copy/a.txt")).toBe("two");
});
