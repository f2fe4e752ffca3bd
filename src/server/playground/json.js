// JSON whose objects are Maps. JSON.parse would move keys such as "2" and "10" to the front, and the order of
// options matters to a model.

const MAX_DEPTH = 128;
const SPACE = /[ \t\r\n]*/y;
const LITERAL = /true|false|null|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?/y;
const PLAIN = /[^"\\\x00-\x1f]*/y;
const ESCAPE = /\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})/y;

// A mistake at an offset of a text.
export class Slip extends Error {
  constructor(text, offset, problem) {
    const lines = text.slice(0, offset).split("\n");
    super(`Line ${lines.length}, column ${[...lines.at(-1)].length + 1}: ${problem}`);
    this.offset = offset;
  }
}

// Returns the value, and `span(path)`: where the value at a list of keys and indices starts and ends, or else
// the nearest one that holds it. Throws a Slip.
export function parse(text) {
  const spans = new Map();
  let at = 0;

  function fail(problem, offset = at) {
    throw new Slip(text, offset, problem);
  }

  function expected(what) {
    if (at === text.length) fail(`the text ends where ${what} should be`);
    if ("'“”".includes(text[at])) fail("strings need straight double quotes");
    fail("/#".includes(text[at]) ? "JSON has no comments" : `expected ${what}`);
  }

  function match(pattern) {
    pattern.lastIndex = at;
    const found = pattern.exec(text)?.[0] ?? "";
    at += found.length;
    return found;
  }

  function take(mark) {
    match(SPACE);
    if (text[at] !== mark) return false;
    at += 1;
    return true;
  }

  // After its opening quote.
  function string() {
    const start = at - 1;
    do match(PLAIN);
    while (match(ESCAPE));
    if (text[at] === "\\") fail("unknown escape; write a backslash as \\\\");
    if (at === text.length || text[at] === "\n") fail("this string has no closing quote on its line", start);
    if (text[at] !== '"') fail("a string cannot hold a control character; write a tab as \\t");
    return JSON.parse(text.slice(start, ++at));
  }

  function items(closing, readItem) {
    if (take(closing)) return;
    for (readItem(); take(","); readItem()) {
      const comma = at - 1;
      if (take(closing)) fail("no comma may follow the last item", comma);
    }
    if (!take(closing)) expected(`a comma or ${closing}`);
  }

  function object(path) {
    const members = new Map();
    items("}", () => {
      if (!take('"')) expected("a key in double quotes");
      const start = at - 1;
      const key = string();
      if (members.has(key)) fail(`the key ${JSON.stringify(key)} appears twice`, start);
      if (!take(":")) expected("a colon");
      members.set(key, value([...path, key]));
    });
    return members;
  }

  function array(path) {
    const values = [];
    items("]", () => values.push(value([...path, values.length])));
    return values;
  }

  function value(path) {
    match(SPACE);
    if (path.length > MAX_DEPTH) fail(`JSON may be nested at most ${MAX_DEPTH} levels deep`);
    const start = at;
    let result;
    if (take("{")) result = object(path);
    else if (take("[")) result = array(path);
    else if (take('"')) result = string();
    else result = JSON.parse(match(LITERAL) || expected("a value"));
    spans.set(JSON.stringify(path), [start, at]);
    return result;
  }

  const root = value([]);
  match(SPACE);
  if (at < text.length) fail("more text follows the end of the JSON");
  const span = (path) => spans.get(JSON.stringify(path)) ?? span(path.slice(0, -1));
  return { value: root, span };
}

export function format(value, indent = "") {
  const inner = `${indent}  `;
  const block = (opening, lines, closing) =>
    lines.length ? `${opening}\n${inner}${lines.join(`,\n${inner}`)}\n${indent}${closing}` : opening + closing;
  if (value instanceof Map) {
    return block("{", [...value].map(([key, item]) => `${JSON.stringify(key)}: ${format(item, inner)}`), "}");
  }
  if (Array.isArray(value)) return block("[", value.map((item) => format(item, inner)), "]");
  return JSON.stringify(value);
}
