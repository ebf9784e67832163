// Images with boxes. An image is {view, source, closeUps, boxes}, and a box is {role, edges, caption, note, isDimmed}.
const ROLE_TITLES = {
  ignored: "Ignored", truth: "Ground truth", label: "Label", tp: "TP", fn: "FN", fp: "FP", suggestion: "Suggestion",
};
const getRectAttributes = ([left, top, right, bottom]) =>
  ({ x: left, y: top, width: Math.max(right - left, 0), height: Math.max(bottom - top, 0) });
const formatViewBox = (edges) => Object.values(getRectAttributes(edges)).join(" ");
const isReferenceBox = (box) => box.role === "truth" || box.role === "ignored";

const boxesByElement = new WeakMap();
const resizeObserver = new ResizeObserver((entries) => entries.forEach(({ target }) => drawCaptions(target)));
const textContext = document.createElement("canvas").getContext("2d");
textContext.font = `600 11px ${getComputedStyle(document.body).fontFamily}`;

function createAnnotatedImage({ view, source, closeUps, boxes }, visibleEdges = view) {
  const getImageAttributes = (edges) => ({ ...getRectAttributes(edges), preserveAspectRatio: "none" });
  // The close-ups are a column of squares in one file. Their top and bottom rows blend with the adjacent squares, and are clipped.
  const createCloseUp = ([left, top, right, bottom], index, { length }) => {
    const height = bottom - top;
    const clipEdges = [left, top + height / 80, right, bottom - height / 80];
    const spriteEdges = [left, top - index * height, right, top + (length - index) * height];
    return createSvg(
      "svg", { ...getImageAttributes(clipEdges), viewBox: formatViewBox(clipEdges), class: "close-up" },
      createSvg("image", { href: closeUps.source, ...getImageAttributes(spriteEdges) }),
    );
  };
  const createOutline = (box) => createSvg(
    "g", { class: `box ${box.role} ${box.isDimmed ? "dimmed" : ""}` },
    createSvg("title", {}, [ROLE_TITLES[box.role], box.caption, box.note].filter(Boolean).join(" · ")),
    createSvg("rect", { ...getRectAttributes(box.edges), class: "shadow" }),
    createSvg("rect", getRectAttributes(box.edges)),
  );
  // The smallest regions have the highest resolution, so they are drawn last.
  const closeUpElements = (closeUps?.regions ?? []).map(createCloseUp).sort((a, b) => b.getAttribute("width") - a.getAttribute("width"));
  const thumbnail = source ? createSvg("image", { href: source, ...getImageAttributes(view) }) : [];
  const imageLayer = createSvg("svg", { viewBox: formatViewBox(visibleEdges) }, thumbnail, closeUpElements, boxes.map(createOutline));
  const className = source ? "annotated-image" : "annotated-image unreadable";
  const element = createHtml("div", { class: className }, imageLayer, createSvg("svg", { class: "captions" }));
  boxesByElement.set(element, boxes);
  resizeObserver.observe(element);
  return element;
}

// Draw each caption adjacent to its box, where it covers no box and no other caption. Omit it if there is no such position.
function drawCaptions(element) {
  if (!element.isConnected) return resizeObserver.unobserve(element);
  const [HEIGHT, MARGIN, MAX_CAPTIONS, MAX_CARD_CAPTIONS] = [15, 2, 60, 4];
  const [imageLayer, captionLayer] = element.children;
  const bounds = element.getBoundingClientRect();
  if (!bounds.width) return;
  const { a: scale, e: xOffset, f: yOffset } = imageLayer.getScreenCTM();
  const getScreenEdges = (box) => box.edges.map((edge, index) => edge * scale + (index % 2 ? yOffset - bounds.top : xOffset - bounds.left));
  const intersects = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
  const viewportEdges = [0, 0, bounds.width, bounds.height];
  const visibleBoxes = boxesByElement.get(element).filter((box) => intersects(getScreenEdges(box), viewportEdges));
  const occupiedRegions = visibleBoxes.filter((box) => box.role !== "ignored").map(getScreenEdges);
  const isAvailable = (region) =>
    region.every((edge, index) => edge >= 0 && edge <= viewportEdges[2 + (index % 2)]) &&
    !occupiedRegions.some((occupiedRegion) => intersects(region, occupiedRegion));

  const createCaption = (box) => {
    const text = truncateText(box.caption, 28);
    const width = textContext.measureText(text).width + 6;
    const [left, top, right, bottom] = getScreenEdges(box);
    const xPositions = [left - 1, right + 1 - width].map((x) => clamp(x, 0, bounds.width - width));
    const region = [
      ...[top - HEIGHT - MARGIN, bottom + MARGIN].flatMap((y) => xPositions.map((x) => [x, y])),
      ...[right + MARGIN, left - width - MARGIN].flatMap((x) => [top, bottom - HEIGHT].map((y) => [x, y])),
    ].map(([x, y]) => [x, y, x + width, y + HEIGHT]).find(isAvailable);
    if (!region) return [];
    occupiedRegions.push(region);
    return createSvg(
      "g", { class: box.role },
      createSvg("rect", getRectAttributes(region)),
      createSvg("text", { x: region[0] + 3, y: region[3] - 4 }, text),
    );
  };
  const captionedBoxes = visibleBoxes.filter((box) => box.caption && !box.isDimmed && !isReferenceBox(box));
  const exceedsCardLimit = captionedBoxes.length > MAX_CARD_CAPTIONS && !element.closest("dialog");
  replaceContent(captionLayer, {}, exceedsCardLimit ? [] : sortErrorsFirst(captionedBoxes).slice(0, MAX_CAPTIONS).flatMap(createCaption));
}

function sortErrorsFirst(boxes) {
  const roles = Object.keys(ROLE_TITLES);
  return boxes.toSorted((a, b) => roles.indexOf(b.role) - roles.indexOf(a.role));
}
