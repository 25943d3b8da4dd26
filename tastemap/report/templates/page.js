// One tooltip serves mouse and touch input. It stays visible until the next touch.
const tooltip = document.querySelector("#tip");
window.showTooltip = (text, event) => {
  tooltip.hidden = !text;
  if (!text) return;
  tooltip.textContent = text;
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 4;
  tooltip.style.left = `${Math.max(4, Math.min(event.pageX - tooltip.offsetWidth / 2, maxLeft))}px`;
  tooltip.style.top = `${event.pageY - tooltip.offsetHeight - 14}px`;
};
addEventListener("pointerdown", () => showTooltip(), true);
addEventListener("pointerout", (event) => event.pointerType === "mouse" && showTooltip(), true);

// Commands show the results directory only if the page is opened from it, and never in print.
const placeholder = "FOLDER";
const homeElements = document.querySelectorAll("var");
const setHomeText = (text) => homeElements.forEach((element) => (element.textContent = text));
let home = placeholder;
(async () => {
  if (location.protocol !== "file:") return;
  const path = decodeURIComponent(location.pathname).replace(/^\/(?=\w:)/, "");
  const directory = path.replace(/\/(report|reports\/[^/]*)\.html$/, "");
  const name = new TextEncoder().encode(directory.split("/").pop());
  const hash = new DataView(await crypto.subtle.digest("SHA-256", name)).getUint32(0);
  if (hash !== parseInt(document.documentElement.dataset.home, 16)) return;
  home = /^[\w/.:-]+$/.test(directory) ? directory : `'${directory.replaceAll("'", `'"'"'`)}'`;
  setHomeText(home);
})();

let expandedDetails = [];
addEventListener("beforeprint", () => {
  setHomeText(placeholder);
  expandedDetails = document.querySelectorAll("section > details.finding:not([open])");
  expandedDetails.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => {
  setHomeText(home);
  expandedDetails.forEach((details) => (details.open = false));
});
