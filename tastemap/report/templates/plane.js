// A scatter plot of items with pan and zoom. Labels are placed by popularity, as space allows.
class Plane {
  static MAX_ZOOM = 60;
  static LINE_HEIGHT = 14;

  constructor(svg, items, colors) {
    Object.assign(this, { svg, items, highlighted: [], view: { x: 0, y: 0, zoom: 1 } });
    [this.links, this.dots, this.rings, this.labelLayer] = [0, 0, 0, 0].map(() => this.addElement(svg, "g"));
    this.textContext = document.createElement("canvas").getContext("2d");
    this.textContext.font = `bold 11.5px ${getComputedStyle(svg).fontFamily}`;
    this.extent = ["x", "y"].map((axis) => Math.max(...items.map((item) => Math.abs(item[axis]))));
    for (const item of items) {
      item.fill = `var(--${colors[item.genre] ?? (colors.length ? "muted" : "blue")})`;
      item.dot = this.addElement(this.dots, "circle", { fill: item.fill });
    }
    new ResizeObserver(() => this.resize()).observe(svg);
    this.resize();
  }

  addElement(parent, tag, attributes = {}) {
    const node = parent.appendChild(document.createElementNS(this.svg.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    return node;
  }

  resize() {
    const { width, height } = this.svg.getBoundingClientRect();
    if (width < 100 || (this.width && matchMedia("print").matches)) return;
    Object.assign(this, { width, height });
    this.svg.setAttribute("viewBox", `0 0 ${this.width} ${this.height}`);
    const [xExtent, yExtent] = this.extent;
    this.unit = Math.min((this.width / 2 - 16) / xExtent, (this.height / 2 - 16) / yExtent);
    this.render(this.view);
  }

  // Zooms about a point, and then moves it. All are in pixels from the top left.
  zoomAndPan(factor, [px, py] = [this.width / 2, this.height / 2], [dx, dy] = [0, 0]) {
    const zoom = Math.min(Math.max(this.view.zoom * factor, 1), Plane.MAX_ZOOM);
    const [before, after] = [this.unit * this.view.zoom, this.unit * zoom];
    const shiftAxis = (centre, from, by) => centre + from / before - (from + by) / after;
    const x = shiftAxis(this.view.x, px - this.width / 2, dx);
    const y = shiftAxis(this.view.y, py - this.height / 2, dy);
    this.render({ x, y, zoom });
  }

  // Centres the first item, at a zoom that keeps most of the others in view.
  focusOn([first, ...others]) {
    const reach = others.map((item) => Math.hypot(item.x - first.x, item.y - first.y)).sort((a, b) => a - b);
    const viewRadius = 0.36 * Math.min(this.width, this.height) / this.unit;
    const zoom = viewRadius / (reach[Math.floor(0.7 * reach.length)] || 1);
    this.render({ x: first.x, y: first.y, zoom: Math.min(Math.max(zoom, 1), 10) });
  }

  highlight(items) {
    this.highlighted = items;
    this.svg.classList.toggle("choosing", items.length > 0);
    this.render(this.view);
  }

  // Returns the item whose label or dot is at this point, or within `reach` pixels of it.
  findItemAt([x, y], reach) {
    const gap = (item) => Math.hypot(item.left - x, item.top - y);
    const nearest = this.items.reduce((candidate, other) => (gap(other) < gap(candidate) ? other : candidate));
    if (gap(nearest) <= nearest.radius) return nearest;
    const label = this.labels.find(({ box }) => x > box[0] && x < box[2] && y > box[1] && y < box[3]);
    return label?.item ?? (gap(nearest) <= nearest.radius + reach ? nearest : undefined);
  }

  render({ x, y, zoom }) {
    const clamp = (value, edge) => Math.max(-edge, Math.min(value, edge));
    const panRange = Math.min(zoom - 1, 1);
    this.view = { x: clamp(x, this.extent[0] * panRange), y: clamp(y, this.extent[1] * panRange), zoom };
    this.svg.classList.toggle("zoomed", zoom > 1);
    const scale = this.unit * zoom;
    const size = Math.min(1.6, (scale / 9 / Math.sqrt(this.items.length)) ** 0.6);
    for (const item of this.items) {
      item.left = this.width / 2 + (item.x - this.view.x) * scale;
      item.top = this.height / 2 + (item.y - this.view.y) * scale;
      item.radius = size * (1.4 + 5.5 * Math.sqrt(item.users / this.items[0].users));
      item.dot.cx.baseVal.value = item.left;
      item.dot.cy.baseVal.value = item.top;
      item.dot.r.baseVal.value = item.radius;
    }
    for (const layer of [this.links, this.rings, this.labelLayer]) layer.replaceChildren();
    const [selected] = this.highlighted;
    for (const item of this.highlighted.slice().reverse()) {
      const r = item.radius + (item === selected ? 3 : 1);
      this.addElement(this.links, "line", { x1: selected.left, y1: selected.top, x2: item.left, y2: item.top });
      this.addElement(this.rings, "circle", { class: "marked", cx: item.left, cy: item.top, r, fill: item.fill });
    }
    this.placeLabels();
  }

  placeLabels() {
    const { width, height, highlighted } = this;
    const halfLine = Plane.LINE_HEIGHT / 2;
    const isInside = ([left, top, right, bottom]) => left > 2 && top > 2 && right < width - 2 && bottom < height - 2;
    const getDotBox = ({ left, top, radius }) => [left - radius, top - radius, left + radius, top + radius];
    const occupied = [[width - 124, 0, width, 46], ...highlighted.map(getDotBox)];
    const others = this.items.filter((item) => !highlighted.includes(item) && isInside(getDotBox(item)));
    this.labels = [];
    for (const item of [...highlighted, ...others.slice(0, 400)]) {
      const isHighlighted = highlighted.includes(item);
      const length = (item.length ??= this.textContext.measureText(item.label).width);
      const gap = item.radius + 5;
      const offsets = [[gap, 0], [-gap - length, 0], [-length / 2, -gap - halfLine], [-length / 2, gap + halfLine]];
      // Other labels keep a margin, so that the dots stay visible.
      const margin = isHighlighted ? 0 : 11;
      const overlaps = (a, b) => [0, 1].every((axis) => a[axis] - margin < b[axis + 2] && b[axis] < a[axis + 2] + margin);
      const boxes = offsets.slice(0, isHighlighted ? 4 : 2)
        .map(([dx, dy]) => [item.left + dx, item.top + dy - halfLine, item.left + dx + length, item.top + dy + halfLine])
        .filter(isInside);
      const box = boxes.find((candidate) => !occupied.some((other) => overlaps(candidate, other))) ?? (item === highlighted[0] && boxes.at(-1));
      if (!box) continue;
      occupied.push(box, getDotBox(item));
      this.labels.push({ item, box });
      const leftward = box[2] < item.left;
      const position = { x: leftward ? box[2] : box[0], y: box[1] + halfLine, "text-anchor": leftward ? "end" : "start" };
      this.addElement(this.labelLayer, "text", { ...position, class: isHighlighted ? "marked" : "" }).textContent = item.label;
    }
  }
}
