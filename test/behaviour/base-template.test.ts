import { expect } from "vitest";
import { networkTest } from "../network/harness/fixtures.ts";
import { python, sh } from "../support/shell.ts";

// pip and npm ask their registries for newer versions of themselves, so the server is kept off the real network.
const test = networkTest(() => ({ trustsAuthority: false }));

const BUILD_WHEEL = `
import zipfile
with zipfile.ZipFile("greet-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("greet.py", "def main(): print('hello from pip')")
    for name, text in {
        "METADATA": "Metadata-Version: 2.1\\nName: greet\\nVersion: 1.0\\n",
        "WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
        "entry_points.txt": "[console_scripts]\\ngreet = greet:main\\n",
        "RECORD": "",
    }.items():
        wheel.writestr("greet-1.0.dist-info/" + name, text)`;

test("it is Debian 13 with the usual tools", async ({ sandbox }) => {
  const tools = "bash python3 pip node npm git curl cc c++ make sudo ps pgrep ss tar gzip unzip apt-get";

  expect(await sh(sandbox, ". /etc/os-release; echo $ID $VERSION_ID")).toBe("debian 13");
  expect(await sh(sandbox, `for tool in ${tools}; do command -v $tool > /dev/null || echo $tool; done`)).toBe(
    "",
  );
});

test("sudo needs no password and prints no warning", async ({ sandbox }) => {
  const result = await sandbox.commands.run("sudo touch /etc/made && sudo chown 1234:5678 /etc/made");

  expect(result).toMatchObject({ stdout: "", stderr: "" });
  expect(await sh(sandbox, "stat -c %u:%g /etc/made")).toBe("1234:5678");
});

test("a bare pip install works, and its scripts are on the PATH", async ({ sandbox }) => {
  await sh(sandbox, python(BUILD_WHEEL));

  await sh(sandbox, "pip install ./greet-1.0-py3-none-any.whl");

  expect(await sh(sandbox, "greet", { cwd: "/" })).toBe("hello from pip");
});

test("a virtual environment has pip", async ({ sandbox }) => {
  expect(await sh(sandbox, "python3 -m venv env && env/bin/pip --version")).toContain("/home/user/env/");
});

test("npm installs a package globally without sudo", async ({ sandbox }) => {
  await sandbox.files.write([
    { path: "greet/package.json", data: JSON.stringify({ name: "greet", version: "1.0.0", bin: "cli.js" }) },
    { path: "greet/cli.js", data: "#!/usr/bin/env node\nconsole.log('hello from npm')" },
  ]);

  await sh(sandbox, "npm install --global --offline ./greet");

  expect(await sh(sandbox, "greet")).toBe("hello from npm");
});

test("a C program builds and installs into /usr/local without sudo", async ({ sandbox }) => {
  await sandbox.files.write("greet.c", '#include <stdio.h>\nint main(void) { puts("hello from C"); }');

  await sh(sandbox, "make greet && install greet /usr/local/bin/");

  expect(await sh(sandbox, "greet", { cwd: "/" })).toBe("hello from C");
});

test("dpkg installs a package", async ({ sandbox }) => {
  const control = "Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: Ada\nDescription: A greeting\n";
  await sandbox.files.write([
    { path: "greet/DEBIAN/control", data: control },
    { path: "greet/usr/share/greet/text", data: "hello from dpkg" },
  ]);

  await sh(sandbox, "dpkg-deb --root-owner-group --build greet && sudo dpkg --install greet.deb");

  expect(await sandbox.files.read("/usr/share/greet/text")).toBe("hello from dpkg");
});

test("threads, process pools and local names work", async ({ sandbox }) => {
  const program = `
import multiprocessing.pool, socket
with multiprocessing.Pool(2) as processes, multiprocessing.pool.ThreadPool(2) as threads:
    print(processes.map(abs, [-1, -2]), threads.map(abs, [-3]))
print(socket.gethostbyname("localhost"), socket.gethostbyname(socket.gethostname())[:4])`;

  expect(await sh(sandbox, python(program))).toBe("[1, 2] [3]\n127.0.0.1 127.");
});
