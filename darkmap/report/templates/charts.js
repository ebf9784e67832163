// Line charts. An axis is {title, low, high}, with a default range of 0 to 1.
const PALETTE = ["#2b8fcb", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#8a6fdf"];

function computeTicks({ low = 0, high = 1 }) {
  const minStep = (high - low || 1) / 6;
  const step = [1, 2, 5, 10].map((factor) => factor * 10 ** Math.floor(Math.log10(minStep))).find((size) => size >= minStep);
  const firstIndex = Math.ceil(low / step - 1e-9);
  return Array.from({ length: Math.floor(high / step + 1e-9) - firstIndex + 1 }, (_, index) => (firstIndex + index) * step);
}

// Replace the content of `chart` with a grid, and return the functions that draw in its coordinates.
function drawAxes(chart, xAxis, yAxis) {
  const [WIDTH, HEIGHT, LEFT, TOP, RIGHT, BOTTOM] = [440, 330, 48, 16, 430, 292];
  const createScale = ({ low = 0, high = 1 }, start, end) => (value) => start + ((value - low) / (high - low || 1)) * (end - start);
  const [scaleX, scaleY] = [createScale(xAxis, LEFT, RIGHT), createScale(yAxis, BOTTOM, TOP)];
  const [xTicks, yTicks] = [computeTicks(xAxis), computeTicks(yAxis)];
  const getVerticalPath = (value) => `M${scaleX(value)} ${TOP}V${BOTTOM}`;
  const getHorizontalPath = (value) => `M${LEFT} ${scaleY(value)}H${RIGHT}`;
  const centerAnchor = { "text-anchor": "middle" };
  replaceContent(
    chart, { viewBox: `0 0 ${WIDTH} ${HEIGHT}` },
    createSvg("path", { class: "grid", d: [...xTicks.map(getVerticalPath), ...yTicks.map(getHorizontalPath)].join("") }),
    xTicks.map((tick) => createSvg("text", { x: scaleX(tick), y: BOTTOM + 16, ...centerAnchor }, formatGeneral(tick))),
    yTicks.map((tick) => createSvg("text", { x: LEFT - 7, y: scaleY(tick) + 4, "text-anchor": "end" }, formatGeneral(tick))),
    createSvg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 4, ...centerAnchor }, xAxis.title),
    createSvg("text", { transform: `translate(9 ${(TOP + BOTTOM) / 2}) rotate(-90)`, ...centerAnchor }, yAxis.title),
  );
  const createLine = (xValues, yValues, attributes) => {
    const points = yValues.flatMap((y, index) => (y === null ? [] : `${scaleX(xValues[index]).toFixed(1)},${scaleY(y).toFixed(1)}`));
    return createSvg("polyline", { points: points.join(" "), ...attributes });
  };
  const createMarker = (x, label = "") => createSvg(
    "g", {},
    createSvg("path", { class: "marker", d: getVerticalPath(x) }),
    createSvg("text", { x: scaleX(x), y: TOP - 5, ...centerAnchor }, label),
  );
  return { scaleX, scaleY, createLine, createMarker };
}

// `lines` are {x, y, name?, class?}, `points` are {x, y, title?, label?, line?, class?} and `markers` are {x, label}.
function drawChart(chart, { x: xAxis, y: yAxis, lines = [], points = [], markers = [] }) {
  const { scaleX, scaleY, createLine, createMarker } = drawAxes(chart, xAxis, yAxis);
  const getColorStyle = (index) => (index === undefined ? "" : `--color: ${PALETTE[index % PALETTE.length]}`);
  const getLineAttributes = (line, index) => (line.class ? { class: line.class } : { style: getColorStyle(index) });
  const createPoint = (point) => createSvg(
    "g", { class: `point ${point.class ?? ""}`, style: getColorStyle(point.line) },
    createSvg("circle", { cx: scaleX(point.x), cy: scaleY(point.y), r: 5 }, createSvg("title", {}, point.title ?? "")),
    createSvg("text", { x: scaleX(point.x), y: scaleY(point.y) - 11, "text-anchor": "middle" }, point.label ?? ""),
  );
  updateElement(
    chart, {},
    markers.map((marker) => createMarker(marker.x, marker.label)),
    lines.map((line, index) => createLine(line.x, line.y, getLineAttributes(line, index))),
    points.map(createPoint),
  );
  const createLegendItem = (line, index) =>
    createHtml("span", {}, createHtml("i", { ...getLineAttributes(line, index), class: `line ${line.class ?? ""}` }), line.name);
  chart.after(createHtml("p", { class: "legend-items" }, lines.flatMap((line, index) => (line.name ? createLegendItem(line, index) : []))));
}

for (const chart of queryAll("[data-chart]")) drawChart(chart, JSON.parse(chart.dataset.chart));
