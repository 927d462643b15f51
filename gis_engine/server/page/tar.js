// Several files as one tar. A Blob only refers to its parts, so nothing is read until it is sent.

const BLOCK = 512;
const encoder = new TextEncoder();

function header(type, size) {
  const block = new Uint8Array(BLOCK);
  const put = (place, text) => block.set(encoder.encode(text), place);
  put(0, "file");
  put(124, size.toString(8).padStart(11, "0"));
  put(148, " ".repeat(8));
  put(156, type);
  put(257, "ustar  ");
  put(
    148,
    `${block
      .reduce((sum, byte) => sum + byte)
      .toString(8)
      .padStart(6, "0")}\0`,
  );
  return block;
}

const entry = (type, content, size) => [header(type, size), content, new Uint8Array(-size & (BLOCK - 1))];

/** `files` are [path, File]. Each path goes in a GNU long-name entry, which has room for any. */
export function tar(files) {
  const parts = files.flatMap(([path, file]) => {
    const name = encoder.encode(`${path}\0`);
    return [...entry("L", name, name.length), ...entry("0", file, file.size)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)]);
}
