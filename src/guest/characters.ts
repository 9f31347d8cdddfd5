/** How many bytes at the end of `bytes` begin a UTF-8 character that is not complete yet. */
export function incompleteTailLength(bytes: Buffer): number {
  for (let length = 1; length <= Math.min(3, bytes.length); length++) {
    const leadingOnes = Math.clz32(~(bytes.readUInt8(bytes.length - length) << 24));
    if (leadingOnes !== 1) return leadingOnes <= 4 && leadingOnes > length ? length : 0;
  }
  return 0;
}
