// The ranking of tastemap/ratings/title_search.py, which explains it and builds each item's terms.
const COSTS = { split: 5, prefix: 10, infix: 19, edit: 20, wholeName: -2, id: -3, name: -4, title: -5 };
const STOP_WORDS = new Set(["the", "a", "an", "and", "part"]);
const PLURAL_SUFFIXES = [["s", ""], ["es", ""], ["ies", "y"], ["y", "ies"]];
const NUMBERS = new Map(
  ["one two three four five six seven eight nine ten eleven twelve", "1 ii iii iv v vi vii viii ix x xi xii"]
    .flatMap((words) => words.split(" ").map((word, index) => [word, `${index + 1}`])),
);

function tokenize(text) {
  const normalized = text.slice(0, 300).normalize("NFKD").toUpperCase().toLowerCase().replaceAll("ς", "σ")
    .replace(/[\u0300-\u036f]/g, "").replaceAll("&", " and ").replace(/(?<!\bl)['\u2019]/g, "");
  return normalized.match(/[\p{L}\p{N}_]+/gu) ?? normalized.split(" ").filter(Boolean);
}

function makeKeys(words) {
  const canonical = words.filter((word) => !STOP_WORDS.has(word)).map((word) => NUMBERS.get(word) ?? word);
  if (canonical.length > 1 && canonical.at(-1) === "1") canonical.pop();
  return [words.join(""), canonical.join("") || words.join("")];
}

function getMaxEdits(term, hasContext = false) {
  if (/\d/.test(term) || term.length < (hasContext ? 2 : 3)) return 0;
  return term.length < 8 ? 1 : 2;
}

// The cost of the optimal string alignment distance, or Infinity past maxEdits.
function getEditCost(left, right, maxEdits) {
  if (left === right) return 0;
  if (!maxEdits || Math.abs(left.length - right.length) > maxEdits) return Infinity;
  let index = 0;
  while (left[index] === right[index]) index++;
  const isTransposed = left[index] === right[index + 1] && left[index + 1] === right[index];
  const skips = [[1, 0], [0, 1], isTransposed ? [2, 2] : [1, 1], [1, 1]];
  return COSTS.edit + Math.min(...skips.map(([leftSkip, rightSkip]) =>
    getEditCost(left.slice(index + leftSkip), right.slice(index + rightSkip), maxEdits - 1)));
}

// Returns a function from an item's terms to the cost of the query word at `index`.
function createWordMatcher(queryWords, index) {
  const word = queryWords[index];
  const maxEdits = getMaxEdits(word, queryWords.length > 1);
  const joinedWords = [index - 1, index].filter((start) => start >= 0 && start + 1 < queryWords.length)
    .map((start) => queryWords[start] + queryWords[start + 1]);
  const inflections = PLURAL_SUFFIXES.filter(([suffix]) => word.endsWith(suffix) && word.length > suffix.length + 1)
    .map(([suffix, replacement]) => word.slice(0, -suffix.length) + replacement);
  const canBePrefix = !/^\d$/.test(word);
  const canBeInfix = /^\p{L}+$/u.test(word) && !/^[a-z]{1,2}$/.test(word);
  return ({ words, pairs }) => {
    if (words.includes(word) || words.includes(NUMBERS.get(word)) || pairs.includes(word)) return 0;
    if (joinedWords.some((term) => words.includes(term))) return COSTS.split;
    if (inflections.some((term) => words.includes(term))) return COSTS.prefix;
    if (canBePrefix && [...words, ...pairs].some((term) => term.startsWith(word))) return COSTS.prefix;
    if (canBeInfix && words.some((term) => term.includes(word))) return COSTS.infix;
    return Math.min(...words.map((term) => getEditCost(word, term, maxEdits)));
  };
}

// Returns all matches, best first. Ties keep the order of `items`.
function searchItems(items, text) {
  const words = tokenize(text);
  if (!words.length) return [];
  const keys = makeKeys(words);
  const hasOnlyStopWords = words.every((word) => STOP_WORDS.has(word));
  const matchers = words.flatMap((word, index) =>
    hasOnlyStopWords || !STOP_WORDS.has(word) ? [createWordMatcher(words, index)] : []);
  const getCost = ({ terms }) => {
    if (keys.some((key) => terms.titles.includes(key))) return COSTS.title;
    if (keys.some((key) => terms.names.includes(key))) return COSTS.name;
    if (terms.id === text.trim().toLowerCase()) return COSTS.id;
    const wordCost = matchers.reduce((sum, matchWord) => (sum < Infinity ? sum + matchWord(terms) : sum), 0);
    const nameCost = Math.min(...keys.flatMap((key) => terms.names.map((name) => getEditCost(key, name, getMaxEdits(key)))));
    return nameCost < Infinity ? Math.min(wordCost, nameCost) + COSTS.wholeName : wordCost;
  };
  const costs = new Map(items.map((item) => [item, getCost(item)]));
  const costLimit = Math.max(Math.min(...costs.values()), 0) + COSTS.edit;
  return items.filter((item) => costs.get(item) < costLimit).sort((left, right) => costs.get(left) - costs.get(right));
}
