/** How GNU tar is run on layers, on the host and in a VM. */

/** How a tar marks deletions and opaque folders: as overlayfs does, or with OCI's `.wh.` names. */
export type Marks = "overlay" | "oci";

export function tarOptions(marks: Marks): string[] {
  const attributes = ["user.*", "system.posix_acl_*", "security.capability"];
  if (marks === "overlay") attributes.push("trusted.overlay.opaque");
  return ["--numeric-owner", "--xattrs", ...attributes.map((name) => `--xattrs-include=${name}`)];
}

/** In a fixed order and without times of access, so that layers with the same files share chunks. `first` names files to put before the folder's. */
export function packingArguments(folder: string, first: string[] = []): string[] {
  const format = ["--format=pax", "--pax-option=delete=atime,delete=ctime", "--sort=name", "--sparse"];
  return [
    ...tarOptions("overlay"),
    "--create",
    ...format,
    "--blocking-factor=128",
    ...first,
    "--directory",
    folder,
    ".",
  ];
}
