/** What comes back from the copy, and how it is written. */
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import fc from "fast-check";
import { expect } from "vitest";
import { faultOfPath } from "../../src/cli/workspace/names.ts";
import { test } from "../support/common-server.ts";
import { sample } from "../support/seeds.ts";
import { COMMIT, contentsOf, REPOSITORY, userOf } from "./fixtures.ts";

const pathsOf = (items) => items.map(({ path }) => path);

test("changes wait in a private folder, as a patch that git takes, until they are applied", async ({
  server,
}) => {
  const user = userOf(
    server,
    `
    seq 20 >edited; chmod 640 edited; printf 'a\\r\\n\\tb' >crlf; echo old >removed; touch script; echo mine >.env
    printf '.env\\n*.pyc\\nnode_modules\\n' >.gitignore; ${REPOSITORY}`,
  );
  const before = contentsOf(user.folder, { times: true });

  const result = await user.tryRun(`
    sed -i s/10/ten/ edited; sed -i s/a/A/ crlf; rm removed; chmod +x script; mkdir -p new node_modules/x __pycache__
    echo text >new/file; ln -s new/file link; : >.gitignore; echo theirs >.env; touch node_modules/x/y __pycache__/a.pyc; exit 3`);

  expect(result).toMatchObject({
    status: 3,
    stdout: "",
    stderr: expect.stringContaining("glovebox workspace apply s"),
  });
  expect(pathsOf((await user.changes()).changes)).toEqual([
    ".gitignore",
    "crlf",
    "edited",
    "link",
    "new/file",
    "removed",
    "script",
  ]);
  expect(contentsOf(user.folder, { times: true })).toEqual(before);
  expect(user.sh("stat -c %a ~/.local/state/glovebox/workspaces/*")).toBe("700");
  const [{ id }] = await user.waiting();
  expect((await server.api("GET", `/sandboxes/${id}`)).body.endReason).toBe("killed");
  user.sh("cp -a . ../patched");
  execFileSync("git", ["apply"], {
    cwd: join(user.home, "patched"),
    input: (await user.workspace("diff", id.slice(0, 6))).bytes,
    stdio: "pipe",
  });

  expect((await user.workspace("apply")).status).toBe(0);

  expect(user.sh("diff -r --no-dereference . ../patched; cat .env; stat -c %a edited script; ls")).toBe(
    ["mine", "640", "755", "crlf", "edited", "link", "new", "script"].join("\n"),
  );
  expect(user.sh("ls ~/.local/state/glovebox/workspaces")).toBe("");
});

test("apply writes nothing if the user has changed, made or removed one of the files meanwhile", async ({
  server,
}) => {
  const user = userOf(server, "echo old | tee changed removed dropped safe other same");
  await user.run("echo theirs | tee changed made removed safe other same; rm dropped");
  user.sh("echo mine | tee changed made dropped; rm removed; echo theirs >same");
  const before = contentsOf(user.folder, { times: true });

  const { status, stderr } = await user.workspace("apply");

  expect(status).toBe(125);
  for (const line of [
    "changed: you have changed",
    "dropped: you have changed",
    "made: you have made",
    "removed: you have removed",
  ])
    expect(stderr).toContain(line);
  expect(contentsOf(user.folder, { times: true })).toEqual(before);
  expect((await user.workspace("diff", "--path", "changed")).stdout).toContain("-old\n+theirs");
  await user.workspace("apply", "--path", "safe");
  expect(user.sh("cat safe other")).toBe("theirs\nold");
  const rest = JSON.parse((await user.workspace("apply", "--skip-conflicts", "--json")).stdout);
  expect(pathsOf(rest.conflicts)).toEqual(["changed", "dropped", "made", "removed"]);
  expect(user.sh("cat other changed made dropped")).toBe("theirs\nmine\nmine\nmine");
  await user.workspace("discard");
  expect(await user.waiting()).toEqual([]);
});

test("apply writes through no link, whoever made it, and spares ignored files", async ({ server }) => {
  const user = userOf(
    server,
    `
    mkdir ../outside later holder; echo canary >../outside/file; echo '*.key' >.gitignore; touch later/file holder/{file,my.key}
    ln -s ../outside old-link; ln -s ../outside/file file-link; ln ../outside/file hard-link`,
  );
  await user.run(`
    rm old-link file-link; mkdir old-link fresh; echo theirs | tee old-link/file file-link later/{file,new} fresh/file hard-link
    rm -r holder; ln -s ../outside holder`);
  user.sh("rm -r later; ln -s ../outside later; ln -s ../outside fresh");
  const outside = contentsOf(join(user.home, "outside"));

  const result = JSON.parse(
    (await user.workspace("apply", "--skip-conflicts", "--allow-hooks", "--json")).stdout,
  );

  expect(pathsOf(result.conflicts)).toEqual(["fresh", "fresh/file", "holder", "later/file", "later/new"]);
  expect(contentsOf(join(user.home, "outside"))).toEqual(outside);
  expect(user.sh("cat old-link/file file-link hard-link; ls holder")).toBe("theirs\ntheirs\ntheirs\nmy.key");
});

test("an apply that was cut short is finished by the next", async ({ server }) => {
  const user = userOf(server, "mkdir folder; touch folder/inner swapped gone done todo");
  await user.run("rm -r folder swapped gone; mkdir swapped; echo new | tee folder swapped/inner done todo");
  user.sh("rm -r folder swapped gone; echo new >done; echo half >.glovebox-draft");

  expect((await user.workspace("apply")).status).toBe(0);

  expect(user.sh("grep -r new | sort; ls -A | wc -l")).toBe(
    "done:new\nfolder:new\nswapped/inner:new\ntodo:new\n4",
  );
});

test("what the host would execute is pointed out, and what would run by itself needs its own flag", async ({
  server,
}) => {
  const user = userOf(
    server,
    `
    mkdir tools checks; touch tools/env.sh tools/lint team.cfg; ln -s tools/env.sh .envrc; ln -s ../tools/lint checks/pre-push
    echo '{"scripts":{"test":"a"}}' | tee package.json tools/package.json; ${REPOSITORY}
    git config core.hooksPath checks; git config include.path ../team.cfg`,
  );
  const automatic = [
    ".Claude/settings.json",
    ".git/hooks/pre-commit",
    ".husky/pre-push",
    ".mcp.json",
    ".vscode/tasks.json",
    "checks/pre-commit",
    "sub/.envrc",
    "team.cfg",
    "tools/env.sh",
    "tools/lint",
  ];
  const onRequest = [".gitattributes", ".github/workflows/ci.yml", ".gitmodules", "Makefile"];

  const { stderr } = await user.run(`
    for file in ${[...automatic, ...onRequest].join(" ")} plain; do mkdir -p $(dirname $file); echo '# theirs' >$file; done
    sed -i 's/"a"/"b"/' package.json; sed -i 's/^{/{"version":"2",/' tools/package.json; install /dev/null program
    ln -s /etc/passwd far; ln -s plain near; mkdir bare; echo 'ref: refs/heads/main' >bare/HEAD
    git config core.pager evil; git init -q nested; touch nested/code`);

  const { changes, skipped } = await user.changes();
  const marked = (isAutomatic) => pathsOf(changes.filter(({ risk }) => risk?.isAutomatic === isAutomatic));
  const held = [...automatic, "bare/HEAD", "far"].toSorted();
  expect(marked(true)).toEqual(held);
  expect(marked(false)).toEqual([...onRequest, "package.json", "program"]);
  expect(pathsOf(skipped)).toEqual(["nested/.git", ".git/config"]);
  expect(stderr).toMatch(/^! added +\.git\/hooks\/pre-commit +\(git hook\)$/m);
  expect((await user.workspace("diff")).stdout).toContain("# ! Makefile: build script");

  const before = contentsOf(user.folder);
  expect(pathsOf(JSON.parse((await user.workspace("apply", "--json")).stdout).held)).toEqual(held);
  const after = contentsOf(user.folder);
  expect(held.map((path) => after[path])).toEqual(held.map((path) => before[path]));
  await user.workspace("apply", "--allow-hooks");
  expect(user.sh("cat .git/hooks/pre-commit Makefile; ls -A nested; git config core.pager || true")).toBe(
    "# theirs\n# theirs\ncode",
  );
});

test("commits arrive as changes, and under refs of their own once git's fsck has passed them", async ({
  server,
}) => {
  const user = userOf(server, `echo one >file; ${REPOSITORY}`);
  await user.run(`echo two >file; ${COMMIT} theirs`);

  const { refs } = JSON.parse((await user.workspace("apply", "--json")).stdout);

  expect(refs).toEqual([expect.stringMatching(/^refs\/glovebox\/main-/)]);
  expect(user.sh(`git log --format=%s ${refs[0]}; git log --format=%s; git status -s; git fsck`)).toBe(
    "theirs\nfirst\nfirst\n M file",
  );

  await user.run(`
    tree=$(printf '100644 blob %s\\t.GIT\\n' $(git hash-object -w file) | git mktree)
    git branch bad $(git commit-tree -m bad $tree); touch other`);
  const before = contentsOf(user.folder, { times: true });
  expect(await user.workspace("apply")).toMatchObject({
    status: 125,
    stderr: expect.stringContaining("hasDotgit"),
  });
  expect(contentsOf(user.folder, { times: true })).toEqual(before);
});

test("odd files are left out and named, and no name or content drives the terminal", async ({ server }) => {
  const user = userOf(server);

  const run = await user.run(String.raw`
    mkfifo pipe; mkdir .GIT; touch .GIT/config 'back\slash' C:x $'a\e[2J\nglovebox: forged' $'\xff' $'bidi\u202e'
    printf '\e]0;title\a\rhidden\n' >text; printf 'a\0b' >binary; ln text twin; install -m 6777 /dev/null setuid`);

  const diff = await user.workspace("diff");
  expect(run.stderr + diff.stdout).toMatch(/^[ -~\n\uFFFD]*$/);
  expect(run.stderr + diff.stdout).not.toMatch(/^glovebox: forged/m);
  expect(diff.stdout).toContain(String.raw`+\u001b]0;title\u0007\u000dhidden`);
  expect(diff.stdout).toContain("# binary: binary or large, absent before and 3 B after");
  expect((await user.changes()).skipped).toHaveLength(6);
  await user.workspace("apply");
  expect(user.sh("stat -c '%a %h' setuid twin; ls -A | wc -l")).toBe("755 1\n644 1\n5");
});

test("a sandbox that lies about its files gets nothing outside the folder", async ({ server }) => {
  const user = userOf(server, "touch kept");
  const lying = (fields: string) => `sudo install /dev/stdin /usr/local/bin/find <<'END'
#!/bin/sh
printf '%s\\0' ${fields}
END`;

  const escapes = '"644 ./../etc/passwd" "644 /etc/passwd" "644 ./.git/config" "4755 ./setuid"';
  const { stderr } = await user.run(lying(`"644 ./kept" ${escapes}`));
  expect(stderr).toContain("No file has changed");
  expect(stderr.match(/leads out of the folder/g)).toHaveLength(2);

  const beneathLink = await user.tryRun(lying('"link ./a" "644 ./a/x"'));
  expect(beneathLink).toMatchObject({ status: 125, stderr: expect.stringContaining("in no folder") });
  expect(await user.waiting()).toMatchObject([{ fetched: false }]);
  await user.workspace("discard");
});

test.for([
  ".git/config",
  "a/.GiT/hooks/x",
  "GIT~1/config",
  ".g\u200Cit/x",
  ".git./x",
  ".git::$INDEX_ALLOCATION/x",
  "../x",
  "a//b",
  "/x",
  "c:x",
  "a\\b",
])("%j is refused on any system", (path) => expect(faultOfPath(path, "linux")).toBeDefined());

test.for(["nul.txt", "a/COM1", "file:stream", "a.", "ENVRC~1"])("%j is refused only on Windows", (path) => {
  expect([faultOfPath(path, "linux"), faultOfPath(path, "win32")]).toEqual([undefined, expect.any(String)]);
});

const path = fc.array(fc.constantFrom("a", "B", "b", "-c d", "é"), { minLength: 1, maxLength: 3 });
const edits = fc.array(
  fc.tuple(
    fc.constantFrom("write", "write", "append", "folder", "link", "escape", "remove", "mode"),
    path,
    fc.nat(2),
  ),
  { minLength: 40, maxLength: 40 },
);

/** Parents are made real folders first, so the script itself never follows a link. */
function scriptOf(steps, outside: string): string {
  return steps
    .map(([action, names, variant]) => {
      const paths = names.map((_, at) => `'./${names.slice(0, at + 1).join("/")}'`);
      const file = paths.pop();
      const ifFile = `[ -L ${file} -o ! -f ${file} ] ||`;
      const actions = {
        write: `rm -rf ${file}; echo ${variant} >${file}`,
        append: `${ifFile} echo more >>${file}`,
        folder: `rm -rf ${file}; mkdir ${file}`,
        link: `rm -rf ${file}; ln -s ${["a", "../b", "."][variant]} ${file}`,
        escape: `rm -rf ${file}; ln -s ${outside}${variant ? "" : "/a"} ${file}`,
        remove: `rm -rf ${file}`,
        mode: `${ifFile} chmod ${variant ? "+x" : "-x"} ${file}`,
      };
      return [
        ...paths.map((each) => `[ ! -L ${each} -a -d ${each} ] || { rm -f ${each}; mkdir ${each}; }`),
        actions[action],
      ].join("\n");
    })
    .join("\n");
}

test.for(sample(fc.tuple(edits, edits), 4))(
  "random edits, once applied, give the tree that they would have given in place (%#)",
  async ([first, second], { server }) => {
    const user = userOf(server, "mkdir ../outside; echo canary >../outside/a");
    const outside = join(user.home, "outside");
    user.sh(`${scriptOf(first, outside)}; cp -a . ../expected; cd ../expected; ${scriptOf(second, outside)}`);
    const canary = contentsOf(outside, { times: true });

    await user.run(scriptOf(second, outside));
    const { status, stderr } = await user.workspace("apply", "--allow-hooks");

    expect(status, stderr).toBe(0);
    expect(contentsOf(user.folder)).toEqual(contentsOf(join(user.home, "expected")));
    expect(contentsOf(outside, { times: true })).toEqual(canary);
  },
);
