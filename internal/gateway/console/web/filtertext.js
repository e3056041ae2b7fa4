// String operations on a filter's text. Only the broker parses and evaluates a filter.

const QUOTED_STRING_PATTERN = /"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?|`[^`]*`?/gs;

/**
 * Replaces each quoted string in `filter` with quote characters, preserving all offsets.
 * @param {string} filter
 */
const maskQuotedStrings = (filter) => filter.replace(QUOTED_STRING_PATTERN, (text) => '"'.repeat(text.length));

/**
 * Replaces the last area in `filter` with `condition`, keeping that area's tolerance and weight.
 * If `filter` has no area, appends `condition` with `tolerance`.
 * @param {string} filter @param {string} condition @param {string} tolerance
 */
export function insertArea(filter, condition, tolerance) {
  const lastArea = [...maskQuotedStrings(filter).matchAll(/\b(?:within|box|polygon)\s*\([^()]*\)/gi)].at(-1);
  if (lastArea?.index !== undefined) return filter.slice(0, lastArea.index) + condition + filter.slice(lastArea.index + lastArea[0].length);
  return `${filter.trim() && `${filter.trimEnd()} and `}${condition} ~${tolerance}`;
}

/**
 * Returns the partial attribute name before the caret, or undefined if the syntax allows no name there.
 * @param {string} before the text up to the caret
 */
export const findNamePrefix = (before) => /(?:^|(?<!\bin\s*)\(|\b(?:and|or|not|has)\s)\s*([\p{L}_][\p{L}\p{N}_.]*|)$/iu.exec(maskQuotedStrings(before))?.[1];

/** @param {string} name */
export const quoteName = (name) => (/^[\p{L}_][\p{L}\p{N}_.]*$/u.test(name) ? name : `\`${name}\``);

/**
 * Returns the text before the word at `column`, that word, and the text after it. `column` counts code points from 1.
 * @param {string} filter
 * @param {number} column
 */
export function splitAtColumn(filter, column) {
  const before = [...filter].slice(0, column - 1).join(""), rest = filter.slice(before.length);
  const word = /^(?:[\p{L}\p{N}_.]+|.)/u.exec(rest)?.[0] ?? "";
  return [before, word, rest.slice(word.length)];
}

/**
 * Quotes `word` for a POSIX shell, if necessary.
 * @param {string} word
 */
const quoteForShell = (word) => (/^[\w.:][\w.:-]*$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** @param {import("./api").Query} query @param {string} server @param {boolean} usesTLS */
export function formatCommand({ pattern, filter, threshold }, server, usesTLS) {
  const words = ["client", server && `--server ${quoteForShell(server)}`, usesTLS && "--certs DIR", "sub", quoteForShell(pattern)];
  if (filter.trim()) words.push(`--where ${quoteForShell(filter.trim())} --threshold ${threshold}`);
  return words.filter(Boolean).join(" ");
}
