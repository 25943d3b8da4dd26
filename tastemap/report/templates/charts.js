// In pixels. Two charts, or one of small panels, span A4 or Letter paper without scaling their text.
const PRINT_WIDTH = 330;
const FACETED_PRINT_WIDTH = 680;

// Specs are stored in their export form. The page drops the title and legend, and sets the width.
function fitToPage({ title, ...spec }, width) {
  spec = structuredClone(spec);
  spec.config.legend.disable = true;
  spec.background = null;
  spec.padding = { left: 0, right: 2, top: 2, bottom: 2 };
  if (!spec.facet) return { ...spec, width };
  const panelCount = spec.facet.sort.length;
  spec.columns = Math.min(panelCount, Math.max(2, Math.floor(width / 160)));
  spec.spec.width = Math.min(260, (width - 50) / spec.columns - spec.spacing);
  return spec;
}

async function saveChart([name, spec], format) {
  const embedding = await vegaEmbed(document.createElement("div"), spec, { tooltip: false });
  const href = await embedding.view.toImageURL(format, format === "png" ? 2 : 1);
  Object.assign(document.createElement("a"), { href, download: `${name}.${format}` }).click();
  embedding.finalize();
}

function mountFigure(figure) {
  const views = JSON.parse(figure.querySelector(".save script").textContent);
  const tabs = figure.querySelectorAll(".tabs button");
  const plot = figure.querySelector(".plot");
  let selectedIndex = 0;
  let width = 0;
  let embedding = null;
  let isPrinting = false;
  let queue = Promise.resolve();

  const draw = async () => {
    const spec = views[selectedIndex][1];
    const printWidth = spec.facet ? FACETED_PRINT_WIDTH : PRINT_WIDTH;
    width = isPrinting ? printWidth : figure.clientWidth;
    figure.ariaBusy = "true";
    figure.querySelector(".axis").textContent = spec.description ?? "";
    embedding?.finalize();
    embedding = await vegaEmbed(plot, fitToPage(spec, width), { actions: false, tooltip: false, renderer: "svg" });
    for (const type of ["pointermove", "click"]) {
      embedding.view.addEventListener(type, (event, item) => showTooltip(item?.tooltip, event));
    }
    figure.ariaBusy = "false";
  };
  const redraw = () => plot && (queue = queue.then(draw));

  tabs.forEach((tab, tabIndex) => tab.addEventListener("click", () => {
    selectedIndex = tabIndex;
    tabs.forEach((other) => (other.ariaPressed = String(other === tab)));
    figure.querySelectorAll(".view").forEach((view, viewIndex) => (view.hidden = viewIndex !== tabIndex));
    redraw();
  }));
  for (const button of figure.querySelectorAll(".save button")) {
    button.addEventListener("click", () => saveChart(views[selectedIndex], button.value));
  }
  // Drawing takes only microtasks, so it finishes before the browser lays out the pages.
  for (const type of ["beforeprint", "afterprint"]) {
    addEventListener(type, () => {
      isPrinting = type === "beforeprint";
      redraw();
    });
  }
  new ResizeObserver(() => width && !isPrinting && figure.clientWidth !== width && setTimeout(redraw)).observe(figure);
  return redraw();
}

// Rendering the charts moves the sections, so a position that the browser restores would be wrong.
function scrollToFragment() {
  const target = document.getElementById(location.hash.slice(1));
  history.scrollRestoration = target ? "manual" : "auto";
  if (target?.matches("details")) target.open = true;
  target?.scrollIntoView();
}
addEventListener("hashchange", scrollToFragment);
await Promise.all([...document.querySelectorAll("figure")].map(mountFigure));
scrollToFragment();
