// Loads a trace into Perfetto's trace processor, and prints the one text that a query gives.
// Usage: node perfetto.js FOLDER QUERY < trace.json
// FOLDER has the engine of Perfetto's web page, which expects to be a browser's worker.
const fs = require("fs");
const path = require("path");

const [folder, query] = process.argv.slice(2);
const [APPEND, FINALIZE, QUERY] = [1, 2, 3];

function varint(value) {
  return value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)];
}

function field(number, bytes) {
  return Buffer.concat([Buffer.from([...varint(number * 8 + 2), ...varint(bytes.length)]), bytes]);
}

// The values of a protocol buffer's field that hold bytes.
function fields(bytes, wanted) {
  let at = 0;
  const next = () => (bytes[at] < 128 ? bytes[at++] : bytes[at++] - 128 + 128 * next());
  const found = [];
  while (at < bytes.length) {
    const [key, value] = [next(), next()];
    if (key % 8 === 2) {
      if (key >>> 3 === wanted) found.push(bytes.subarray(at, at + value));
      at += value;
    }
  }
  return found;
}

const worker = {
  process: undefined,
  WorkerGlobalScope: class {},
  location: { href: "engine_bundle.js" },
  // The engine loads its WebAssembly through this, and gets it from the folder.
  XMLHttpRequest: class {
    open(_, name) {
      this.response = fs.readFileSync(path.join(folder, path.basename(name)));
    }
    send() {}
  },
};
worker.self = worker;
const engine = fs.readFileSync(path.join(folder, "engine_bundle.js"), "utf8");
new Function(...Object.keys(worker), engine)(...Object.values(worker));
const replies = [];
const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
worker.onmessage({ data: port });

// Node has nothing left to do once the engine has started.
process.once("beforeExit", () => {
  let sequence = 0;
  const call = (method, argument = Buffer.alloc(0)) => {
    const head = Buffer.from([8, sequence++, 16, method]);
    port.onmessage({ data: field(1, Buffer.concat([head, argument])) });
  };
  call(APPEND, field(101, fs.readFileSync(0)));
  call(FINALIZE);
  call(QUERY, field(103, field(1, Buffer.from(query))));
  const inside = (list, number) => list.flatMap((bytes) => fields(bytes, number));
  const messages = fields(Buffer.concat(replies), 1);
  const errors = [...inside(inside(messages, 201), 2), ...inside(inside(messages, 203), 2)];
  if (errors.some((error) => error.length)) throw new Error(errors.join("\n"));
  console.log(inside(inside(inside(messages, 203), 3), 5).join("").replaceAll("\0", ""));
});
