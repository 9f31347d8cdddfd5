/** What each instruction of a Dockerfile does, and what is refused. */
import { execFileSync } from "node:child_process";
import { gzipSync } from "node:zlib";
import { describe, expect } from "vitest";
import { explainStart, type State } from "../../src/builds/dockerfile/state.ts";
import { GloveboxError } from "../../src/errors.ts";
import { test } from "../support/fixtures.ts";
import { ARCHITECTURE, busyboxEntries, tarOf } from "../support/registry-images.ts";
import { attempt, build, inside, start } from "./builds.ts";

test("variables are set and expanded as Docker does, and an ARG is not kept", async ({ server }) => {
  const text = String.raw`
    ARG IMAGE=nothing
    ARG GLOBAL=1 HIDDEN=2
    FROM --platform=$BUILDPLATFORM $IMAGE
    ARG GLOBAL TARGETARCH GIVEN=default FALLBACK="$GLOBAL b" UNSET
    ARG SHADOWED=arg
    ENV SHADOWED=env
    ENV GOPATH="/go"
    ENV OLD  two words
    ENV PATH=$GOPATH/bin:$PATH GOPATH=/later QUOTED='$GOPATH' ESCAPED=a\ b\$c
    ENV SHORT=${"${GIVEN%%.*}-${UNSET:-none}-${GLOBAL:+set}"}
    LABEL a="b" c=d
    EXPOSE 80/tcp
    VOLUME ["/data"]
    STOPSIGNAL SIGINT
    MAINTAINER someone
    RUN echo "$GLOBAL|$HIDDEN|$TARGETARCH|$GIVEN|$FALLBACK|$SHADOWED|$(id -un)|$PWD" >/seen`;

  const { name, log } = await build(server, text, { args: { IMAGE: "base", GIVEN: "3.12.1", TYPO: "x" } });

  expect(log[0]).toBe("No ARG declares TYPO.");
  expect(
    await inside(
      server,
      name,
      'cat /seen; printenv GOPATH OLD QUOTED ESCAPED SHORT; echo "${PATH%%:*}|$GIVEN|$GLOBAL|$USER|$PWD"',
    ),
  ).toEqual([
    `1||${ARCHITECTURE}|3.12.1|1 b|env|root|/`,
    "/later",
    "two words",
    "$GOPATH",
    "a b$c",
    "3-none-set",
    "/go/bin|||user|/home/user",
  ]);
});

test("RUN takes every form, in a file with a BOM, CRLF, backticks and lower case", async ({ server }) => {
  const text = [
    "\uFEFF# escape=`",
    "from base as Only",
    "workdir /srv",
    "user user",
    "workdir app",
    "run echo one `  ",
    "  # a comment",
    "",
    "  two >out",
    'run ["sh", "-c", "echo $0 >>out", "$HOME"]',
    "run <<EOF",
    "echo lines >>out",
    "id -un >>out",
    "EOF",
    "run <<-'PY'",
    "\t#!/usr/bin/env python3",
    "\topen('out', 'a').write('python\\n')",
    "\tPY",
    'shell ["/bin/bash", "-c"]',
    "run cat <<A >>out && cat <<'B' >>out",
    "$0",
    "A",
    "$0",
    "B",
    "run --mount=type=cache,target=/var/cache/tool,uid=1000,sharing=locked touch /var/cache/tool/kept",
  ].join("\r\n");

  const { name, log } = await build(server, text);

  expect(
    await inside(server, name, "cat out; pwd; ls /var/cache/tool; ls -A / | grep -c heredoc; true"),
  ).toEqual(["one two", "$HOME", "lines", "user", "python", "/bin/bash", "$0", "/srv/app", "kept", "0"]);
  expect(log).toContainEqual(expect.stringContaining("Nothing is mounted on /var/cache/tool"));
});

test("a mount is there for its step only, and its files count towards the cache", async ({ server }) => {
  const text = `
    FROM base AS tools
    RUN mkdir -p /made/.sub /app/old && echo tool >/made/.sub/t && echo own | tee /app/lock >/app/old/f \\
      && ln -s app /link && chown user /app/old && install -m 666 /dev/null /seen
    FROM tools
    WORKDIR /app
    RUN --mount=type=bind,source=lock,target=lock --mount=type=bind,src=alias,dst=new/deep/file \\
      cat lock new/deep/file >>/seen && echo written | tee lock >kept
    USER user
    RUN --mount=type=tmpfs,target=src/tmp --mount=target=. --mount=from=tools,source=/made,target=/opt/a/b \\
      --mount=type=cache,target=/srv,uid=1000 --mount=type=cache,target=/mnt,mode=0777 \\
      touch src/tmp/x /srv/x /mnt/x && echo $(ls -A . /opt/a/b/.sub) >>/seen
    RUN --mount=type=tmpfs,target=/link touch x && ls >>/seen`;
  const files = { lock: "lent\n", alias: { linkname: "src/main" }, "src/main": "main\n" };
  const cachedIn = ({ log }: { log: string[] }) =>
    log.flatMap((line, at) =>
      line === "Cached" ? log.findLast((l, i) => i < at && l.startsWith("Line"))!.split(":")[0] : [],
    );

  const { name } = await build(server, text, { files });
  const again = await build(server, text.replace(/\n.*$/, ""), { files: { ...files, other: "" } });

  expect(
    await inside(
      server,
      name,
      "cat /seen lock old/f; echo $(ls -A . /opt/a /.glovebox-loans 2>&-); stat -c '%n %U %a' old /srv /mnt /srv/x /link",
    ),
  ).toEqual([
    "lent",
    "main",
    ".: alias lock src /opt/a/b/.sub: t",
    "x",
    "own",
    "own",
    ".: kept lock old",
    "old user 755",
    "/srv root 755",
    "/mnt root 755",
    "/srv/x user 644",
    "/link root 777",
  ]);
  expect(cachedIn(again)).toEqual(["Line 3", "Line 6", "Line 7"]);
});

test("COPY places files, folders, globs, links and heredocs", async ({ server }) => {
  const files = {
    a: { content: "A", uid: 7, gid: 7 },
    "b c": "B",
    "src/x.js": "X",
    "src/y.txt": "Y",
    "src/deep/z.js": "Z",
    "src/inner": { linkname: "x.js" },
    current: { linkname: "src/deep" },
    alias: { linkname: "/current/../../a" },
  };
  const text = String.raw`
FROM base
ARG OWNER=user
WORKDIR /out
USER user
COPY --link ["a", "b c", "two/"]
COPY --chown=$OWNER:0 --chmod=750 src/*.js missing* alias current globs/
COPY src /out/tree
COPY current/z.js renamed
COPY .npmrc* no?e ./nowhere/
COPY <<plain <<-"raw" here/
$OWNER's "\$x"
plain
	$OWNER
	raw`;

  const { name, log } = await build(server, text, { files });

  expect(log).toContain('Nothing matches ".npmrc*" or "no?e".');
  expect(
    await inside(
      server,
      name,
      "find . ! -type d -printf '%P %y %u:%g %m\\n' | sort; cat here/* globs/alias renamed",
    ),
  ).toEqual([
    "globs/alias f user:root 750",
    "globs/x.js f user:root 750",
    "globs/z.js f user:root 750",
    "here/plain f root:root 644",
    "here/raw f root:root 644",
    "renamed f root:root 644",
    "tree/deep/z.js f root:root 644",
    "tree/inner l root:root 777",
    "tree/x.js f root:root 644",
    "tree/y.txt f root:root 644",
    "two/a f root:root 644",
    "two/b c f root:root 644",
    `user's "$x"`,
    "$OWNER",
    "AZ",
  ]);
});

test("ADD unpacks tars by their content, and a whole root can be copied", async ({ server }) => {
  const xz = (input: Buffer) => execFileSync("xz", ["-0"], { input });
  const files = {
    "root.tar.gz": gzipSync(await tarOf({ ...busyboxEntries("usr/bin"), bin: { linkname: "usr/bin" } }), {
      level: 1,
    }),
    "in/misnamed.txt": await tarOf({ "plain/file": { content: "1", uid: 5 } }),
    "in/packed.txz": xz(await tarOf({ squeezed: "2" })),
    "in/no.tar.gz": gzipSync("no tar"),
    "in/folder/kept.tar": await tarOf({ hidden: "3" }),
  };

  const { name } = await build(
    server,
    "FROM scratch\nADD root.tar.gz /\nADD in/* /out\nFROM scratch\nCOPY --from=0 / /",
    { files },
  );

  expect(await inside(server, name, "cd /out; stat -c '%n %u' $(find . -type f | sort)")).toEqual([
    "./kept.tar 0",
    "./no.tar.gz 0",
    "./plain/file 5",
    "./squeezed 0",
  ]);
});

test("stages build on and copy from each other, and only those that are needed run", async ({ server }) => {
  const text = `
    FROM base AS Tools
    ARG WORD=inherited
    RUN mkdir -p /made/sub /tree/sub /tree/made/sub && echo $WORD >/made/sub/one && echo 2 | tee /made/.dot.txt >/made/two.txt && chown user /made/two.txt
    FROM --platform=linux/s390x no-such-image AS unused
    RUN false
    FROM tools AS child
    RUN echo $WORD >/child && ln -s made/sub /link
    FROM scratch AS files
    COPY <<EOF /etc/group
    root:x:0:
EOF
    FROM base AS final
    COPY --from=files / /root-of-files
    COPY --from=files /none* /
    COPY --from=TOOLS /made /got
    COPY --from=2 child /made/*.txt /link /more/
    COPY --from=base /etc/debian_version /more/
    RUN mkdir -p /to/sub /real/sub && ln -s /real /to/made
    COPY --from=tools --chown=user --chmod=750 /tree /to
    FROM final
    RUN false`;

  const { name } = await build(server, text, { target: "Final" });

  expect(
    await inside(
      server,
      name,
      "cat /got/sub/one /more/child; stat -c %U /got/two.txt; ls -A /more; ls /made /child 2>&-; true",
    ),
  ).toEqual(["inherited", "inherited", "user", ".dot.txt", "child", "debian_version", "one", "two.txt"]);
  expect(
    await inside(
      server,
      name,
      "stat -c '%n %U %a' /to /to/sub /real /real/sub; cd /root-of-files; find . | sort",
    ),
  ).toEqual([
    "/to root 755",
    "/to/sub user 750",
    "/real root 755",
    "/real/sub root 755",
    ".",
    "./etc",
    "./etc/group",
  ]);
});

test("CMD, ENTRYPOINT and HEALTHCHECK say how a sandbox starts", async ({ server }) => {
  const text = `
    FROM base AS parent
    CMD ["dropped"]
    HEALTHCHECK --interval=30s --retries=3 CMD test -s /tmp/started
    FROM parent AS entry
    ENTRYPOINT ["sh", "-c", "echo \\"$(id -un) $PWD $*\\" >/tmp/started", "sh"]
    FROM entry AS both
    CMD ["it's", "$HOME"]
    FROM parent AS off
    CMD []`;
  const startedBy = async (template: Promise<{ name: string }>) =>
    (await inside(server, (await template).name, "cat /tmp/started 2>&- || echo nothing"))[0];

  expect(await startedBy(build(server, text, { target: "entry" }))).toBe("user /");
  expect(await startedBy(build(server, text, { target: "both", name: "both" }))).toBe("user / it's $HOME");
  expect(await startedBy(build(server, "FROM both"))).toBe("user / it's $HOME");
  expect(await startedBy(build(server, text, { startCmd: "sleep 0.2; echo given >/tmp/started" }))).toBe(
    "given",
  );
  const off = await build(server, text);
  expect(off.log).toContainEqual(expect.stringContaining("HEALTHCHECK is left out"));
  expect(off.log).not.toContainEqual(expect.stringContaining("The first start"));
});

describe("an error names its line", () => {
  test("before anything runs", async ({ server }) => {
    const cases: [line: string, reason: RegExp][] = [
      ["ONBUILD RUN true", /ONBUILD is not supported/],
      ["  && make", /"&&" is not an instruction/],
      ["RUN\u00a0true", /invisible character U\+00A0/],
      ["RUN", /needs an argument/],
      ["RUN <<EOF\ntrue\nEOF ", /heredoc never ends/],
      ['RUN ["a", 1]', /Only strings/],
      [String.raw`RUN ["a\u0000"]`, /NUL/],
      ["RUN --security=insecure true", /--security is not supported/],
      ["RUN --network=host true", /--network=host is not supported/],
      ["RUN --mount=from=0,target=/a true", /not a stage before/],
      ["RUN --mount=type=bind,source=a true", /needs a target/],
      ["RUN --mount=from=$A,target=/a true", /takes no variables/],
      ["RUN --mount=type=cache,target=/a,mode=rw true", /mode=rw is not supported/],
      ["RUN --mount=type=ssh true", /type=ssh is not supported/],
      ["RUN --mount=type=cache,target=/a,from=b true", /"from" is not supported/],
      ["RUN --mount=type=secret true", /needs an id/],
      ["COPY a", /a source and a destination/],
      [`COPY ${"a ".repeat(257)}/`, /256 sources/],
      ["COPY --parents a /", /--parents is not supported/],
      ["COPY --chown user a /", /needs a value/],
      ["COPY --chmod=u+x a /", /octal/],
      ["COPY --from=0 a /", /not a stage before/],
      ["COPY --from=later a /\nFROM base AS later", /not a stage before/],
      ["COPY --from=$IMAGE a /", /takes no variables/],
      ["COPY https://files.test/a /", /Use ADD/],
      ["ADD https://files.test/a.git#main /a", /git clone/],
      ["ADD --checksum=md5:00 https://files.test/a /", /sha256/],
      ["ENV A", /two arguments/],
      ["ENV A=1 B", /name=value/],
      ['ENV A="open', /double-quote/],
      ["ARG A = 1", /needs a name/],
      ["WORKDIR ${A", /missing '}'/],
      ["SHELL bash -c", /JSON list/],
      ["HEALTHCHECK true", /HEALTHCHECK CMD/],
      ["FROM base # why", /A comment needs/],
      ["FROM $NOTHING", /is empty/],
      ["FROM --platform=linux/s390x base", /cannot build for linux\/s390x/],
    ];

    for (const [line, reason] of cases) {
      const { reply } = await start(server, `FROM base\r\nRUN a \\\r\n b\r\n${line}`, { name: "refused" });
      expect([line, reply.status, reply.body.message]).toEqual([
        line,
        400,
        expect.stringMatching(new RegExp(`^Line 4: .*${reason.source}`)),
      ]);
    }
  });

  test("past a limit", async ({ server }) => {
    const refusal = async (text: string, target?: string) =>
      (await start(server, text, { name: "refused", target })).reply.body.message;

    expect(await refusal("# nothing")).toMatch(/no FROM/);
    expect(await refusal("RUN true\nFROM base")).toMatch(/^Line 1: .*before the first FROM/);
    expect(await refusal("FROM base AS a", "b")).toMatch(/no stage "b".*: a/);
    expect(await refusal(`FROM base\n#${"x".repeat(256 * 1024)}`)).toMatch(/over 256 KiB/);
    expect(await refusal(`FROM base${"\nEXPOSE 1".repeat(1000)}`)).toMatch(/^Line 1001: .*1000 instructions/);
    expect(await refusal(`ARG A=x${'\nARG A="$A$A"'.repeat(40)}`)).toMatch(/^Line 2\d: .*over 2 MiB/);
    expect(await refusal(`ARG A=${"x".repeat(3000)}\nARG B=\${A//?/$A}`)).toMatch(
      /^Line 2: .*4096 characters/,
    );
    expect(await refusal(`ARG A=${"x".repeat(200)}\nARG B=\${A#${"*x".repeat(20)}y}`)).toMatch(
      /^Line 2: .*took over/,
    );
  });

  test("when a step fails", async ({ server }) => {
    const failure = async (line: string, files = {}) =>
      (await attempt(server, `FROM base\n\n${line}`, { files })).failure;

    expect(await failure("RUN echo why; exit 7")).toMatch(
      /^Line 3 \(RUN echo why; exit 7\) failed.*status 7.\nwhy$/,
    );
    expect(await failure("COPY gone /")).toMatch(/^Line 3 .*nothing to copy at "gone"/);
    expect(await failure("COPY a /", { a: { linkname: "a" } })).toMatch(/^Line 3 .*loop/);
    expect(await failure("COPY a /b", { a: { linkname: "../../etc/passwd" } })).toMatch(
      /^Line 3 .*nothing to copy/,
    );
    const chain = Array.from({ length: 39 }, (_, at) => [
      `l${at}`,
      { linkname: `${"./".repeat(2000)}l${at + 1}` },
    ]);
    const heads = Array.from({ length: 100 }, (_, at) => [`h${at}`, { linkname: "l0" }]);
    expect(await failure("COPY * /x/", Object.fromEntries([...chain, ...heads]))).toMatch(
      /^Line 3 .*over 8 MiB of paths/,
    );
    expect(await failure("RUN --mount=source=a*,target=/a true", { ab: "" })).toMatch(
      /^Line 3 .*nothing to mount at "a\*"/,
    );
    expect(await failure("RUN --mount=target=. true")).toMatch(/^Line 3 .*mounted on \/\. .*WORKDIR/);
    expect(await failure('ENTRYPOINT ["sh", "-c"]\nCMD ["exit 4"]\nHEALTHCHECK CMD false')).toMatch(
      /^Lines 3 and 4 \(ENTRYPOINT .*; CMD .*status 4\.\n.*--start true --ready true/,
    );
    expect(await failure("USER nobody-here")).toMatch(/^Line 3 .*no user "nobody-here"/);
    expect(await failure('ENV A="${B:?give B}"')).toMatch(/^Line 3 .*give B/);
    expect(await failure("FROM typo")).toMatch(/^Line 3 .*no template "typo"/);
  });

  // A build would wait ten minutes for this.
  test("when the health check never succeeds", () => {
    const state = { healthcheckStep: { id: "5", place: "Line 5", text: "HEALTHCHECK CMD false" } } as State;
    const late = new GloveboxError("deadline_exceeded", "Too late.");

    expect(String(explainStart(state, {}, late))).toMatch(
      /Line 5 \(HEALTHCHECK.*Too late.\nHEALTHCHECK NONE/,
    );
    expect(explainStart(state, { readyCommand: "false" }, late)).toBe(late);
  });
});
