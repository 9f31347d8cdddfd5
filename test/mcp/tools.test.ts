/** What each tool does, over HTTP. The tests share one sandbox, which has no network. */
import { get } from "node:http";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { toolDefinitions } from "../../src/mcp/tools.ts";
import { scaled } from "../support/deadlines.ts";
import { endReasonOf } from "../support/fixtures.ts";
import { peakResidentMiB } from "../support/host.ts";
import { IS_LONG_RUN } from "../support/seeds.ts";
import { TestServer } from "../support/server.ts";
import { type Agent, connect, httpTransport, idsIn, NEWEST, PLAIN } from "./client.ts";

let server: TestServer;
let agent: Agent;
let sandbox: string;

beforeAll(async () => {
  server = await TestServer.start({ pool: 0 });
  agent = await connect(httpTransport(server), NEWEST);
  sandbox = await agent.create({ allowed_hosts: [] });
});
afterAll(async () => {
  await agent?.client.close();
  await server.dispose();
});

const run = (command: string, more?: object, how?: object) => agent.run(sandbox, command, more, how);
const read = (path: string, more = {}) => agent.call("read_file", { sandbox, path, ...more });
const write = (path: string, content: string) => agent.call("write_file", { sandbox, path, content });
const code = (source: string, more = {}) => agent.call("run_code", { sandbox, code: source, ...more });
const edit = (path: string, old_text: string, new_text: string) => ({ sandbox, path, old_text, new_text });
const logIn = (said: string) => /\/tmp\/\S+\.log/.exec(said)![0];

test("the exported definitions are what a client is given", async () => {
  const { tools } = await agent.client.listTools();

  expect(tools).toEqual(toolDefinitions());
  expect(tools.filter((tool) => tool.annotations.readOnlyHint).map((tool) => tool.name)).toEqual([
    "list_sandboxes",
    "read_file",
  ]);
  expect(agent.client.getInstructions()).toContain("create_sandbox");
});

test("a misspelt limit is refused, not dropped", async () => {
  expect(await agent.refusal("create_sandbox", { allowedHosts: [] })).toContain("allowedHosts");
});

describe.concurrent("run_command", () => {
  test("a failure is an ordinary result, with both streams in order", async ({ expect }) => {
    expect(await run("pwd; echo $A >&2; cat; echo last; exit 3", { cwd: "/etc", env: { A: "é $b" } })).toBe(
      "Failed with exit code 3.\n/etc\né $b\nlast",
    );
    expect(await run("true")).toBe("Exit code 0.\n(no output)");
    expect(await run("kill -SEGV $$")).toMatch(/^Killed by signal 11/);
    expect(await agent.refusal("run_command", { sandbox, command: "true", cwd: "gone" })).toContain(
      '"gone" does not exist',
    );
  });

  test("colours and a progress bar's earlier states are left out", async ({ expect }) => {
    expect(await run(String.raw`printf '\e[31mred\e[0m\r\n1%%\r2%%\r100%%\n'`)).toBe(
      "Exit code 0.\nred\n100%",
    );
  });

  test("long output is cut in the middle, and the rest is where the notice says", async ({ expect }) => {
    const said = await run("seq 50000");
    const [, last, line] = /(\d+)\n\[… [\d,]+ bytes of 288,894 cut here.*start_line (\d+)/.exec(said)!;

    expect(said).toMatch(/^Exit code 0.\n1\n2\n.*\n49999\n50000$/s);
    expect(said.length).toBeLessThan(17_000);
    expect(await read(logIn(said), { start_line: Number(line), line_count: 1 })).toMatch(
      new RegExp(`^${Number(last) + 1}\n`),
    );
    expect(await run(`seq 50000 | cmp - ${logIn(said)}`)).toMatch(/^Exit code 0/);
  });

  test("a timeout kills it with its children, keeps what it printed, and sends progress meanwhile", async ({
    expect,
  }) => {
    const messages: string[] = [];
    const onprogress = ({ message }) => messages.push(message);

    const said = await run(
      "echo working; sleep 777 & sleep 777",
      { timeout_seconds: scaled(3) },
      { onprogress },
    );

    expect(said).toMatch(/^Timed out after \d+ seconds.*timeout_seconds.*\nworking$/);
    expect(messages).toContain("working");
    await expect.poll(() => run("pgrep -xf 'sleep 777'")).toMatch(/^Failed/);
  });

  test("a background command's output and exit code can be read later", async ({ expect }) => {
    const said = await run("echo waiting; until [ -e go ]; do sleep 0.05; done; echo done >&2; exit 4", {
      background: true,
    });
    await write("go", "");

    expect(said).toMatch(/^Running in the background/);
    await expect.poll(() => read(logIn(said), { start_line: -50 })).toBe("waiting\ndone\n[exit code 4]\n");
  });

  test("a web app is written, mended, served, previewed by its link alone, and stopped", async ({
    expect,
  }) => {
    const link = () => agent.call("get_preview_link", { sandbox, port: 3000 });
    const visit = ({ host, pathname, search }: URL) =>
      new Promise<string>((resolve, reject) =>
        get(server.url + pathname + search, { headers: { host } }, (reply) => resolve(text(reply))).on(
          "error",
          reject,
        ),
      );
    await write(
      "shop/app.js",
      'require("http").createServer((_, r) => r.end(`total ${3 * 4}`)).listen(3000);\n',
    );
    await agent.call("edit_file", edit("shop/app.js", "3 * 4", "3 + 4"));
    expect(await link()).toContain("Nothing listens on port 3000");

    const started = await run("node app.js", { cwd: "shop", background: true });
    await expect.poll(link).not.toContain("Nothing listens");
    const url = new URL((await link()).split("\n")[0]!);

    expect(await visit(url)).toBe("total 7");
    expect(await visit(new URL(url.origin))).toContain("permission_denied");
    await run(/"(kill .*?)"/.exec(started)![1]!);
    await expect.poll(link).toContain("Nothing listens");
  });

  test("a sandbox outlasts its timeout while it is in use, and then says why it ended, also by name", async ({
    expect,
  }) => {
    const id = await agent.create({ ...PLAIN, name: "Brief", timeout_seconds: scaled(3) });

    expect(await agent.run("brief", `sleep ${scaled(3)}.5; echo here`)).toBe("Exit code 0.\nhere");
    await expect.poll(() => endReasonOf(server, id)).toBe("timeout");
    for (const each of [id, "Brief"])
      expect(await agent.refusal("run_command", { sandbox: each, command: "true" })).toMatch(
        /timeout.*create_sandbox/,
      );
  });

  test("a sandbox that is kept stops at its timeout, and the next call finds its files", async ({
    expect,
  }) => {
    const id = await agent.create({ ...PLAIN, keep: true, timeout_seconds: scaled(3) });
    await agent.run(id, "echo work > file");

    await expect.poll(() => agent.call("list_sandboxes")).toMatch(new RegExp(`${id}.* paused`));
    expect(await agent.call("read_file", { sandbox: id, path: "file" })).toBe("work\n");
  });
});

test("a line of many MiB keeps its ends, and does not stay in the server's memory", async () => {
  const mebibytes = IS_LONG_RUN ? 256 : 8;
  const before = peakResidentMiB(server.pid);

  const said = await run(`printf start; head -c ${mebibytes}M /dev/zero | tr '\\0' x; printf end`, {
    timeout_seconds: 100,
  });

  expect(said).toMatch(
    /^Exit code 0.\nstartx+\n\[… [\d,]+ bytes of [\d,]+ cut here. Its first and last MiB.*\nx+end$/,
  );
  expect(said).toContain(`of ${(mebibytes * 2 ** 20 + 8).toLocaleString("en-US")} cut`);
  if (IS_LONG_RUN) expect(peakResidentMiB(server.pid) - before).toBeLessThan(200);
  expect(await read(logIn(said), { start_line: -1 })).toMatch(/xend\n\[This is from the last 32 KiB/);
});

test("calls in quick succession put no new timeout on record", async () => {
  const timeouts = async () =>
    (await server.api("GET", `/audit?sandbox=${sandbox}&type=sandbox.timeout_set`)).body;
  const before = (await timeouts()).length;

  for (let round = 0; round < 5; round++) await run("true");

  expect((await timeouts()).length - before).toBeLessThan(2);
});

describe("run_code", () => {
  test("state lasts through an error and a timeout", async () => {
    expect(await code("x = 20")).toBe("It ran, with no output.");
    expect(await code("print('before'); x / 0")).toMatch(/^The code failed.\nbefore\n.*ZeroDivisionError/s);
    expect(await code("import time; time.sleep(777)", { timeout_seconds: 1 })).toMatch(
      /^Timed out after 1 second,/,
    );
    expect(await code("print('é', end=''); x + 1")).toBe("é\n21");
  });

  test("a chart comes back as an image, also from a file", async () => {
    const source =
      "import matplotlib.pyplot as plt\nplt.bar(['a', 'b'], [3, 4]); plt.savefig('chart.png'); plt.show()\n'value'";

    const { content } = await agent.raw("run_code", { sandbox, code: source });
    const saved = await agent.raw("read_file", { sandbox, path: "chart.png" });

    const image = { type: "image", mimeType: "image/png", data: expect.stringMatching(/^iVBORw0KGgo/) };
    expect(content).toEqual([{ type: "text", text: "[image 1]\nvalue" }, image]);
    expect(saved.content).toEqual([image]);
  });

  test("images past the limit, false ones and huge results are left out, and it says so", async () => {
    const source = `from IPython.display import Image, display
display({"image/png": "bm90IGEgcGljdHVyZQ==", "text/plain": "false"}, raw=True)
display({"text/plain": "x" * 9_000_000}, raw=True)
for _ in range(11): display(Image("chart.png"))`;

    const { content } = await agent.raw("run_code", { sandbox, code: source });

    expect(content).toHaveLength(9);
    expect(content[0].text).toMatch(/^false\n\[A result of over 8 MiB.*\[image 8\]\n\[3 images left out/s);
  });

  test("a cell that shows images without end is stopped at its timeout", async () => {
    const source = `picture = open("chart.png", "rb").read() + bytes(1_000_000)
while True: display(Image(picture))`;

    expect(await code(source, { timeout_seconds: 2 })).toMatch(/^Timed out after 2 seconds/);
    expect(await code("x")).toBe("20");
  });

  test("cancelling interrupts the cell", async () => {
    const cancelling = new AbortController();
    const source =
      "try:\n  open('began', 'w').close(); time.sleep(777)\nexcept KeyboardInterrupt: fate = 'interrupted'";
    const call = agent.raw(
      "run_code",
      { sandbox, code: source, timeout_seconds: 600 },
      { signal: cancelling.signal },
    );
    await expect.poll(() => run("ls began")).toMatch(/^Exit code 0/);

    cancelling.abort();

    await expect(call).rejects.toThrow();
    expect(await code("fate")).toBe("interrupted");
  });

  test("an isolate runs TypeScript, and has files", async () => {
    const id = await agent.create({ lane: "isolate", allowed_hosts: [] });
    await agent.call("write_file", { sandbox: id, path: "n", content: "41" });
    const source = "const n: number = Number(require('fs').readFileSync('n', 'utf8'))";
    await agent.call("run_code", { sandbox: id, code: source, language: "typescript" });

    expect(await agent.call("run_code", { sandbox: id, code: "n + 1" })).toBe("42");
    expect(await agent.refusal("run_command", { sandbox: id, command: "true" })).toContain("lane that can");
  });

  test("without an interpreter it names the template, and an endless refusal from the port is cut short", async () => {
    const id = await agent.create();
    const attempt = () => agent.refusal("run_code", { sandbox: id, code: "1" });
    expect(await attempt()).toContain("code-interpreter-v1");

    const endless = `import socket
c = socket.create_server(("", 49999)).accept()[0]
c.sendall(b"HTTP/1.1 500 No\\r\\n\\r\\n")
while True: c.sendall(b"x" * 65536)`;
    await agent.run(id, 'python3 -c "$SOURCE" &> /dev/null &', { env: { SOURCE: endless } });

    await expect.poll(attempt).toMatch(/^The code was not run. x{2000}$/);
  });
});

describe("files", () => {
  test("a long file is read page by page, with nothing lost or repeated", async () => {
    const content = Array.from({ length: 4000 }, (_, line) => `${line} é😀 ${"x".repeat(line % 20)}\n`).join(
      "",
    );
    await write("deep/er/long.txt", content);

    let [whole, start_line] = ["", 1];
    while (start_line) {
      const [, page, note] = /^(.*\n)\[(Lines [^\n]*)\]$/s.exec(
        await read("deep/er/long.txt", { start_line }),
      )!;
      whole += page;
      start_line = Number(/start_line (\d+)/.exec(note!)?.[1]);
    }

    expect(whole).toBe(content);
    expect(await read("deep/er/long.txt", { start_line: -2, line_count: 1 })).toMatch(/^3998 é😀 x+\n$/);
    expect(
      await agent.refusal("read_file", { sandbox, path: "deep/er/long.txt", start_line: 4001 }),
    ).toContain("only 4,000 lines");
  });

  test("whatever is at a path gets a fitting answer", async () => {
    await run(String.raw`mkdir -p kinds/sub many; cd kinds; touch empty $'a\nb'; ln -s empty link; printf 'caf\xe9' > latin
      python3 -c 'print("a" + "😀" * 20000)' > ../wide; cd ../many; seq 600 | xargs touch`);
    const refusal = (path: string) => agent.refusal("read_file", { sandbox, path });

    expect((await read("kinds")).split("\n").slice(1)).toEqual([
      "a\\u000ab (0 bytes)",
      "empty (0 bytes)",
      "latin (4 bytes)",
      "link -> /home/user/kinds/empty",
      "sub/",
    ]);
    expect(await read("many")).toContain("and 100 more");
    expect(await read("kinds/empty")).toContain("is empty");
    expect(await read("kinds/latin")).toMatch(/^caf\uFFFD\n\[The file is not UTF-8/);
    expect(await read("wide")).toMatch(/^a😀+\n\[Line 1 is cut/u);
    expect(await read("/proc/version")).toMatch(/^Linux/);
    expect(await refusal("/bin/ls")).toMatch(/binary.*run_command/);
    expect(await refusal("gone")).toContain("no such file");
  });

  test("an edit keeps a BOM, CRLF and the mode, and takes its text literally", async () => {
    await write("win.sh", "\uFEFFone\r\ntwo\r\nthree");
    await run("chmod 750 win.sh");

    expect(await agent.call("edit_file", edit("win.sh", "two\nthree", "$&\n3"))).toContain("at line 2");
    expect(
      await run(String.raw`printf '\xef\xbb\xbfone\r\n$&\r\n3' | cmp - win.sh && stat -c %a win.sh`),
    ).toBe("Exit code 0.\n750");
  });

  test("an edit that is unclear or unsafe changes nothing", async () => {
    await run(
      String.raw`printf 'if a:\n\tb\nb\n' > plain; printf 'caf\xe9 b' > latin; md5sum plain latin > sums`,
    );
    const refusal = (...given: [string, string, string]) => agent.refusal("edit_file", edit(...given));

    expect(await refusal("plain", "b", "c")).toMatch(/lines 2 and 3.*replace_all/);
    expect(await refusal("plain", "if a:\n    b", "c")).toMatch(/on line 1, but the rest or the indentation/);
    expect(await refusal("plain", "a", "a")).toContain("the same");
    expect(await refusal("latin", "b", "c")).toContain("not UTF-8");
    expect(await run("md5sum --check sums")).toMatch(/^Exit code 0/);
    expect(await agent.call("edit_file", { ...edit("plain", "b", "c"), replace_all: true })).toContain(
      "2 places",
    );
  });

  test("an edit that the disk has no room for leaves the file whole", async () => {
    const json = { templateID: "base", diskSizeMB: 64, allow_internet_access: false };
    const { sandboxID } = (await server.api("POST", "/v2/sandboxes", { json })).body;
    await agent.run(sandboxID, "(echo first; seq 9000) > file; md5sum file > sum; sudo fallocate -l 1G fill");
    const growth = { ...edit("file", "first", "x".repeat(4_000_000)), sandbox: sandboxID };

    expect(await agent.refusal("edit_file", growth)).toMatch(/disk is full|no space/i);
    expect(await agent.run(sandboxID, "md5sum --check sum")).toMatch(/^Exit code 0/);
  });

  test("edits of one file that are sent at once all take effect", async () => {
    const letters = ["a", "b", "c", "d", "e", "f"];
    await write("letters", letters.join(""));

    await Promise.all(
      letters.map((each) => agent.call("edit_file", edit("letters", each, each.toUpperCase()))),
    );

    expect(await read("letters")).toBe("ABCDEF");
  });
});

test("forks and a snapshot's sandboxes have the files, and go their own ways", async () => {
  const source = await agent.create({ ...PLAIN, name: "source" });
  await agent.run(source, "echo saved > file");
  expect(await agent.call("snapshot_sandbox", { sandbox: source, name: "Ready" })).toContain(
    '{"snapshot":"ready"}',
  );
  const forks = idsIn(await agent.call("fork_sandbox", { sandbox: source, count: 2 }));
  await agent.run(forks[0]!, "echo changed > file");
  expect(await agent.refusal("create_sandbox", { ...PLAIN, name: "source" })).toContain(
    "Choose another name",
  );
  expect(await agent.refusal("create_sandbox", { ...PLAIN, name: "source", cpus: 1 })).toContain(
    "Choose another name",
  );
  await agent.call("kill_sandbox", { sandbox: "source" });

  const clone = await agent.create({ snapshot: "ready" });

  const files = [...forks, clone].map((id) => agent.call("read_file", { sandbox: id, path: "file" }));
  expect(await Promise.all(files)).toEqual(["changed\n", "saved\n", "saved\n"]);
  expect(await agent.call("list_sandboxes")).toMatch(new RegExp(`${clone}.*Snapshots:\nready `, "s"));
  expect(await endReasonOf(server, source)).toBe("killed");
});

test("a sandbox from a snapshot says that it has no network, however that was closed", async () => {
  const ways = [
    { allow_internet_access: false },
    { network: { allowOut: [] } },
    { network: { denyOut: ["*"] } },
  ];
  for (const way of ways) {
    const { sandboxID } = (
      await server.api("POST", "/v2/sandboxes", { json: { templateID: "base", ...way } })
    ).body;
    await agent.call("snapshot_sandbox", { sandbox: sandboxID, name: "closed" });

    const said = await agent.call("create_sandbox", { snapshot: "closed" });

    expect(said).toContain("Network: none.");
    for (const id of [sandboxID, ...idsIn(said)]) await agent.call("kill_sandbox", { sandbox: id });
  }
});

test("a command whose sandbox is killed says so", async () => {
  const id = await agent.create();
  const refused = agent.refusal("run_command", { sandbox: id, command: "touch began; sleep 777" });
  await expect.poll(() => agent.run(id, "ls began")).toMatch(/^Exit code 0/);

  await agent.call("kill_sandbox", { sandbox: id });

  expect(await refused).toContain("because it was killed");
});
