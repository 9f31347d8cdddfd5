/** What the host's apt knows about reaching a Debian mirror. apt itself reads its files, in every format. */
import { GloveboxError, messageOf } from "../errors.ts";
import { runProgram } from "../program.ts";

const PUBLIC_MIRROR = "http://deb.debian.org/debian";
const DEBIAN_SUITE =
  /^(buster|bullseye|bookworm|trixie|forky|duke|sid|(old)*stable|testing|unstable)(-updates)?$/;
const SECURITY_SUITE = /-security$|\/updates$/;
const TRANSPORT_OPTION =
  /^Acquire::(https?::|ftp::|Check-|(Max|Min)-|ForceIPv|Retries|Queue-Mode|EnableSrvRecords)/i;

export interface MirrorCandidates {
  /** Most likely first. Some may be another project's repository, so each needs its signature checked. */
  main: string[];
  security: string[];
}

export async function listMirrors(env: NodeJS.ProcessEnv): Promise<MirrorCandidates> {
  const chosen = env.GLOVEBOX_DEBIAN_MIRROR?.trim().replace(/\/+$/, "");
  if (chosen) return { main: [chosen], security: [] };

  const targets = await listTargets(env);
  const sources = targets
    .map((line) => line.split(" "))
    .filter(([, , component]) => component === "main")
    .map(([uri = "", suite = ""]) => ({ uri: uri.replace(/\/+$/, ""), suite }))
    .filter(({ uri }) => !uri.startsWith("cdrom:"));

  const debian = sources.filter(({ suite }) => DEBIAN_SUITE.test(suite));
  const security = sources.filter(
    ({ suite }) => SECURITY_SUITE.test(suite) && DEBIAN_SUITE.test(suite.replace(SECURITY_SUITE, "")),
  );
  // Vendors name their suites after Debian's too, but seldom have an "-updates" one.
  const likely = debian.filter(({ suite }) => suite.endsWith("-updates"));
  // A private or regional mirror of Ubuntu often has Debian beside it. Canonical's servers do not.
  const siblings = sources
    .filter(
      ({ uri, suite }) =>
        suite.endsWith("-updates") && /\/ubuntu[^/]*$/.test(uri) && !uri.includes(".ubuntu.com/"),
    )
    .map(({ uri }) => uri.replace(/\/ubuntu(-ports)?(?=[^/]*$)/, "/debian"));

  const main = [...[...likely, ...debian].map(({ uri }) => uri), ...siblings, PUBLIC_MIRROR];
  return { main: [...new Set(main)], security: [...new Set(security.map(({ uri }) => uri))] };
}

async function listTargets(env: NodeJS.ProcessEnv): Promise<string[]> {
  const query = [
    "--no-release-info",
    "--format",
    "$(REPO_URI) $(RELEASE) $(COMPONENT)",
    "Created-By: Packages",
  ];
  try {
    return await runProgram(["apt-get", "indextargets", ...query], { env });
  } catch (cause) {
    throw new GloveboxError(
      "misconfigured",
      `apt cannot read this machine's sources. Fix what follows, or set GLOVEBOX_DEBIAN_MIRROR to a Debian mirror's URL.\n${messageOf(cause)}`,
      { cause },
    );
  }
}

/** The host's proxies, certificates, passwords and date checks, as apt.conf text. It can hold secrets. */
export async function transportOptions(env: NodeJS.ProcessEnv): Promise<string> {
  const options = await runProgram(["apt-config", "dump", "--no-empty", "Acquire"], { env });
  const logins = await runProgram(
    ["apt-config", "shell", "netrc", "Dir::Etc::netrc/f", "netrcparts", "Dir::Etc::netrcparts/d"],
    { env },
  );
  return [
    ...(env.SSL_CERT_FILE ? [`Acquire::https::CaInfo "${env.SSL_CERT_FILE}";`] : []),
    'Acquire::Retries "3";',
    ...options.filter((line) => TRANSPORT_OPTION.test(line)),
    ...logins.map((line) => line.replace(/^(\w+)='(.*)'$/, 'Dir::Etc::$1 "$2";')),
    // apt's own user cannot enter the folder that the build runs in.
    'APT::Sandbox::User "root";',
    "",
  ].join("\n");
}

/** The environment for apt and mmdebstrap: the proxies, and nothing else that could end up in the image. */
export function buildEnvironment(env: NodeJS.ProcessEnv): NodeJS.ProcessEnv {
  const proxies = ["http_proxy", "https_proxy", "no_proxy"].map((name) => [
    name,
    env[name] ?? env[name.toUpperCase()],
  ]);
  return { PATH: "/usr/sbin:/usr/bin:/sbin:/bin", LC_ALL: "C.UTF-8", ...Object.fromEntries(proxies) };
}
