// Reads what pack.py writes. A column of text comes back as a function, so that it is parsed only once it is needed.

async function unpack(text) {
  const letters = atob(text);
  const packed = new Uint8Array(letters.length);
  for (let i = 0; i < letters.length; i++) packed[i] = letters.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const block = await new Response(stream).arrayBuffer();
  const start = 4 + new DataView(block).getUint32(0, true);
  const decoder = new TextDecoder();
  return JSON.parse(decoder.decode(block.slice(4, start)), (_, value) => {
    if (!value?.$) return value;
    const bytes = block.slice(start + value.at, start + value.at + value.bytes);
    let cells;
    return value.$ === "text"
      ? () => (cells ??= JSON.parse(decoder.decode(bytes)))
      : new globalThis[`${value.$}Array`](bytes);
  });
}
