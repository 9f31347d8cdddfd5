/** A VM reads its tools and layers from one disk, which QEMU strings together from their files. */
import { IN_JAIL } from "./qemu.ts";

const SECTOR_BYTES = 512;

/** An erofs image. */
export interface Extent {
  path: string;
  bytes: number;
  /** A saved VM has parts of it in memory, and so needs the very same bytes. */
  digest: string;
}

export interface Span {
  start: number;
  bytes: number;
}

export function spansOf(extents: Extent[]): Span[] {
  let end = 0;
  return extents.map(({ bytes }) => ({ start: (end += bytes) - bytes, bytes }));
}

/** As a VMDK descriptor. */
export function describeExtents(extents: Extent[]): string {
  return [
    "# Disk DescriptorFile",
    "version=1",
    "CID=fffffffe",
    "parentCID=ffffffff",
    'createType="twoGbMaxExtentFlat"',
    ...extents.map(({ bytes }, index) => `RW ${bytes / SECTOR_BYTES} FLAT "${IN_JAIL.extent(index)}" 0`),
    "",
  ].join("\n");
}
