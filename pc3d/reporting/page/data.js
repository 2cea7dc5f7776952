"use strict";
// Decodes the data that encoding.py wrote into the page, and holds the helpers that all scripts use.
//
// A "row" is an index into the table. A "set" is an index into `data.treeSets`: a page has one set
// of trees, or two sets whose trees are paired row by row.

/** Replaces each encoded array inside `node` with a typed array, and returns `node`. */
async function decode(node) {
  if (node === null || typeof node !== "object") return node;
  if (typeof node.base64 === "string") {
    const bytes = await inflate(node.base64);
    return node.width ? toNumbers(bytes, node) : bytes;
  }
  await Promise.all(Object.keys(node).map(async (key) => (node[key] = await decode(node[key]))));
  return node;
}

async function inflate(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Reverses `encode_numbers`. A blank becomes NaN. */
function toNumbers(bytes, { width, offset, decimals }) {
  const values = new Float64Array(bytes.length / width);
  const scale = 10 ** decimals;
  for (let index = 0; index < values.length; index++) {
    let code = 0;
    for (let plane = width - 1; plane >= 0; plane--) {
      code = code * 256 + bytes[plane * values.length + index];
    }
    values[index] = code ? (code - 1 + offset) / scale : NaN;
  }
  return values;
}

/** Returns where each group starts in a flat array, followed by where the last group ends. */
function groupOffsets(counts) {
  const offsets = new Uint32Array(counts.length + 1);
  counts.forEach((count, index) => (offsets[index + 1] = offsets[index] + count));
  return offsets;
}

/** Returns a column of one set of trees. The column "outcome" belongs to the set `null`. */
function findColumn(data, name, set) {
  return data.columns.find((column) => column.name === name && column.set === set);
}

function cellValue(data, name, set, row) {
  return findColumn(data, name, set)?.values[row] ?? NaN;
}

function cellText(column, row) {
  const value = column.values[row];
  if (Number.isNaN(value)) return "";
  return column.labels ? column.labels[value] : value.toFixed(column.decimals);
}

const byId = (id) => document.getElementById(id);
const withCommas = (count) => count.toLocaleString("en");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Returns a new element. Strings among `children` become text, never HTML. */
function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Returns the smallest of 1, 2, 5, 10, 20 and so on that is at least `minimum`. */
function roundStep(minimum) {
  const power = 10 ** Math.floor(Math.log10(minimum));
  return [1, 2, 5, 10].find((factor) => factor * power >= minimum) * power;
}
