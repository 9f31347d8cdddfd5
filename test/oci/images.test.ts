/** What sandboxes from images are like, with Debian's docker-registry. */
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { machine } from "node:os";
import { join } from "node:path";
import { Template, waitForPort, waitForProcess, waitForTimeout, waitForURL } from "e2b";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { sha256 } from "../support/data.ts";
import { until } from "../support/deadlines.ts";
import { send } from "../support/http.ts";
import {
  ARCHITECTURE,
  busyboxEntries,
  type Entries,
  imageOf,
  type ImageOptions,
  indexOf,
  layerOf,
  programEntries,
  tarOf,
  type TestLayer,
  TestRegistry,
} from "../support/registry.ts";
import { TestServer } from "../support/server.ts";
import { layoutOf } from "./archives.ts";
import { createFrom, layerFolders, outputOf, pull, refusal } from "./front-door.ts";

const ACCOUNTS = {
  "etc/passwd":
    "root:x:0:0:root:/root:/bin/sh\napp:x:1234:1234::/home/app:/bin/sh\nnobody:x:65534:65534::/nonexistent:/sbin/nologin\n",
  "etc/group": "root:x:0:\napp:x:1234:\nstaff:x:50:app\naudio:x:29:\n",
  "home/app/": { uid: 1234, gid: 1234 },
};

let registry: TestRegistry;
let server: TestServer;
let busybox: TestLayer;

beforeAll(async () => {
  registry = await TestRegistry.start();
  server = await TestServer.start({ pool: 0, flags: registry.flags });
  busybox = await layerOf({ ...busyboxEntries(), ...ACCOUNTS });
});

afterAll(async () => {
  await server?.dispose();
  await registry?.stop();
});

/** One repository, so that a layer is pushed once. */
async function push(tag: string, layers: (TestLayer | Entries)[], options?: ImageOptions): Promise<string> {
  return registry.push(`test/image:${tag}`, await imageOf(layers, options));
}

test("an image laid out as Alpine is, with musl and no bash, keeps its PATH, user and folder", async () => {
  const loader = `lib/ld-musl-${machine()}.so.1`;
  const alpine = {
    [loader]: readFileSync(`/${loader}`),
    "etc/profile": [
      'export PATH="/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"',
      'for script in /etc/profile.d/*.sh; do if [ -r "$script" ]; then . "$script"; fi; done',
    ].join("\n"),
    "etc/profile.d/locale.sh": "export CHARSET=UTF-8",
    "srv/venv/bin/greet": '#!/bin/sh\necho "$GREETING"',
  };
  const config = {
    Env: ["PATH=/srv/venv/bin:/bin", "GREETING=a = b", "EMPTY=", "UNSET"],
    User: "app",
    WorkingDir: "/srv/made/here",
    Entrypoint: ["/bin/touch", "/tmp/ran"],
  };
  const reference = await push("alpine", [busybox, alpine], { config, isDocker: true });

  const sandbox = await createFrom(server, reference);

  expect((await sandbox.getInfo()).templateId).toBe(reference);
  expect(
    await outputOf(sandbox, "greet; echo $PATH $CHARSET ${EMPTY-no}/${UNSET-no} $HOME; pwd; id -Gn; ls /tmp"),
  ).toBe("a = b\n/srv/venv/bin:/bin UTF-8 /no /home/app\n/srv/made/here\napp staff");
  expect(await outputOf(sandbox, `/${loader} 2>&1 | head -1`)).toMatch(/^musl libc/);
  expect(await outputOf(sandbox, "id -u; greet; hostname -i", "root")).toBe("0\na = b\n127.0.1.1");
  expect((await sandbox.commands.run("echo $PATH", { envs: { PATH: "/mine:/bin" } })).stdout).toBe(
    "/mine:/bin\n",
  );
  await sandbox.files.write("/tmp/note", "mine");
  expect(await outputOf(sandbox, "stat -c %U /tmp/note")).toBe("app");
});

test("an image with no accounts and no shell runs its tools under /opt as root", async () => {
  const tools = await layerOf(programEntries("/usr/bin/id", "/opt/tools/bin/id"), "zstd");
  const sandbox = await createFrom(
    server,
    await push("opt", [tools], { config: { Env: ["PATH=/opt/tools/bin"] } }),
  );

  expect(
    await outputOf(
      sandbox,
      "id -un; echo $PATH $PWD; echo ok > /tmp/x; sh=/bin/sh; $sh -c 'echo $(</tmp/x)'",
    ),
  ).toBe("root\n/opt/tools/bin /root\nok");
});

test.for([
  ["4321", "4321 0 /"],
  ["app:audio", "1234 29 /home/app"],
  ["nobody", "65534 65534 /"],
])("USER %s runs commands", async ([User, expected], { task }) => {
  const sandbox = await createFrom(server, await push(`user${task.id}`, [busybox], { config: { User } }));

  expect(await outputOf(sandbox, "echo $(id -u) $(id -g) $PWD")).toBe(expected);
});

test("a USER that the image lacks is refused by the pull", async () => {
  expect(await pull(server, await push("ghost", [busybox], { config: { User: "ghost" } }))).toEqual(
    refusal("invalid_argument", /No command can run in the image.*ghost/s),
  );
});

test("100 layers lie in their order, with their deletions", async () => {
  const steps = Array.from({ length: 99 }, (_, step) => ({
    [`data/${step}`]: "",
    "data/last": String(step),
    ...(step % 3 === 2 && { [`data/.wh.${step - 2}`]: "" }),
  }));
  const sandbox = await createFrom(server, await push("deep", [busybox, ...steps]));

  const kept = steps.flatMap((_, step) => (step % 3 === 0 ? [] : [step]));
  expect(await outputOf(sandbox, "cat /data/last; echo; echo $(ls /data | sort -n)")).toBe(
    `98\nlast ${kept.join(" ")}`,
  );
});

test("whiteouts, opaque folders, owners and links come out as the specification says", async () => {
  const repeated = await layerOf({ "t/repeated": "twice" });
  const unpadded = (await tarOf({ "t/unpadded": "end" })).subarray(0, 512 + 3);
  const layers = [
    { "t/beneath-an-opaque-root": "" },
    {
      ".wh..wh..opq": "",
      "t/gone": "",
      "t/tree/a": "",
      "t/opaque/old": "",
      "t/opaque/sub/old": "",
      "t/remade/old": "",
      "t/flip": "",
    },
    busybox,
    repeated,
    await layerOf([], "none"),
    await layerOf(Buffer.alloc(0)),
    {
      "t/.wh.gone": "",
      "t/.wh.tree": "",
      "t/opaque/new": "",
      "t/opaque/.wh..wh..opq": "",
      "t/opaque/.wh.old": "",
      "t/opaque/sub/.wh.old": "",
      "t/remade/new": "",
      "t/.wh.remade": "",
      "t/flip/inside": "",
      "t/repeated": "between",
      "t/setuid": { mode: 0o4750, uid: 1234, gid: 50 },
      "t/hard": { type: "link", linkname: "t/setuid" },
      "t/huge-id": { uid: 1_000_000, gid: 7 },
      "t/device": { type: "character-device", devmajor: 1, devminor: 3 },
    } as const,
    repeated,
    await layerOf(unpadded),
  ];
  const sandbox = await createFrom(server, await push("marks", layers));

  expect(
    await outputOf(sandbox, "cd /t; echo $(find * | sort); ls -A / | grep wh; cat repeated unpadded"),
  ).toBe(
    "flip flip/inside hard huge-id opaque opaque/new opaque/sub remade remade/new repeated setuid unpadded\ntwiceend",
  );
  expect(await outputOf(sandbox, "stat -c '%a %u:%g %h' /t/hard /t/huge-id; stat -c %a /t/flip")).toBe(
    "4750 1234:50 2\n644 65534:7 1\n755",
  );
});

test("an index gives this host's image, by tag or by digest, and a tag is asked again only by a pull", async () => {
  const says = (word: string, architecture?: string) => imageOf([busybox, { word }], { architecture });
  const [ours, theirs, newer] = [await says("ours"), await says("theirs", "s390x"), await says("newer")];
  for (const image of [ours, theirs]) await registry.push("test/image:part", image);
  const index = indexOf([
    ["unknown/unknown", theirs],
    ["linux/s390x", theirs],
    [`linux/${ARCHITECTURE}/v9`, theirs],
    [`linux/${ARCHITECTURE}`, ours],
  ]);
  const tagged = await registry.pushManifest("test/image:multi", index);
  const wordOf = async (reference: string) => (await createFrom(server, reference)).files.read("/word");
  expect(await wordOf(tagged)).toBe("ours");

  await registry.push("test/image:multi", newer);

  expect(await wordOf(tagged)).toBe("ours");
  expect(await pull(server, tagged)).toEqual({ templateID: tagged });
  expect([await wordOf(tagged), await wordOf(`${tagged}@${index.digest}`)]).toEqual(["newer", "ours"]);

  const foreign = indexOf([
    ["linux/s390x", theirs],
    ["unknown/unknown", theirs],
    ["linux/arm/v7", theirs],
  ]);
  expect(await pull(server, await registry.pushManifest("test/image:foreign", foreign))).toEqual(
    refusal("invalid_argument", /is for linux\/s390x, linux\/arm\/v7, and this host is/),
  );
  expect(await pull(server, `${registry.host}/test/image:part`)).toEqual(
    refusal("invalid_argument", /is for linux\/s390x/),
  );
  expect(await pull(server, `${registry.host}/test/image:typo`)).toEqual(
    refusal("not_found", /does not have the image/),
  );
});

test("a template gets a user, sudo and ready checks in an image that has none of them, and shares its layers", async () => {
  const reference = await push("bare", [{ "www/index.html": "served", "shared-marker": "" }]);
  const copies = () =>
    layerFolders(server).filter((id) => existsSync(join(server.home.layers, id, "shared-marker")));
  const ready = [
    waitForPort(8080),
    waitForURL("http://localhost:8080/"),
    waitForProcess("busybox"),
    waitForTimeout(1000),
  ];
  const template = Template()
    .fromImage(reference)
    .runCmd("sudo /bin/sh -c 'echo $EUID > /by'")
    .setStartCmd(
      "/.glovebox/busybox httpd -f -p 8080 -h /www",
      ready.map((check) => `(${check.getCmd()})`).join(" && "),
    );

  await Template.build(template, "bare", server.sdk);

  const sandbox = await createFrom(server, "bare");
  expect(await outputOf(sandbox, "echo $USER $(</by) $(/.glovebox/busybox wget -qO- localhost:8080)")).toBe(
    "user 0 served",
  );
  await pull(
    server,
    await push("bare2", [{ "www/index.html": "served", "shared-marker": "" }, { more: "" }]),
  );
  expect(copies()).toHaveLength(1);
  await pull(server, reference, await server.addTeam("other"));
  expect(copies()).toHaveLength(2);
});

test("an uploaded archive becomes a template", async () => {
  const image = await imageOf([busybox, await layerOf({ word: "imported" }, "zstd")], {
    config: { Env: ["A=1"] },
  });
  const archive = await tarOf(layoutOf([["app", image]]));
  const filesHash = sha256(archive);
  const { templateID, buildID } = (await server.api("POST", "/v3/templates", { json: { name: "imported" } }))
    .body;
  await send("PUT", (await server.api("GET", `/templates/${templateID}/files/${filesHash}`)).body.url, {
    body: archive,
  });

  await server.api("POST", `/v2/templates/${templateID}/builds/${buildID}`, {
    json: { fromArchive: { filesHash } },
  });

  const ended = await until("the build to end", async () => {
    const { body } = await server.api("GET", `/templates/${templateID}/builds/${buildID}/status`);
    return ["ready", "error"].includes(body.status) && body;
  });
  expect(ended.status, JSON.stringify(ended.reason)).toBe("ready");
  expect(await outputOf(await createFrom(server, "imported"), "echo $A $(cat /word)")).toBe("1 imported");
});

test("no layer reads or writes outside itself", async () => {
  const outside = mkdtempSync("/var/tmp/glovebox-canary-");
  onTestFinished(() => rmSync(outside, { recursive: true }));
  const canary = join(outside, "canary");
  writeFileSync(canary, "untouched");
  const state = () => [
    readdirSync(outside),
    readFileSync(canary, "utf8"),
    ...[outside, canary].map((path) => statSync(path).ctimeMs),
  ];
  const before = state();
  const climbing = `${"../".repeat(12)}${outside.slice(1)}`;

  const refused: Entries[] = [
    { [`${climbing}/canary`]: "overwritten" },
    { door: { linkname: outside }, "door/canary": "overwritten" },
    { door: { linkname: climbing }, "door/.wh.canary": "" },
    { stolen: { type: "link", linkname: `${climbing}/canary` } },
  ];
  for (const [index, entries] of refused.entries())
    expect(await pull(server, await push(`escape${index}`, [entries]))).toEqual(
      refusal("invalid_argument", /layer .* is refused/),
    );

  const links = {
    [canary]: "its own",
    door: { linkname: outside },
    ...Object.fromEntries(
      ["dev", "proc", "sys", ".glovebox", "usr/local"].map((path) => [path, { linkname: outside }]),
    ),
    ...Object.fromEntries(
      ["hosts", "hostname", "resolv.conf", "ssl/certs/ca-certificates.crt"].map((path) => [
        `etc/${path}`,
        { linkname: canary },
      ]),
    ),
    root: { linkname: `${outside}/home` },
  };
  const sandbox = await createFrom(
    server,
    await push("links", [busybox, links, { "door/.wh.canary": "", "door/new": "" }]),
  );

  expect(
    await outputOf(
      sandbox,
      `cat ${canary}; echo; echo > /dev/null; head -1 /etc/hosts; grep -c untouched /etc/ssl/certs/*; cd -P ~; pwd`,
    ),
  ).toBe(`its own\n127.0.0.1\tlocalhost\n0\n${outside}/home`);
  expect(state()).toEqual(before);
  expect(layerFolders(server).filter((name) => name.startsWith("draft-"))).toEqual([]);
});
