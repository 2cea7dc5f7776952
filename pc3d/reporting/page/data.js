"use strict";
// The page's data, as packing.py wrote it, and helpers that all parts share.

/** Replaces each packed array within `node` by a typed one. */
async function unpack(node) {
  if (node === null || typeof node !== "object") return node;
  if (typeof node.packed === "string") {
    const bytes = await inflate(node.packed);
    return node.width ? toNumbers(bytes, node) : bytes;
  }
  await Promise.all(Object.keys(node).map(async (key) => (node[key] = await unpack(node[key]))));
  return node;
}

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

function toNumbers(bytes, { width, low, digits }) {
  const values = new Float64Array(bytes.length / width);
  const scale = 10 ** digits;
  for (let at = 0; at < values.length; at++) {
    let step = 0;
    for (let plane = width - 1; plane >= 0; plane--) {
      step = step * 256 + bytes[plane * values.length + at];
    }
    values[at] = step ? (step - 1 + low) / scale : NaN;
  }
  return values;
}

/** Where each of a run of groups starts, and where the last one ends. */
function startsOf(counts) {
  const starts = new Uint32Array(counts.length + 1);
  counts.forEach((count, at) => (starts[at + 1] = starts[at] + count));
  return starts;
}

function findColumn(data, name, side) {
  return data.columns.find((column) => column.name === name && column.side === side);
}

function valueAt(data, name, side, row) {
  return findColumn(data, name, side)?.values[row] ?? NaN;
}

function cellText(column, row) {
  const value = column.values[row];
  if (Number.isNaN(value)) return "";
  return column.labels ? column.labels[value] : value.toFixed(column.digits);
}

const byId = (id) => document.getElementById(id);
const withCommas = (count) => count.toLocaleString("en");

/** Strings among `children` become text, never markup. */
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** The least of 1, 2, 5, 10, 20 and so on that is at least `least`. */
function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((one) => one * power >= least) * power;
}
