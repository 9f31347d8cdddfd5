/** What snapshots keep of files, through merges and the blob store, and what `diff` says of them. */
import fc from "fast-check";
import { expect } from "vitest";
import { diskBytesOf } from "../../src/trees.ts";
import { filesOf, test } from "../layers/fixtures.ts";
import { layersOf, NO_STRAYS, removeWorkingCopies, strays } from "../layers/holdings.ts";
import { differences, type Listing, listingOf } from "../layers/listing.ts";
import { scaled } from "../support/deadlines.ts";
import type { Traits } from "../support/fixtures.ts";
import { MiB } from "../support/host.ts";
import { IS_LONG_RUN, LENGTH, sample } from "../support/seeds.ts";
import { background, failureOf, python, sh } from "../support/shell.ts";

const MAX_LAYERS = 6;
const STARTED_AT = Date.now();
const AS_ROOT = { user: "root" };

/** The template has the last three, and the host adds a file to the very last. */
const ROOTS = ["/new", "/opt", "/etc/apt", "/usr/local/share/ca-certificates"];

const TOOLS = `
import shutil, socket, struct
def write(path, data=b"data"):
    with open(path, "wb") as file: file.write(data)
def acl(*entries):
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
ACL = acl((1, 7, -1), (2, 6, 4321), (4, 0, -1), (16, 6, -1), (32, 0, -1))
BIND_CAPABILITY = struct.pack("<5I", 0x2000001, 1 << 10, 0, 0, 0)
`;

/** gVisor stamps a change by its own clock, and the host's copy by the host's. Times that were set are the same in both. */
async function list({ boundary }: Traits, sandbox, first = ""): Promise<Listing> {
  const listing = await listingOf(sandbox, ROOTS, first);
  // A socket is in its folder only in gVisor's memory.
  const isRecent = ({ mode, modifiedNs }) =>
    mode.startsWith("0o4") || Math.abs(Number(modifiedNs) / 1e6 - STARTED_AT) < 3600_000;
  if (boundary === "user-space-kernel")
    for (const entry of Object.values(listing).filter(isRecent)) entry.modifiedNs = "recent";
  return listing;
}

/** Leaves out what a lane's kernel lacks. */
const without = ({ lacks }: Traits) =>
  [
    lacks.includes("extended-attributes") ? "os.setxattr = lambda *_: None" : "",
    lacks.includes("stored-fifos") ? "os.mkfifo = write" : "",
  ].join("\n");

const oddities = (traits: Traits) => `${TOOLS}${without(traits)}
os.makedirs("/new/empty"); os.chdir("/new")
write("owned"); os.chown("owned", 1234, 65533); os.chmod("owned", 0)
shutil.copy("/usr/bin/id", "setuid"); os.chown("setuid", 1234, 5678); os.chmod("setuid", 0o6755)
shutil.copy("/usr/bin/cat", "capable"); os.setxattr("capable", "security.capability", BIND_CAPABILITY)
os.mkdir("shared"); write("shared/before-the-acl"); os.chown("shared", 7, 8); os.chmod("shared", 0o3770)
os.setxattr("shared", "system.posix_acl_default", ACL); write("shared/after-the-acl")
write("attributes"); os.setxattr("attributes", "user.a=b%3D", bytes(range(256))); os.setxattr("attributes", "user.empty", b"")
os.setxattr("empty", "user.overlay.opaque", b"y")
os.mkfifo("pipe"); os.chown("pipe", 5, 6); os.setxattr("pipe", "system.posix_acl_access", ACL)
os.symlink("/etc/shadow", "absolute"); os.symlink("../" * 300 + "nowhere", "dangling"); os.lchown("dangling", 3, 4)
write("linked"); os.link("linked", "shared/linked"); os.link("absolute", "absolute-2", follow_symlinks=False)
for name in [b"\\xff\\xfe", b"new\\nline", "é€".encode(), b".wh.owned", b".wh..wh..opq", b"-rf", b"back\\\\nslash", b"x" * 255]:
    write(name, name)
    with open(b"empty/" + name, "wb") as file: file.seek(1 << 16); file.write(b"island"); file.truncate(1 << 17)
os.link(b"\\xff\\xfe", b"\\xff\\xfd")
with open("/sparse", "wb") as file: file.seek(1 << 39); file.write(b"island"); file.truncate(1 << 40)
os.remove("/etc/apt/apt.conf.d/01autoremove")
shutil.rmtree("/etc/apt/trusted.gpg.d"); os.mkdir("/etc/apt/trusted.gpg.d"); write("/etc/apt/trusted.gpg.d/only")
shutil.rmtree("/etc/apt/sources.list.d"); write("/etc/apt/sources.list.d")
os.remove("/etc/apt/apt.conf.d/70debconf")
for path in "/etc/apt/apt.conf.d/70debconf", "empty/socket": socket.socket(socket.AF_UNIX).bind(path)
for path, ns in ("owned", -10**15 - 1), ("shared", 5 * 10**18 + 1), ("dangling", 123456789):
    os.utime(path, ns=(ns, ns), follow_symlinks=False)
`;

const mutations = (seed: number, traits: Traits) => `${TOOLS}${without(traits)}
${traits.lacks.includes("coherent-hard-links") ? "os.link = shutil.copyfile" : ""}
import contextlib, random
random.seed(${seed})
def pick(*kinds):
    return random.choice([path for path, status in entries() if not kinds or stat.S_IFMT(status.st_mode) in kinds])
def remove(path):
    if os.path.isdir(path) and not os.path.islink(path): shutil.rmtree(path)
    elif os.path.lexists(path): os.remove(path)
    return path
def vacant():
    return remove(pick() if random.random() < 0.2 else pick(stat.S_IFDIR) + "/" + random.choice("abc"))
def edit():
    with open(pick(stat.S_IFREG), "r+b") as file: file.seek(random.choice([0, 9000])); file.write(random.randbytes(4))
def move():
    source, target = pick(), vacant()
    if not (target + "/").startswith(source + "/"): os.rename(source, target)
def swap():
    a, b = pick(), pick()
    if not (a + "/").startswith(b + "/") and not (b + "/").startswith(a + "/"):
        os.rename(a, a + "~"); os.rename(b, a); os.rename(a + "~", b)
def link():
    path = pick(stat.S_IFREG)
    # An overlay would show two inode numbers for a file that it copied up with one name.
    if os.lstat(path).st_nlink == 1: write(remove(path), random.randbytes(9))
    os.link(path, vacant())
def renew(path):
    os.mkdir(remove(path))
own = lambda: pick(stat.S_IFREG, stat.S_IFDIR)
OPERATIONS = [
    *[lambda: write(vacant(), random.randbytes(random.randrange(99)))] * 4,
    *[lambda: os.mkdir(vacant())] * 4,
    link, link, link, edit, edit, move, move, swap,
    lambda: os.makedirs(random.choice(ROOTS), exist_ok=True),
    lambda: remove(pick()),
    lambda: renew(pick(stat.S_IFDIR)),
    lambda: os.symlink(random.choice(["a", "/nowhere"]), vacant()),
    lambda: os.mkfifo(vacant()),
    lambda: socket.socket(socket.AF_UNIX).bind(vacant()),
    lambda: os.truncate(pick(stat.S_IFREG), random.choice([0, 20000])),
    lambda: os.chmod(own(), random.choice([0o700, 0o4755, 0o2775])),
    lambda: os.lchown(pick(), random.randrange(3), random.randrange(3)),
    lambda: os.utime(own(), (1, random.randrange(10**9))),
    lambda: os.setxattr(own(), "user." + random.choice("ab"), random.randbytes(2)),
    lambda: os.removexattr(own(), "user.a"),
    lambda: os.setxattr(own(), "system.posix_acl_" + random.choice(["access", "default"]), ACL),
]
for _ in range(25):
    with contextlib.suppress(OSError, IndexError): random.choice(OPERATIONS)()
`;

test("owners, modes, times, links, holes, attributes, odd names and deletions are all kept", async ({
  server,
  team,
  traits,
}) => {
  const source = await team.create();
  const listing = await list(traits, source, oddities(traits));
  const check = async (snapshot: string) => {
    const clone = await team.start(snapshot);
    expect(await list(traits, clone)).toEqual(listing);
    expect(await sh(clone, "/new/setuid -u; /new/capable /proc/self/status | grep CapPrm")).toMatch(
      traits.lacks.includes("setuid") ? /^1000\n.*0000$/ : /^1234\n.*0400$/,
    );
    expect(await sh(clone, "stat -c %s /sparse; tail -c +549755813889 /sparse | head -c 6")).toBe(
      "1099511627776\nisland",
    );
    expect(await diskBytesOf(server.home.layers)).toBeLessThan(64 * MiB);
    await clone.kill();
  };

  await check(await filesOf(source));
  // Enough layers of like size that all are merged.
  let merged!: string;
  for (let count = 0; count < MAX_LAYERS; count++) {
    await sh(source, "head -c 200k /dev/zero > ballast");
    merged = await filesOf(source);
  }
  expect(layersOf(server, merged)).toHaveLength(1);
  await check(merged);
  removeWorkingCopies(server, await team.archive(source, { memory: false }));
  await check(merged);

  expect(Object.keys(listing)).toEqual(expect.arrayContaining(["/new/\udcff\udcfe", "/new/.wh.owned"]));
  expect(listing["/new/shared/linked"]!.firstName).toBe("/new/linked");
});

test("a file that the host provides stays deleted when layers are merged", async ({ server, team }) => {
  const source = await team.create();
  await sh(source, "rm /usr/local/share/ca-certificates/glovebox-0.crt", AS_ROOT);

  let snapshot!: string;
  for (let count = 0; count <= MAX_LAYERS; count++) {
    await source.files.write("ballast", "x".repeat(50_000));
    snapshot = await filesOf(source);
  }

  expect(layersOf(server, snapshot)).toHaveLength(1);
  expect(await sh(await team.start(snapshot), "ls -A /usr/local/share/ca-certificates")).toBe("");
});

test("a write through a mapping that was dirty at the last snapshot is seen by the next", async ({
  team,
}) => {
  const source = await team.create();
  const mapper = python(`
import mmap, os, time
with open("mapped", "w+b") as file:
    file.truncate(5)
    mapping = mmap.mmap(file.fileno(), 5)
for word in "first", "again", "third":
    while not os.path.exists("/dev/shm/" + word): time.sleep(0.01)
    mapping[:] = word.encode()
    os.remove("/dev/shm/" + word)
time.sleep(600)`);
  await background(source, mapper);

  for (const word of ["first", "again", "third"]) {
    await sh(source, `touch /dev/shm/${word}; while [ -e /dev/shm/${word} ]; do sleep 0.01; done`);
    expect(await (await team.start(await filesOf(source))).files.read("mapped")).toBe(word);
  }
});

test("paths up to the limits are kept, and one past them is named", async ({ server, team }) => {
  const source = await team.create();
  const [deepest, longest] = ["/d".repeat(256), `/${"l".repeat(249)}`.repeat(16)];
  await sh(source, `mkdir -p ${deepest} $(dirname ${longest}) && touch /a && ln /a ${longest}`, AS_ROOT);

  for (const path of [`${deepest}/d`, `${longest}l`]) {
    await sh(source, `mkdir ${path}`, AS_ROOT);
    expect((await failureOf(source.createSnapshot())).message).toMatch(
      new RegExp(`"${path.slice(0, 20)}.*256 levels deep or 4,000 bytes`),
    );
    expect((await team.api("GET", `/sandboxes/${source.sandboxId}/diff`)).status).toBe(413);
    await sh(source, `rmdir ${path}`, AS_ROOT);
  }

  await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
  const snapshot = await team.archive(source, { memory: false });
  removeWorkingCopies(server, snapshot);
  await sh(await team.start(snapshot), `test -d ${deepest} -a /a -ef ${longest}`);
});

test("diff lists what differs from the template or a snapshot, and not what was merely touched", async ({
  team,
}) => {
  const sandbox = await team.create();
  expect(await team.diff(sandbox)).toEqual([]);
  await sh(sandbox, "mkdir -p /opt/a && echo 1 > /opt/a/b && ln -s b /opt/a/c && rm -r /etc/apt", AS_ROOT);
  await sh(sandbox, "touch /etc/passwd && chmod 600 /etc/issue", AS_ROOT);
  const snapshot = await filesOf(sandbox);

  expect((await team.api("GET", `/sandboxes/${sandbox.sandboxId}/diff`)).body.changes).toEqual([
    { change: "deleted", type: "directory", path: "/etc/apt" },
    { change: "modified", type: "file", path: "/etc/issue" },
    { change: "added", type: "directory", path: "/opt/a" },
    { change: "added", type: "file", path: "/opt/a/b" },
    { change: "added", type: "symlink", path: "/opt/a/c" },
  ]);
  expect(await team.diff(sandbox, snapshot)).toEqual([]);
  await sh(sandbox, "echo 2 > /opt/a/b", AS_ROOT);
  expect(await team.diff(sandbox, snapshot)).toEqual(["modified /opt/a/b"]);
  expect(await team.diff(await team.create(), snapshot)).toContain("deleted /opt/a");
});

test("a diff whose paths would fill the server's memory is refused", async ({ team }) => {
  const sandbox = await team.create();
  const folder = `/tmp${`/${"l".repeat(249)}`.repeat(15)}`;
  await sh(sandbox, `mkdir -p ${folder} && cd ${folder} && seq 9000 | xargs touch`);

  expect(await team.api("GET", `/sandboxes/${sandbox.sandboxId}/diff`)).toMatchObject({
    status: 413,
    body: { message: expect.stringContaining("32 MiB") },
  });
});

test(
  "after random changes, every clone has its source's files, and diff tells their history",
  { timeout: scaled(240_000) * LENGTH },
  async ({ server, team, traits }) => {
    const step = fc.record({
      seed: fc.nat(),
      earlier: fc.nat(),
      next: fc.constantFrom("stay", "stay", "stay", "clone", "clone", "reboot"),
    });
    let source = await team.create();
    const history: { snapshot?: string; listing: Listing }[] = [{ listing: await list(traits, source) }];

    for (const [index, { seed, earlier, next }] of sample(step, 8).entries()) {
      const listing = await list(traits, source, mutations(seed, traits));
      const snapshot = await filesOf(source);
      const clone = await team.start(snapshot);
      expect(await list(traits, clone), `step ${index}`).toEqual(listing);
      const past = history[earlier % history.length]!;
      for (const sandbox of [source, clone]) {
        const changes = await team.diff(sandbox, past.snapshot);
        expect(changes.toSorted(), `step ${index}`).toEqual(differences(past.listing, listing));
      }
      expect(layersOf(server, snapshot).length).toBeLessThanOrEqual(MAX_LAYERS);
      history.push({ snapshot, listing });
      await (next === "clone" ? source : clone).kill();
      if (next === "clone") source = clone;
      if (next === "reboot") await source.pause({ mode: "filesystem" }).then(() => source.connect());
    }

    await source.kill();
    for (const { snapshot, listing } of history.filter((_, index) => index % 6 === 0).slice(1)) {
      await expect
        .poll(async () => (await team.api("GET", `/snapshots/${snapshot}`)).body.durable)
        .toBe(true);
      removeWorkingCopies(server, snapshot!);
      const clone = await team.start(snapshot!);
      expect(await list(traits, clone)).toEqual(listing);
      await clone.kill();
    }
  },
);

const CHAIN = IS_LONG_RUN ? 200 : 40;

test(`a chain of ${CHAIN} snapshots has every file, on no more than six layers`, async ({ server, team }) => {
  let [sandbox, snapshot] = [await team.create(), ""];

  for (let count = 1; count <= CHAIN; count++) {
    await sandbox.files.write(`chain/${count}`, `${count}\n`);
    const last = snapshot;
    snapshot = await filesOf(sandbox);
    if (count % 20 === 0) {
      expect(layersOf(server, snapshot).length).toBeLessThanOrEqual(MAX_LAYERS);
      await sandbox.kill();
      sandbox = await team.start(snapshot);
    }
    if (last) await team.api("DELETE", `/snapshots/${last}`);
  }

  await sh(sandbox, `sort -n chain/* | cmp - <(seq ${CHAIN})`);
  await expect.poll(() => strays(server)).toEqual(NO_STRAYS);
});
