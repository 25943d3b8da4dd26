// Selecting an item, by search, click or tap, lists and highlights its similar items.
const map = document.querySelector(".map");
const [searchInput, svg, panel] = ["input", "svg", ".panel"].map((selector) => map.querySelector(selector));
const { items, colors } = JSON.parse(document.querySelector("#items").textContent);
items.forEach((item, index) => (item.index = index));
const mappedItems = items.filter((item) => "x" in item);
const plane = new Plane(svg, mappedItems, colors);
const formatCount = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const createElement = (tag, ...children) => {
  const element = document.createElement(tag);
  element.append(...children);
  return element;
};

const LIST_LENGTH = 10;

function renderItemList(matches) {
  return createElement("ol", ...matches.slice(0, LIST_LENGTH).map((item) => {
    const entry = createElement("x" in item ? "button" : "span", item.title);
    if ("x" in item) entry.dataset.item = item.index;
    return createElement("li", entry);
  }));
}

function selectItem(item, shouldFocus) {
  const similar = item?.similar.map((index) => items[index]) ?? [];
  searchInput.value = "";
  map.classList.remove("searching");
  plane.highlight(item ? [item, ...similar.filter((other) => "x" in other)] : []);
  if (!item) {
    const hint = "Choose an item to see what is most like it.";
    return panel.replaceChildren(createElement("p", hint), renderItemList(mappedItems.slice(0, innerWidth > 760 ? 10 : 3)));
  }
  const details = [item.genres.join(", "), formatCount(item.users, "user")].filter(Boolean).join(" · ");
  panel.replaceChildren(createElement("h3", item.title), createElement("p", details), createElement("p", "Most like it:"), renderItemList(similar));
  if (shouldFocus) plane.focusOn(plane.highlighted);
}

// On a phone the list is below the map: show the whole map, and as much of the list as fits.
function revealSelection() {
  for (const element of [panel, svg]) element.scrollIntoView({ block: "nearest" });
}

searchInput.addEventListener("input", () => {
  const text = searchInput.value.trim();
  if (!text) return selectItem();
  const matches = searchItems(mappedItems, text);
  const noMatchText = `Nothing matches “${text}” among the ${formatCount(mappedItems.length, "item")} on the map.`;
  const list = renderItemList(matches);
  for (const [index, entry] of [...list.children].entries()) {
    const { title, id, users } = matches[index];
    const isTitleShared = mappedItems.some((other) => other.title === title && other.id !== id);
    if (isTitleShared) entry.append(createElement("small", ` id ${id} · ${formatCount(users, "user")}`));
  }
  map.classList.add("searching");
  panel.replaceChildren(createElement("p", matches.length ? `${formatCount(matches.length, "item")} found` : noMatchText), list);
  const hiddenCount = matches.length - LIST_LENGTH;
  if (hiddenCount > 0) panel.append(createElement("p", `${hiddenCount.toLocaleString("en")} more. Add a word to narrow the search.`));
});
searchInput.addEventListener("keydown", ({ key }) => {
  if (key === "Enter" && searchInput.value.trim()) panel.querySelector("button")?.click();
});
addEventListener("click", ({ target }) => {
  if (!target.dataset?.item) return;
  if (!map.contains(target)) map.scrollIntoView({ block: "center" });
  selectItem(items[target.dataset.item], true);
  panel.focus({ preventScroll: true }); // also closes the on-screen keyboard
  revealSelection();
});
svg.addEventListener("click", () => innerWidth <= 760 && dragDistance <= 8 && plane.highlighted.length && revealSelection());
for (const button of map.querySelectorAll(".zoom button")) {
  button.addEventListener("click", () => plane.zoomAndPan(Number(button.value)));
}

// One pointer drags and two pinch. A press that moves at most 8 pixels selects an item.
const pointers = new Map();
let dragDistance = 0;
const getPointerPosition = (event) => {
  const { left, top } = svg.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
};
const getGesture = () => {
  const [[ax, ay], [bx, by] = [ax, ay]] = pointers.values();
  return { centre: [(ax + bx) / 2, (ay + by) / 2], span: Math.hypot(ax - bx, ay - by) || 1 };
};
svg.addEventListener("pointerdown", (event) => {
  dragDistance = pointers.size ? Infinity : 0;
  pointers.set(event.pointerId, getPointerPosition(event));
  svg.setPointerCapture(event.pointerId);
});
svg.addEventListener("pointermove", (event) => {
  if (!pointers.has(event.pointerId)) return showTooltip(plane.findItemAt(getPointerPosition(event), 6)?.title, event);
  const before = getGesture();
  pointers.set(event.pointerId, getPointerPosition(event));
  const after = getGesture();
  const shift = after.centre.map((value, axis) => value - before.centre[axis]);
  dragDistance += Math.hypot(...shift);
  plane.zoomAndPan(after.span / before.span, before.centre, shift);
});
svg.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
svg.addEventListener("pointerup", (event) => {
  if (dragDistance > 8) return;
  const item = plane.findItemAt(getPointerPosition(event), event.pointerType === "mouse" ? 6 : 22);
  selectItem(item);
  showTooltip(item?.title, event);
});
svg.addEventListener("dblclick", (event) => plane.zoomAndPan(2, getPointerPosition(event)));
// The wheel scrolls the page past the map until the map has been clicked. Ctrl is a trackpad's pinch.
svg.addEventListener("wheel", (event) => {
  const isZoomedOut = event.deltaY > 0 && plane.view.zoom === 1;
  if (!event.ctrlKey && (!map.contains(document.activeElement) || isZoomedOut)) return;
  event.preventDefault();
  showTooltip();
  plane.zoomAndPan(2 ** (-event.deltaY / (event.ctrlKey ? 100 : 300)), getPointerPosition(event));
}, { passive: false });
selectItem();
