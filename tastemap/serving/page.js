// The state lives in the URL's fragment, which browsers do not send to servers or proxies.
// Data enters the page only as text nodes and attribute values.
import { encodeParameters, fetchJson, getToken, setToken } from "./client.js";

const PAGE_SIZE = 10;
const SEARCH_PAGE_SIZE = 5;
const MAX_RESULT_COUNT = 1_000;
const STATUS_INTERVAL_MILLISECONDS = 30_000;
const DOUBLE_TAP_MILLISECONDS = 500;
const DOUBLE_TAP_PIXELS = 24;
const TEXT_KEYS = ["dataset", "user", "item", "search", "method", "compare", "diversity", "n"];
const LIST_KEYS = ["like", "dislike", "cart", "genre", "where"];

const $ = (id) => document.getElementById(id);
const latestRequests = new Map();
let state;
let model;
let overview;

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatTime = (time) => `${new Date(time).toISOString().slice(0, 16).replace("T", " ")} UTC`;
const joinParts = (...parts) => parts.filter(Boolean).join(" · ");
const omitValue = (values, value) => values.filter((other) => other !== value);
const createText = (className, text) => text && createElement("p", { className }, text);
const createButton = (text, onclick, properties) => createElement("button", { onclick, ...properties }, text);

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

function readState() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([
    ...TEXT_KEYS.map((key) => [key, parameters.get(key) ?? ""]),
    ...LIST_KEYS.map((key) => [key, parameters.getAll(key)]),
  ]);
}

const buildUrl = (changes) => `#${encodeParameters({ ...state, ...changes })}`;

function updateState(changes) {
  history.pushState(null, "", buildUrl(changes));
  renderPage();
}

// If the focused control is replaced, the focus moves to the one that takes its position.
function replaceContent(container, children) {
  const listControls = () => [...container.querySelectorAll("a, button")];
  const focusIndex = listControls().indexOf(document.activeElement);
  container.replaceChildren(...children.filter(Boolean));
  if (focusIndex < 0) return;
  (listControls()[focusIndex] ?? listControls().at(-1) ?? $("heading")).focus({ preventScroll: true });
}

// Fills a container with the result of `build`, or with its error. The latest call wins.
async function renderSection(id, build) {
  const container = $(id);
  const request = Symbol();
  latestRequests.set(id, request);
  container.ariaBusy = "true";
  let error;
  const children = await build().catch((cause) => [renderError((error = cause))]);
  if (latestRequests.get(id) !== request) return;
  container.ariaBusy = "false";
  replaceContent(container, children);
  if (error?.status === 401) showLogin();
  else if (error && ["lists", "matches"].includes(id)) container.scrollIntoView({ block: "nearest" });
}

// The server's messages put commands between backticks.
const renderMessage = (text) => text.split(/`(tastemap [^`]+)`/).map((part, index) => (index % 2 ? createElement("code", {}, part) : part));

function renderError({ status, message }) {
  if (status === 401) return getToken() && createElement("p", { className: "problem", role: "alert" }, "That is not this server's token.");
  const retryButton = ![404, 422].includes(status) && createButton("Try again", loadPage);
  return createElement("p", { className: "problem", role: "alert" }, ...renderMessage(message), retryButton);
}

function showLogin() {
  $("login").hidden = false;
  document.querySelector("main").hidden = true;
  $("token").focus();
  $("token").select();
}

function toggleItem(key, itemId, event) {
  const changes = { [key]: state[key].includes(itemId) ? omitValue(state[key], itemId) : [...state[key], itemId] };
  const oppositeKey = { like: "dislike", dislike: "like" }[key];
  if (oppositeKey) changes[oppositeKey] = omitValue(state[oppositeKey], itemId);
  if ($("matches").contains(event.target)) {
    // The matches close, as they would hide the list on a phone. A tap must not open its keyboard.
    changes.search = "";
    $(event.detail ? "heading" : "search").focus();
  }
  updateState(changes);
}

function renderActions({ item_id: itemId, title }) {
  const buttons = Object.entries({ like: "Like", dislike: "Dislike", cart: "Cart" }).map(([key, text]) =>
    createButton(text, (event) => toggleItem(key, itemId, event), {
      className: key,
      ariaLabel: `${text}: ${title}`,
      ariaPressed: state[key].includes(itemId),
    }));
  return createElement("div", { className: "actions" }, ...buttons);
}

// Shows the filtered columns, and then others up to a total of three.
function formatAttributes({ item_id: itemId, title, genres, user_count: userCount, cells }, cellCount = 3) {
  const isFiltered = ([name]) => state.where.some((condition) => condition.startsWith(name));
  const isRedundant = ([, value]) => value === title || genres.includes(String(value).split(/[|,;]/)[0]);
  const cellTexts = Object.entries(cells).filter((cell) => !isRedundant(cell)).sort((left, right) => isFiltered(right) - isFiltered(left))
    .slice(0, cellCount).map(([name, value]) => `${name} ${value}`);
  return joinParts(`id ${itemId}`, genres.join(", "), ...cellTexts, formatCount(userCount, "customer"));
}

function renderItem(item, { reason, badge, attributes = formatAttributes(item), actions = renderActions(item) } = {}) {
  const link = createElement("a", { className: "title", dir: "auto", href: buildUrl({ item: item.item_id, search: "", n: "" }) }, item.title);
  const description = createElement("div", { className: "description" },
    link, badge && createElement("span", { className: "badge" }, badge), createText("reason", reason), createText("quiet", attributes));
  return createElement("li", {}, description, actions);
}

function renderMoreButton({ items, total }, onclick) {
  const remainingCount = total - items.length;
  return remainingCount > 0 && createButton(`Show more (${remainingCount.toLocaleString("en")} more)`, onclick,
    { className: "more", disabled: items.length >= MAX_RESULT_COUNT });
}

function renderMatches(n = SEARCH_PAGE_SIZE) {
  return renderSection("matches", async () => {
    if (!state.search.trim()) return [];
    const result = await fetchJson("console/items", { dataset: model.dataset, search: state.search, n });
    return [
      createElement("p", { className: "quiet", role: "status" }, `${formatCount(result.total, "item")} found`),
      createElement("ul", {}, ...result.items.map((item) => renderItem(item))),
      renderMoreButton(result, () => renderMatches(Math.min(2 * n, MAX_RESULT_COUNT))),
    ];
  });
}

function renderHistory(n = PAGE_SIZE) {
  const formatEvent = ({ event, rating, quantity, time }) =>
    joinParts(event, rating !== null && `rated ${rating}`, quantity !== 1 && `× ${+quantity.toFixed(2)}`, time !== null && formatTime(1000 * time));
  return renderSection("history", async () => {
    if (!state.user) return [];
    const result = await fetchJson("console/history", { dataset: model.dataset, user: state.user, n });
    return [
      createElement("h3", {}, "Recent history"),
      !result.total && createText("quiet", "Nothing is known of this customer."),
      createElement("ul", {}, ...result.items.map((item) => renderItem(item, { attributes: formatEvent(item), actions: null }))),
      renderMoreButton(result, () => renderHistory(Math.min(2 * n, MAX_RESULT_COUNT))),
    ];
  });
}

const fetchItems = async (itemIds) => (await fetchJson("console/items", { dataset: model.dataset, item: itemIds })).items;

async function buildSelection() {
  const groups = Object.entries({ cart: "Cart", like: "Liked", dislike: "Disliked" }).filter(([key]) => state[key].length);
  const sections = await Promise.all(groups.map(async ([key, heading]) => {
    const rows = (await fetchItems(state[key])).map((item) => renderItem(item, {
      attributes: `id ${item.item_id}`,
      actions: createElement("div", { className: "actions" },
        createButton("Remove", (event) => toggleItem(key, item.item_id, event), { ariaLabel: `Remove: ${item.title}` })),
    }));
    return createElement("div", { id: `${key}-items` }, createElement("h3", {}, heading), createElement("ul", {}, ...rows));
  }));
  const clearSelection = () => updateState({ like: [], dislike: [], cart: [] });
  return [...sections, sections.length && createButton("Clear all", clearSelection, { className: "more" })];
}

async function buildItemSummary() {
  if (!state.item) return [];
  const [item] = await fetchItems([state.item]);
  return [createElement("ul", {}, renderItem(item, { attributes: formatAttributes(item, Infinity) }))];
}

async function fetchLists(n) {
  const { user, item, like, dislike, cart, genre, where, diversity } = state;
  const filters = { dataset: model.dataset, n, genre: genre.length ? genre : null, where };
  const methods = state.compare ? [state.method, state.compare] : [state.method];
  if (item) {
    const requests = [...methods.map((method) => ({ method })), { method: state.method, relation: "bought_together" }];
    return Promise.all(requests.map(async (request) => {
      const list = await fetchJson("console/similar", { ...filters, ...request, item });
      const relationHeading = model.scale ? "Rated together" : "Bought together";
      return { ...list, heading: request.relation ? relationHeading : `Similar, by ${list.method}` };
    }));
  }
  // Clicks have no negative feedback, so there a disliked item is only excluded.
  const rateItems = (itemIds, rating) => itemIds.map((itemId) => ({ item_id: itemId, rating }));
  const history = model.scale ? [...rateItems(like, model.scale[1]), ...rateItems(dislike, model.scale[0])] : like;
  const body = { ...filters, user, history, cart, exclude: dislike, diversity: diversity ? Number(diversity) : null };
  return Promise.all(methods.map(async (method) => {
    const list = await fetchJson("console/recommend", { ...body, method }, "POST");
    const heading = { popular: "Popular", trending: "Popular lately" }[list.fallback] ?? `By ${list.method}`;
    return { ...list, heading: joinParts(heading, list.arm && `experiment arm ${list.arm}`) };
  }));
}

async function buildLists() {
  const n = Number(state.n) || PAGE_SIZE;
  const lists = await fetchLists(n);
  const comparedLists = state.compare ? lists.slice(0, 2) : [];
  const sharedIds = comparedLists.map(({ items }) => new Set(items.map((item) => item.item_id)))
    .reduce((left, right) => left?.intersection(right) ?? right, null);
  const formatReason = ({ reason, predicted_rating: rating }) => joinParts(reason, rating != null && `predicted rating ${rating.toFixed(1)}`);
  return lists.map((list) => {
    const isCompared = comparedLists.includes(list);
    const rows = list.items.map((item) => renderItem(item, {
      reason: !list.fallback && formatReason(item),
      badge: isCompared && sharedIds.has(item.item_id) && "in both",
    }));
    return createElement("section", {},
      createElement("h3", {}, list.heading),
      createText("quiet", joinParts(isCompared && `${sharedIds.size} of ${rows.length} in both lists`, ...list.notes)),
      rows.length ? createElement("ol", {}, ...rows) : createText("quiet", "No item qualifies."),
      rows.length === n && n < MAX_RESULT_COUNT && createButton("Show more", () => updateState({ n: n + PAGE_SIZE }), { className: "more" }));
  });
}

function formatHeading() {
  if (state.item) return "Related items";
  const counts = Object.entries({ like: "liked", dislike: "disliked", cart: "in the cart" })
    .map(([key, text]) => state[key].length && `${state[key].length} ${text}`);
  const visitor = state.user ? `For customer ${state.user}` : "For a new visitor";
  return joinParts(visitor, ...counts);
}

function renderPage() {
  const previousItem = state?.item;
  state = readState();
  for (const key of ["user", "search", "method", "compare"]) $(key).value = state[key];
  $("diversity").value = state.diversity || model.diversity;
  $("diversity").disabled = Boolean(state.item);
  $("heading").textContent = formatHeading();
  $("close-item").hidden = !state.item;
  replaceContent($("filters"), ["genre", "where"].flatMap((key) => state[key].map((value) =>
    createButton(`${value} ×`, () => updateState({ [key]: omitValue(state[key], value) }), { ariaLabel: `Remove filter: ${value}` }))));
  if (previousItem !== undefined && previousItem !== state.item) $("heading").focus();
  renderMatches();
  renderSection("item", buildItemSummary);
  renderSection("lists", buildLists);
  renderSection("selection", buildSelection);
  renderHistory();
}

function setOptions(id, values, emptyLabel) {
  $(id).replaceChildren(...(emptyLabel ? [new Option(emptyLabel, "")] : []), ...values.map((value) => new Option(value, value)));
}

function suggestValues() {
  setOptions("values", overview.columns[$("column").selectedIndex]?.values ?? []);
}

function renderControls() {
  setOptions("method", overview.methods, "As served");
  setOptions("compare", overview.methods, "Nothing");
  setOptions("genre", overview.genres, "Add a genre");
  setOptions("column", overview.columns.map(({ name }) => name));
  suggestValues();
  $("genre").parentElement.hidden = !overview.genres.length;
  $("condition-form").hidden = !overview.columns.length;
  $("user").placeholder = overview.examples.user ? `Such as ${overview.examples.user}` : "";
  $("docs").hash = encodeParameters({ dataset: model.dataset });
  $("login").hidden = true;
  document.querySelector("main").hidden = false;
}

async function buildStatus() {
  const { datasets, problems } = await fetchJson("health");
  const names = [...new Set([...datasets.map(({ dataset }) => dataset), ...Object.keys(problems)])];
  const dataset = readState().dataset || names[0];
  if ($("dataset").value !== dataset || $("dataset").length !== names.length) setOptions("dataset", names);
  $("dataset").value = dataset;
  $("dataset").hidden = names.length === 1 && names[0] === dataset;
  overview = await fetchJson("console/overview", { dataset });
  model = datasets.find((status) => status.dataset === dataset);
  const problem = Object.hasOwn(problems, dataset) && problems[dataset];
  const { experiment, release } = overview;
  const arms = Object.entries(experiment?.shares ?? {}).map(([arm, share]) => `${arm} ${+(100 * share).toFixed(1)}%`);
  const summary = joinParts(
    `${dataset}: ${formatCount(model.users, "customer")}, ${formatCount(model.items, "item")}`,
    `served by ${model.method}`, `version ${model.version}`, `trained ${formatTime(model.trained_at)}`,
    model.newest_event_at && `newest event ${formatTime(model.newest_event_at)}`, `tastemap ${release}`);
  const badge = createElement("span", { className: problem ? "badge stale" : "badge" }, problem ? "Stale" : "Healthy");
  return [
    createElement("p", { className: "quiet" }, badge, ` ${summary}`),
    createText("experiment", experiment && `Experiment “${experiment.name}” is running: ${arms.join(", ")}.`),
    problem && createElement("p", { className: "problem" }, ...renderMessage(problem)),
  ];
}

async function loadPage() {
  model = undefined;
  await renderSection("status", buildStatus);
  document.querySelector("main").hidden = !model;
  if (!model) return;
  renderControls();
  renderPage();
}

function onSubmit(id, handler) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handler();
  };
}

onSubmit("login", async () => {
  setToken($("token").value.trim());
  await loadPage();
  $("user").focus();
});
onSubmit("customer-form", () => updateState({ user: $("user").value.trim(), item: "", n: "" }));
onSubmit("condition-form", () => {
  const condition = $("column").value + $("operator").value + $("value").value.trim();
  $("value").value = "";
  updateState({ where: [...omitValue(state.where, condition), condition] });
});
$("user").oninput = () => !$("user").value && state.user && updateState({ user: "" });
$("search").oninput = () => {
  state.search = $("search").value;
  history.replaceState(null, "", buildUrl());
  renderMatches();
};
for (const key of ["method", "compare", "diversity"]) $(key).onchange = () => updateState({ [key]: $(key).value });
$("genre").onchange = () => {
  const genre = $("genre").value;
  $("genre").value = "";
  updateState({ genre: [...omitValue(state.genre, genre), genre] });
};
$("column").onchange = suggestValues;
$("close-item").onclick = () => updateState({ item: "", n: "" });
$("dataset").onchange = () => (location.hash = encodeParameters({ dataset: $("dataset").value }));
$("options").open = innerWidth > 760;
addEventListener("hashchange", () => (model && readState().dataset === state.dataset ? renderPage() : loadPage()));

// A button changes the layout, so the second tap of a double tap would hit another control.
let lastTap;
addEventListener("click", (event) => {
  if (!event.detail) return; // from the keyboard
  const isRepeat = lastTap && event.timeStamp - lastTap.timeStamp < DOUBLE_TAP_MILLISECONDS
    && Math.hypot(event.clientX - lastTap.clientX, event.clientY - lastTap.clientY) < DOUBLE_TAP_PIXELS;
  if (isRepeat) {
    event.preventDefault();
    event.stopPropagation();
  } else if (event.target.closest("button, a")) lastTap = event;
}, { capture: true });

setInterval(() => model && !document.hidden && renderSection("status", buildStatus), STATUS_INTERVAL_MILLISECONDS);
loadPage();
