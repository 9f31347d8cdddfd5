// The system packages that Glovebox needs, and installing them from the host's own apt sources.
import { isAbsolute } from "node:path";
import { attempt, isOnPath, say, SetupError } from "./shell.js";

const hasProgram =
  (...names) =>
  () =>
    names.some(isOnPath);
const hasStaticLibc = () => isAbsolute(attempt([process.env.CC ?? "cc", "-print-file-name=libc.a"]).output);

/** Each package with a test for what it provides, so that a copy from anywhere else counts too. */
const GROUPS = {
  build: { npm: hasProgram("npm"), gcc: hasProgram("cc"), "libc6-dev": hasStaticLibc },
  run: {
    crun: hasProgram("crun", "runc"),
    e2fsprogs: hasProgram("mke2fs"),
    mmdebstrap: hasProgram("mmdebstrap"),
  },
  test: { attr: hasProgram("setfattr"), crun: hasProgram("crun"), runc: hasProgram("runc") },
};

export function missingPackages(groups) {
  const missing = groups
    .flatMap((group) => Object.entries(GROUPS[group]))
    .filter(([, isPresent]) => !isPresent());
  return [...new Set(missing.map(([name]) => name))];
}

/** Needs root. */
export function installPackages(wanted) {
  if (wanted.length === 0) return;
  if (!isOnPath("apt-get")) {
    throw new SetupError(
      `Set-up needs Debian or Ubuntu, and there is no apt-get here. It would install: ${wanted.join(" ")}`,
    );
  }
  say(`Installing system packages: ${wanted.join(" ")}`);
  const env = { ...process.env, DEBIAN_FRONTEND: "noninteractive", NEEDRESTART_SUSPEND: "1", LC_ALL: "C" };
  // One broken third-party source fails the update, yet leaves the lists that matter.
  const update = attempt(["apt-get", "update", "-qq"], { env });
  const hasCrun =
    !wanted.includes("crun") ||
    /Candidate: \d/.test(attempt(["apt-cache", "policy", "crun"], { env }).output);
  if (!hasCrun) say("apt has no crun here: installing runc in its place");
  const names = wanted.map((name) => (name === "crun" && !hasCrun ? "runc" : name));

  const command = ["apt-get", "install", "--yes", "--no-install-recommends", "--no-remove", ...names];
  const install = attempt([...command, "-qq", "-o", "DPkg::Lock::Timeout=300"], { env });
  if (!install.ok) {
    const output = [update.output, install.output].filter(Boolean).join("\n");
    throw new SetupError(
      `apt could not install them. Fix what follows until "sudo ${command.join(" ")}" works.\n${output}`,
    );
  }
}
