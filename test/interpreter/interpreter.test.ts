/** `@e2b/code-interpreter`. An interpreter takes seconds to boot, so these tests share one, in order. */
import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { promisify } from "node:util";
import { NotFoundError, type RunCodeOpts, Sandbox, Template, TimeoutError } from "@e2b/code-interpreter";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { temporaryFolder } from "../images/folders.ts";
import { scaled, until } from "../support/deadlines.ts";
import { accessTokenOf } from "../support/fixtures.ts";
import { request as fetchFrom, send } from "../support/http.ts";
import { CHECKOUT, TestServer } from "../support/server.ts";
import { sh } from "../support/shell.ts";

const TEMPLATE = "code-interpreter-v1";
const PNG = /^iVBORw0KGgo[\w+/]+=*$/;
const SETTINGS = { allowInternetAccess: false, timeoutMs: scaled(900_000) };

const WHAT_IS_RENEWED = `from glovebox_interpreter.kernels import seeds
import multiprocessing, numpy, random, tempfile, types
from IPython.core.events import EventManager, available_events
shell = types.SimpleNamespace()
shell.events = EventManager(shell, available_events)
def states(): return {
    "random": random.getstate(), "numpy": list(numpy.random.get_state()[1]),
    "authkey": multiprocessing.current_process().authkey, "tempfile": tempfile._get_candidate_names().rng.getstate()}
seeds.renew_before_next_cell(shell)
warmed = states()
shell.events.trigger("pre_execute")
print("[" + " ".join(name for name, state in states().items() if state != warmed[name]) + "]")`;

let server: TestServer;
let sandbox: Sandbox;

beforeAll(async () => {
  server = await TestServer.start({ pool: 0 });
  // A pool would boot interpreters that no test uses.
  const headers = server.operatorOf();
  expect((await server.api("PUT", `/pools/${TEMPLATE}`, { headers, json: { min: 0 } })).status).toBe(200);
  const envs = { OWN: "é 'own'", LARGE: "x".repeat(100_000), GLOVEBOX_INTERPRETER_PORT: "1" };
  sandbox = await Sandbox.create({
    ...server.sdk,
    ...SETTINGS,
    envs,
    metadata: { "glovebox.memoryMB": "640" },
  });
});
afterAll(() => server.dispose());

async function run(code: string, options: RunCodeOpts & { language?: string } = {}, on = sandbox) {
  const { text, error, results, logs, executionCount } = await on.runCode(code, options);
  return { text, error, results, executionCount, stdout: logs.stdout.join(""), stderr: logs.stderr.join("") };
}

async function succeed(...args: Parameters<typeof run>) {
  const outcome = await run(...args);
  expect(outcome.error).toBeUndefined();
  return outcome;
}

const routeTo = ({ sandboxId }: { sandboxId: string }) => ({
  "E2b-Sandbox-Id": sandboxId,
  "E2b-Sandbox-Port": "49999",
});
const asOwner = () => ({ ...routeTo(sandbox), "X-Access-Token": accessTokenOf(sandbox) });

/** Leaves once the cell has printed something, as a client does when it times out. */
async function abandon(code: string, language = "python"): Promise<void> {
  const response = await fetchFrom("POST", `${server.url}/execute`, {
    headers: asOwner(),
    json: { code, language },
  });
  for await (const chunk of response.body!) if (Buffer.from(chunk).includes('"stdout"')) return;
  throw new Error("The cell ended without printing.");
}

/** Resolves once the cell that counts in /tmp/at is held up, to how far it came. */
const untilStalled = () =>
  sh(sandbox, 'until a=$(cat /tmp/at); sleep .3; [ "$a" = "$(cat /tmp/at)" -a "$a" ]; do :; done; echo $a');

/** Starts a flood and reads none of it, as the SDK does once `onStdout` has thrown. */
async function stall(context_id?: string) {
  const code = "for i in range(10**6): print('x' * 500_000); open('/tmp/at', 'w').write(str(i))";
  const response = await fetchFrom("POST", `${server.url}/execute`, {
    headers: asOwner(),
    json: { code, context_id },
  });
  await untilStalled();
  return response;
}

describe("Python", () => {
  test("starts with pandas and matplotlib loaded, and no trace of that", async () => {
    const { results, executionCount } = await succeed(
      "import sys; [{'pandas', 'matplotlib.pyplot'} <= set(sys.modules), [n for n in dir() if n[0] != '_'], len(Out)]",
    );
    expect(results[0]!.json).toEqual([true, ["In", "Out", "exit", "get_ipython", "open", "quit", "sys"], 0]);
    expect(executionCount).toBe(1);
  });

  test("has left the random state that it was warmed with, and keeps a cell's seed", async () => {
    const { results } = await succeed(`import random, numpy
from glovebox_interpreter.kernels.seeds import FIRST_STATE
renewed = [random.getstate()[1][:-1] != FIRST_STATE[1][:-1], numpy.random.get_bit_generator().seed_seq is None]
random.seed(1); numpy.random.seed(1); renewed`);
    expect(results[0]!.json).toEqual([true, true]);
    expect((await succeed("random.randrange(1000), numpy.random.randint(1000)")).text).toBe("(137, 37)");
  });

  test("renews each generator for the first cell, but for those that a template's start-up seeded", async () => {
    await sandbox.files.write([
      {
        path: "/tmp/seeding/sitecustomize.py",
        data: "import random, numpy; random.seed(1); numpy.random.seed(1)",
      },
      { path: "/tmp/importing/sitecustomize.py", data: "import random, numpy.random" },
      { path: "/tmp/renewed.py", data: WHAT_IS_RENEWED },
    ]);
    const renewedWith = (folder: string) => sh(sandbox, `PYTHONPATH=${folder} python3 /tmp/renewed.py`);

    expect(await renewedWith("/tmp/importing")).toContain("[random numpy authkey tempfile]");
    expect(await renewedWith("/tmp/seeding")).toContain("[authkey tempfile]");
  });

  test("keeps state, and gives values, output and tracebacks", async () => {
    expect(await run("x = 20\r\ndef half(n):\r\n    return x / n\r\n")).toMatchObject({
      results: [],
      stdout: "",
    });
    expect(await run("import asyncio; await asyncio.sleep(0); half(2)")).toMatchObject({ text: "10.0" });
    expect(
      await run(
        "import os; print('é😀'); print('bad', file=sys.stderr); os.system('echo child'); os.getcwd()",
      ),
    ).toMatchObject({ stdout: "é😀\nchild\n", stderr: "bad\n", text: "/home/user" });
    expect((await run("!echo shell")).stdout.trim()).toBe("shell");

    const { error } = await run("half(0)");
    expect(error).toMatchObject({ name: "ZeroDivisionError", value: "division by zero" });
    expect(error!.traceback).toMatch(/half\(0\)[^]*return x \/ n/);
    expect(error!.traceback).not.toContain("\x1b");
    const names = { "1 +": "SyntaxError", "input()": "StdinNotImplementedError", "exit()": "SystemExit" };
    for (const [code, name] of Object.entries(names)) expect((await run(code)).error?.name).toBe(name);
    expect((await run("'\\ud800'")).error?.name).toBe("UnicodeEncodeError");
    expect((await run("%nope")).error?.name).toBe("UsageError");
    expect((await run("raise ValueError('\\ud800')")).error?.value).toBe("\ud800");
    expect((await run("\ufeffimport argparse; argparse.ArgumentParser().parse_args(); x")).text).toBe("20");
  });

  test("streams output while the cell runs, and takes cells in turn", async () => {
    const waiting =
      "import time; print('waiting', end='')\nwhile not os.path.exists('/tmp/go'): time.sleep(.02)\nturn = 1";
    let next: ReturnType<typeof run> | undefined;
    await succeed(waiting, {
      onStdout: async () => {
        next = run("turn");
        await sandbox.files.write("/tmp/go", "");
      },
    });
    expect((await next)?.text).toBe("1");
  });

  test("survives what a cell does to its streams", async () => {
    const closeLog = "sys.stdout = open('/tmp/log', 'w'); sys.stdout.close()";
    for (const code of [closeLog, "sys.stdout.close(); sys.stderr = None", "os.close(1)"]) {
      await succeed(code);
      expect(await run("print(x); print(x, file=sys.stderr)"), code).toMatchObject({
        stdout: "20\n",
        stderr: "20\n",
      });
    }
    expect((await succeed(`${closeLog}; x`)).text).toBe("20");
    expect((await succeed(`${closeLog}; display(x)`)).results).toHaveLength(1);
    expect((await run(`${closeLog}; half(0)`)).error?.name).toBe("ZeroDivisionError");
    const besideNode = `import subprocess
with subprocess.Popen(["node", "-e", "process.stdout; process.stdin.resume()"], stdin=subprocess.PIPE):
    while os.get_blocking(1): time.sleep(.01)
    print('x' * 10**6)`;
    expect((await succeed(besideNode)).stdout.length).toBe(10 ** 6 + 1);
    await succeed("os.set_blocking(1, False)");
    expect((await succeed("os.get_blocking(1)")).text).toBe("True");
  });

  test("an interrupted cell has time to clean up", async () => {
    await abandon("try: print(1); time.sleep(600)\nfinally: time.sleep(1.3); saved = 1");
    expect((await run("saved")).text).toBe("1");
  });

  test("imports what pip has installed, and the user's own modules", async () => {
    await sandbox.files.write("charts.py", "mine = 1");
    await sh(
      sandbox,
      `echo 'n = 2' > "$(python3 -c 'import site; print(site.getsitepackages()[0])')/added.py"`,
    );
    expect(await run("import added, charts; charts.mine + added.n")).toMatchObject({ text: "3" });
  });

  test("gives tables, JSON, markup and images", async () => {
    const { results } = await succeed(`
import pandas as pd, numpy as np, PIL.Image
from IPython.display import HTML, JSON, Markdown, SVG, Latex
display(pd.DataFrame({"n": [1, 2], "f": [0.1, np.nan], "at": pd.to_datetime(["2025-01-02", None]), 7: ["a", pd.NA]}))
display(HTML("<b>h</b>"), JSON({"a": [1]}), Markdown("# m"), SVG("<svg/>"), Latex("$x$"), PIL.Image.new("RGB", (2, 2)))
display({"text/csv": "a,b"}, raw=True)
loop = []; loop.append(loop); display(loop, [object()])
{"n": np.int64(3), "nan": float("nan"), "list": (np.arange(2), None)}`);
    expect(results).toMatchObject([
      {
        isMainResult: false,
        html: expect.stringContaining("<table"),
        data: { n: [1, 2], f: [0.1, null], at: ["2025-01-02T00:00:00", null], 7: ["a", null] },
      },
      { html: "<b>h</b>" },
      { json: { a: [1] } },
      { markdown: "# m" },
      { svg: "<svg/>" },
      { latex: "$x$" },
      { png: expect.stringMatching(PNG), jpeg: expect.stringMatching(/^\/9j\//) },
      { raw: { extra: { "text/csv": "a,b" } } },
      { text: "[[...]]", json: undefined },
      { json: undefined },
      { isMainResult: true, json: { n: 3, nan: null, list: [[0, 1], null] } },
    ]);
  });

  test("keeps awkward data right, and leaves out only the form that cannot be sent", async () => {
    const { results, error } = await run(`
import math
display(pd.DataFrame([[1, 2, 3]], columns=["a", "a", "a.1"]), {1: "n", "1": "s"})
times = np.array(["2025-01-02", "2025-01-02T03:04:05.000000006", "NaT"], "datetime64[ns]")
display([times, times[0], np.array([(times[0], 1)], "datetime64[ns], int")], [times[:1] - times[0]])
display(pd.DataFrame({"text": ["x" * 40_000] * 1000}), pd.DataFrame({"text": ["é" * 40_000] * 150}))
sys.set_int_max_str_digits(0); display([math.factorial(3000)], JSON([math.factorial(3000), 1]))
kernel = get_ipython().kernel; sent = kernel.send_response(kernel.iopub_socket, "display_data", {"data": 1})`);
    const day = "2025-01-02T00:00:00";
    const tooLarge = { hasHtml: true, data: undefined };
    expect(
      results.map(({ data, json, text, html }) => ({ data, json, text, hasHtml: !!html })),
    ).toMatchObject([
      { data: { a: [1], "a.2": [2], "a.1": [3] } },
      { json: { 1: "n", "1.1": "s" } },
      { json: [[day, "2025-01-02T03:04:05.000000006", null], day, [[day, 1]]] },
      { json: undefined },
      tooLarge,
      tooLarge,
      { text: expect.stringMatching(/^\[41493/), json: undefined },
      { json: [null, 1] },
    ]);
    expect(error?.name).toBe("ResultUnreadable");
  });

  test("gives a figure as a PNG, with its data", async () => {
    const { results } = await succeed(`
import matplotlib.pyplot as plt
plt.rcParams["figure.dpi"] = 20
plt.plot([1, 2, 3], [10, np.nan, 1000], label="speed"); plt.axhline(50)
plt.title("Run"); plt.xlabel("Time (s)"); plt.ylabel("Speed"); plt.xticks([1, 3], ["start", "end"])
plt.show()`);
    const points = [
      [1, 10],
      [3, 1000],
    ];
    expect(results).toMatchObject([{ png: expect.stringMatching(PNG) }]);
    expect(results[0]!.chart).toMatchObject({
      type: "line",
      title: "Run",
      elements: [{ label: "speed", points }],
      x_label: "Time (s)",
      x_unit: "s",
      x_scale: "linear",
      x_ticks: [1, 3],
      x_tick_labels: ["start", "end"],
      y_label: "Speed",
      y_unit: null,
    });
  });

  test("reads each type of chart", async () => {
    const { results } = await succeed(`
import datetime
figure, axes = plt.subplots(15); figure.suptitle("All"); axes = iter(axes)
scatter = next(axes); figure.colorbar(scatter.scatter(["a"], [100], c=[1], label="dots")); scatter.set_yscale("log")
next(axes).plot([datetime.date(2025, 1, 2)], [1])
pd.Series([5, 6], pd.date_range("2025-01-01", periods=2, freq="MS")).plot(ax=next(axes))
pd.DataFrame({"g": [1, 2], "h": [3, 4]}, index=["p", "q"]).plot.bar(ax=next(axes), legend=False)
bars = next(axes); bars.barh(["p"], [-3]); bars.set_xlabel("Profit [EUR]")
next(axes).hist([0, 1, 2], bins=2, label="counts")
next(axes).pie([1, 3], labels=["small", "large"], shadow=True)
next(axes).boxplot([[1, 2, 3, 4, 50], [5, 6, 7]], tick_labels=["one", "two"], showmeans=True)
next(axes).boxplot([1, 2, 3, 4, 50], orientation="horizontal", patch_artist=True, notch=True)
next(axes).imshow([[1]])
thin = next(axes); thin.plot(["01-01", "01-02", "01-03"], [1, 2, 3]); thin.set_xticks([0, 2])
thin = next(axes); thin.bar(range(4), 1); thin.set_xticks([0, 3], ["midnight", "3"])
thin = pd.Series(1, list("pqr")).plot.bar(ax=next(axes)); thin.set_xticks([0, 2])
thin = next(axes); thin.hist([0, 1, 2], bins=2); thin.set_xticks([0, 1, 2])
plt.close(); figure`);
    const box = { min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] };
    const bars = (...all: [string, number, string][]) =>
      all.map(([label, value, group]) => ({ label, value, group }));
    expect(results[0]!.chart).toMatchObject({
      type: "superchart",
      title: "All",
      elements: [
        {
          type: "scatter",
          x_scale: "categorical",
          y_scale: "log",
          elements: [{ label: "dots", points: [["a", 100]] }],
        },
        { type: "line", x_scale: "datetime", elements: [{ points: [["2025-01-02T00:00:00", 1]] }] },
        { x_scale: "datetime", elements: [{ points: [expect.anything(), ["2025-02-01T00:00:00", 6]] }] },
        { type: "bar", elements: bars(["p", 1, "g"], ["q", 2, "g"], ["p", 3, "h"], ["q", 4, "h"]) },
        { type: "bar", y_unit: "EUR", elements: bars(["p", -3, "Group 0"]) },
        { type: "bar", elements: bars(["0.5", 1, "counts"], ["1.5", 2, "counts"]) },
        {
          type: "pie",
          elements: [
            { label: "small", angle: 90, radius: 1 },
            { label: "large", angle: 270, radius: 1 },
          ],
        },
        {
          type: "box_and_whisker",
          elements: [
            { label: "one", ...box },
            { label: "two", median: 6, outliers: [] },
          ],
        },
        { type: "box_and_whisker", elements: [box] },
        { type: "unknown", elements: [] },
        { elements: [{ points: [1, 2, 3].map((day) => [`01-0${day}`, day]) }] },
        ...[
          ["midnight", "1", "2", "3"],
          ["p", "q", "r"],
          ["0.5", "1.5"],
        ].map((labels) => ({ elements: labels.map((label) => ({ label })) })),
      ],
    });
  });

  test("a flood waits for its reader, and loses nothing", async () => {
    const floods = { "print('x' * 500_000)": "stdout", "display(HTML('x' * 500_000))": "result" };
    for (const [statement, type] of Object.entries(floods)) {
      const code = `for i in range(60): ${statement}; open('/tmp/at', 'w').write(str(i))`;
      const response = await fetchFrom("POST", `${server.url}/execute`, {
        headers: asOwner(),
        json: { code },
      });
      expect(Number(await untilStalled())).toBeLessThan(59);

      const lines = (await response.text())
        .trimEnd()
        .split("\n")
        .map((line) => JSON.parse(line));
      const texts = lines.filter((line) => line.type === type).map(({ html, text }) => html ?? text);
      expect(texts.join("").replaceAll("\n", "")).toHaveLength(60 * 500_000);
      await sandbox.files.remove("/tmp/at");
    }
    expect((await run("HTML('x' * 2**25)")).error?.name).toBe("ResultTooLarge");
  });
});

describe("JavaScript", () => {
  const js = { language: "js" };

  test("keeps state, with await, imports, and names that are declared again", async () => {
    await sandbox.files.write([
      { path: "node_modules/old/index.js", data: "exports.n = 1" },
      { path: "new.mjs", data: "export default 2; export const three = 3" },
    ]);
    const first = `
      import two, { three as n } from "./new.mjs"
      const crypto = require("crypto"), { n: one } = require("old")
      let later = await new Promise((resolve) => setTimeout(resolve, 1, 5))
      class Box {}
      function sum() { return one + two + n }
      console.log("é😀"); console.error("bad"); const silent = 1`;
    expect(await succeed(first, js)).toMatchObject({ stdout: "é😀\n", stderr: "bad\n", results: [] });

    const second = `let one = 10, later; class Box { static n = 1 }
      ({ sum: sum(), later: String(later), n: Box.n, hash: typeof crypto.createHash, sep: (await import("path")).sep })`;
    const { results } = await succeed(second, { language: "javascript" });
    expect(results[0]!.json).toEqual({ sum: 15, later: "undefined", n: 1, hash: "function", sep: "/" });
    expect((await run("Promise.resolve(2n ** 64n)", js)).text).toBe("18446744073709551616n");
    const own = "({ [Symbol.for('Jupyter.display')]: () => ({ 'text/html': '<hr>' }) })";
    expect((await run(own, js)).results).toMatchObject([{ html: "<hr>" }]);
  });

  test("a name that Node has too is the cell's own", async () => {
    await succeed("const URL = 'http://a/', { Error = 1 } = {}; function JSON() { return { URL } }", js);
    const { results } = await succeed("{ ...JSON(), Error, real: new Request(URL).url }", js);
    expect(results[0]!.json).toEqual({ URL: "http://a/", Error: 1, real: "http://a/" });
    await succeed("({ Error, JSON } = globalThis)", js);
  });

  test("gives errors with their place, and survives those that nothing catches", async () => {
    const { error } = await run("function fail() {\n  throw new RangeError('far')\n}\nawait 1; fail()", js);
    expect(error).toMatchObject({ name: "RangeError", value: "far" });
    expect(error!.traceback).toMatch(/^RangeError: far\n +at fail \(cell-\d+:2:9\)\n +at cell-\d+:4:\d+$/);
    expect((await run("let let", js)).error?.name).toBe("SyntaxError");
    const stray =
      "setTimeout(() => { throw 'stray' }); await new Promise((resolve) => setTimeout(resolve, 5)); sum()";
    expect(await run(stray, js)).toMatchObject({ text: "15", stderr: "Uncaught 'stray'\n" });
  });

  test("an interrupted cell runs its finally, and nothing more", async () => {
    await succeed("var timers = require('timers/promises'), turns = 0, cleaned = 0", js);
    const turn = "console.log(++turns)";
    for (const loop of [
      `while (true) { await timers.setTimeout(5); ${turn} }`,
      `while (true) try { ${turn}; await timers.setTimeout(5) } catch {}`,
      `for await (const _ of timers.setInterval(5)) ${turn}`,
      `try { ${turn}; await new Promise(() => {}) } finally { await 0; cleaned++ }`,
    ]) {
      await abandon(loop, "js");
      const after = await run("var seen = turns; await timers.setTimeout(50); turns - seen", js);
      expect(after, loop).toMatchObject({ text: "0", stdout: "", stderr: "" });
    }
    expect((await run("for await (const n of [1, 2]) cleaned += await(await n); cleaned", js)).text).toBe(
      "4",
    );
  });

  test("a child that shares the output cuts nothing short, and json that is too large is left out", async () => {
    const { stdout, results } = await succeed(
      "process.stdout._handle.setBlocking(false); console.log('x'.repeat(1e6)); ['é'.repeat(6e6)]",
      js,
    );
    expect(stdout.length).toBe(1e6 + 1);
    expect(results).toMatchObject([{ text: expect.stringContaining("éé"), json: undefined }]);
  });

  test("TypeScript loses its types", async () => {
    const code =
      "import os from 'os'; interface A { n: number }; enum E { X = 4 }; export const a: A = { n: E.X }";
    await succeed(code, { language: "ts" });
    expect((await run("(a.n as number) + os.platform()", { language: "typescript" })).text).toBe("4linux");
    await sandbox.removeCodeContext(
      (await sandbox.listCodeContexts()).find(({ language }) => language === "typescript")!,
    );
  });
});

test("Bash keeps its shell through errors, exit and set -e", async () => {
  const bash = { language: "bash" };
  const first = "cd /tmp; v=kept\r\ngreet() { echo hi $1; }\ncat <<END\n$v!\nEND\nread line; echo bad >&2";
  expect(await succeed(first, bash)).toMatchObject({ stdout: "kept!\n", stderr: "bad\n" });
  const statuses = {
    false: 1,
    "if then": 2,
    "echo 'open": 2,
    "f() { exit 3; }; f; echo no": 3,
    "set -e; f() { (exit 4); echo no; }; f; echo no": 4,
  };
  for (const [code, status] of Object.entries(statuses))
    expect(await run(code, bash), code).toMatchObject({
      stdout: "",
      error: { value: `exit status ${status}` },
    });
  expect((await succeed("exit 0", bash)).stderr).toBe("");
  expect((await succeed("set -x; : traced", bash)).stderr).toBe("++ : traced\n");
  expect(await succeed("false; greet $v; pwd", bash)).toMatchObject({
    stdout: "hi kept\n/tmp\n",
    stderr: "",
  });
});

test("a Bash cell's traps work as a script's do, and end with it", async () => {
  const bash = { language: "bash" };
  const cells: [code: string, stdout: string, status?: number][] = [
    ["set -e; trap 'echo bye $?' EXIT INT; cd /missing; echo reached", "bye 1\n", 1],
    ["set -e; trap 'echo failed $? $LINENO' ERR\nfalse; echo reached", "failed 1 2\n", 1],
    ["trap 'echo failed' err; false; echo on; false", "failed\non\nfailed\n", 1],
    ["set -e; trap - ERR; trap '' INT; false; echo reached", "", 1],
    ["f() { local own=1; trap 'echo $own; exit 5' 0; exit 3; }; f; echo reached", "1\n", 5],
    ["set -u; trap 'echo last' EXIT; (trap 'echo inner' EXIT); echo first; set +u", "inner\nfirst\nlast\n"],
    [
      "trap 'echo no' EXIT; trap - EXIT; f() { trap 'echo back; trap - RETURN' RETURN; echo in; }; f",
      "in\nback\n",
    ],
    ["false; echo $v", "kept\n"],
  ];
  for (const [code, stdout, status] of cells) {
    const outcome = await run(code, bash);
    expect([outcome.stdout, outcome.error?.value], code).toEqual([stdout, status && `exit status ${status}`]);
  }
  await abandon("trap 'ran=int' INT; trap 'ran+=,exit' EXIT; echo 1; while :; do sleep 600; done", "bash");
  expect(await succeed("echo $ran", bash)).toMatchObject({ stdout: "int,exit\n", stderr: "" });
});

const LANGUAGES = {
  python: {
    show: "print(*(os.environ.get(name, '') for name in ('OWN', 'ONCE', 'E2B_SANDBOX_ID')), len(os.environ['LARGE']))",
    set: "mark = 7",
    get: "print(mark)",
    endless: [
      "print(1); time.sleep(600)",
      "while True: print(1)",
      "print(1); await asyncio.sleep(600)",
      "await asyncio.sleep(0); print(1)\nwhile True: pass",
    ],
  },
  js: {
    show: "{ const { OWN, ONCE = '', E2B_SANDBOX_ID, LARGE } = process.env; console.log(OWN, ONCE, E2B_SANDBOX_ID, LARGE.length) }",
    set: "let mark = 7",
    get: "await new Promise((resolve) => setTimeout(resolve, 1)); console.log(mark)",
    endless: [
      "console.log(1); await new Promise(() => {})",
      "while (true) console.log(1)",
      "setTimeout(() => { console.log(1); while (true); }); await new Promise(() => {})",
      "await new Promise((resolve) => setTimeout(resolve, 1)); console.log(1); while (true);",
    ],
  },
  bash: {
    show: `sh -c 'echo "$OWN" "$ONCE" $E2B_SANDBOX_ID \${#LARGE}'`,
    set: "mark=7",
    get: "echo $mark",
    endless: ["echo 1; sleep 600; mark=8", "spin() { while :; do echo 1; done; }; while :; do spin; done"],
  },
};

describe.each(Object.entries(LANGUAGES))("in %s", (language, { show, set, get, endless }) => {
  test("a cell has the sandbox's variables, and its own for as long as it runs", async () => {
    const rest = `${sandbox.sandboxId} 100000\n`;
    const envs = { OWN: "other", ONCE: "a'\n$b" };
    expect((await succeed(show, { language, envs })).stdout).toBe(`other a'\n$b ${rest}`);
    expect((await succeed(show, { language })).stdout).toBe(`é 'own'  ${rest}`);
  });

  test("a caller who leaves interrupts the cell, and the kernel keeps its state", async () => {
    await succeed(set, { language });
    for (const code of endless) {
      await abandon(code, language);
      expect(await run(get, { language }), code).toMatchObject({
        stdout: "7\n",
        stderr: "",
        error: undefined,
      });
    }
    const timedOut = run(endless[0]!, { language, timeoutMs: 200, envs: { ONCE: "left" } });
    await expect(timedOut).rejects.toThrow(TimeoutError);
    expect((await succeed(`${get}\n${show}`, { language })).stdout).toMatch(/^7\né 'own' {2}s/);
  });
});

test("a cell is in the audit log, with its language", async () => {
  await succeed("'audited'", { language: "js" });

  await expect
    .poll(async () => (await server.api("GET", "/audit?type=code.run&limit=1")).body)
    .toMatchObject([{ sandboxID: sandbox.sandboxId, data: { code: "'audited'", language: "js" } }]);
});

test("idle kernels use no CPU", async () => {
  const ticks =
    "awk '{ sum += $14 + $15 } END { print sum }' $(pgrep -f 'glovebox_[i]nterpreter' | sed 's|.*|/proc/&/stat|')";
  await expect
    .poll(() => sh(sandbox, `a=$(${ticks}); sleep 1; echo $((a > 0 ? $(${ticks}) - a : -1))`))
    .toBe("0");
});

test("contexts are apart, and can be listed, restarted and removed", async () => {
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  expect(context).toEqual({ id: expect.any(String), language: "python", cwd: "/tmp" });
  expect(await sandbox.listCodeContexts()).toContainEqual(context);
  const probe = "import os; print('x' in dir(), os.getcwd(), os.environ['OWN']); x = 1";
  expect((await run(probe, { context })).stdout).toBe("False /tmp é 'own'\n");

  let restarted: Promise<void> | undefined;
  const onStdout = () => void (restarted = sandbox.restartCodeContext(context));
  const cut = await run("os.chdir('/'); print(1); import time; time.sleep(600)", { context, onStdout });
  expect(cut.error?.value).toContain("restart");
  await restarted;
  expect(await run(probe, { context })).toMatchObject({ stdout: "False /tmp é 'own'\n", executionCount: 1 });

  const stalled = await stall(context.id);
  await sandbox.restartCodeContext(context);
  expect((await run("1", { context })).text).toBe("1");
  expect((await stalled.text()).slice(-500)).toContain("ended by a restart");
  await sandbox.files.remove("/tmp/at");

  await sandbox.removeCodeContext(context);
  expect(await sandbox.listCodeContexts()).not.toContainEqual(context);
  await expect(run("1", { context })).rejects.toThrow(NotFoundError);
  await expect(sandbox.restartCodeContext(context)).rejects.toThrow(NotFoundError);
  await expect(sandbox.removeCodeContext(context)).rejects.toThrow(NotFoundError);
  expect((await run("x")).text).toBe("20");
});

test("bad requests are told what is wrong", async () => {
  await expect(run("1", { language: "r" })).rejects.toThrow(/no kernel for 'r'.*python, javascript/);
  await expect(sandbox.createCodeContext({ cwd: "/none" })).rejects.toThrow("'/none' is not a folder");
  await expect(run("1", { envs: { "A=B": "" } })).rejects.toThrow("'A=B' cannot be set");
  await expect(run("#".repeat(17 * 2 ** 20))).rejects.toThrow("over 16 MiB");
  const bodies = [
    "{",
    "[]",
    "{}",
    '{"code":1}',
    '{"code":"\\ud800"}',
    '{"code":"","context_id":"a","language":"js"}',
  ];
  for (const body of bodies)
    expect((await send("POST", `${server.url}/execute`, { headers: asOwner(), body })).status, body).toBe(
      400,
    );
});

test("an id opens nothing although previews are public, and the traffic token runs no code", async () => {
  const statusOf = (method: string, path: string, headers: object) =>
    new Promise((resolve, reject) => {
      request(server.url, { method, path, headers: { ...headers } }, (answer) =>
        resolve(answer.resume().statusCode),
      )
        .on("error", reject)
        .end(method === "POST" ? '{"code":""}' : undefined);
    });
  const byHost = { Host: sandbox.getHost(49999) };
  const visitor = { ...byHost, "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
  for (const headers of [
    routeTo(sandbox),
    byHost,
    { ...byHost, "X-Access-Token": sandbox.trafficAccessToken },
  ]) {
    expect(await statusOf("POST", "/execute", headers)).toBe(401);
    expect(await statusOf("GET", "/contexts", headers)).toBe(401);
  }
  for (const path of ["/execute", "//execute", "/%65xecute", "/contexts/../execute", "/execute?/contexts"])
    expect(await statusOf("POST", path, visitor), path).toBe(401);
  expect(await statusOf("GET", "/contexts", visitor)).toBe(200);
  expect(await statusOf("POST", "/execute", { ...byHost, "X-Access-Token": accessTokenOf(sandbox) })).toBe(
    200,
  );

  const plain = await Sandbox.create("base", { ...server.sdk, envs: { GLOVEBOX_INTERPRETER_PORT: "49999" } });
  expect((await send("GET", server.url, { headers: routeTo(plain) })).body.error_code).toBe("port_closed");
});

test("a kernel that dies is reported, and replaced", async () => {
  const bash = { language: "bash" };
  const { error, stdout } = await run("echo before; kill -9 $$", bash);
  expect(error?.name).toBe("KernelDied");
  expect(stdout).toBe("before\n");
  expect(await succeed("echo ${mark-lost}", bash)).toMatchObject({ stdout: "lost\n", stderr: "" });

  expect((await run("process.exit(3)", { language: "js" })).error?.value).toContain("exited with status 3");
  expect((await run("held = b'x' * 2**30")).error?.value).toContain("ran out of memory");
});

describe("the interpreter is there", () => {
  const whoAmI =
    "import os; print(os.environ['E2B_SANDBOX_ID'], os.environ['OWN'], 'kept' in dir()); kept = 1";
  const ask = async (on: Sandbox) => (await succeed(whoAmI, {}, on)).stdout;

  test("after a pause, with its state if memory was kept", async () => {
    await ask(sandbox);
    for (const keepMemory of [true, false]) {
      await sandbox.pause({ keepMemory });
      sandbox = await Sandbox.connect(sandbox.sandboxId, server.sdk);
      expect(await ask(sandbox)).toBe(`${sandbox.sandboxId} é 'own' ${keepMemory ? "True" : "False"}\n`);
    }
    expect(await sandbox.listCodeContexts()).toHaveLength(1);
  });

  test("in a fork, and again when it has been killed", async () => {
    const [fork] = (await sandbox.fork()) as [Sandbox];
    expect(await ask(fork)).toBe(`${fork.sandboxId} é 'own' False\n`);
    expect((await send("GET", `${server.url}/contexts`, { headers: routeTo(fork) })).status).toBe(401);

    const kernel = (await run("os.getpid()", {}, fork)).text;
    await sh(fork, `kill -9 $(ps -o ppid= ${kernel})`);
    await until("the kernel to follow", async () => (await sh(fork, `ps -o pid= ${kernel} || :`)) === "");
    expect(await ask(fork)).toBe(`${fork.sandboxId} é 'own' False\n`);
    await fork.kill();
  });

  test("in a template that is built on it, whose short grace ends a deaf cell and a stalled caller", async () => {
    const template = Template()
      .fromTemplate(TEMPLATE)
      .setEnvs({ OWN: "built", GLOVEBOX_INTERPRETER_GRACE: "0.1" });
    await Template.build(template, "derived", server.sdk);
    await server.api("PUT", "/pools/derived", { json: { min: 0 } });
    await sandbox.kill();
    sandbox = await Sandbox.create("derived", { ...server.sdk, ...SETTINGS });
    expect(await ask(sandbox)).toBe(`${sandbox.sandboxId} built False\n`);

    await abandon("import signal, time; signal.signal(2, signal.SIG_IGN); print(1); time.sleep(600)");
    expect(await run("'kept' in dir()")).toMatchObject({
      text: "False",
      stderr: expect.stringContaining("timed out"),
    });

    const stalled = await stall();
    expect((await run("1")).text).toBe("1");
    await expect(stalled.text()).rejects.toThrow("terminated");
  });
});

test("the example saves its chart", async () => {
  const chart = join(temporaryFolder({}), "revenue.png");
  const example = join(CHECKOUT, "examples/data-analysis");
  const args = [join(example, "analyse.js"), join(example, "sales.csv"), chart];
  const { stdout } = await promisify(execFile)(process.execPath, args, { env: server.env });
  expect(stdout).toBe(
    `Read 12 sales.\nNorth: 1481.5\nSouth: 1567\nSaved "Revenue by month", with 8 bars, as ${chart}.\n`,
  );
  expect(readFileSync(chart, "base64")).toMatch(PNG);
});
