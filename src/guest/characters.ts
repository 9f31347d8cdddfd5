/** How many bytes at the end of `bytes` begin a UTF-8 character that is not complete yet. */
export function incompleteTailLength(bytes: Buffer): number {
  for (let length = 1; length <= Math.min(3, bytes.length); length++) {
    const leadingOnes = Math.clz32(~(bytes.readUInt8(bytes.length - length) << 24));
    if (leadingOnes !== 1) return leadingOnes <= 4 && leadingOnes > length ? length : 0;
  }
  return 0;
}

/** How many bytes at the start of `bytes` are the rest of a UTF-8 character that began earlier. */
export function incompleteHeadLength(bytes: Buffer): number {
  let length = 0;
  while (length < Math.min(3, bytes.length) && bytes.readUInt8(length) >> 6 === 0b10) length++;
  return length;
}
