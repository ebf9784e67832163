// Draws an image with boxes in an SVG. Boxes are normalized [left, top, right, bottom].
const MAX_CAPTION_COUNT = 40;
const MIN_VIEW_SIDE = 12; // image pixels
const VIEW_MARGIN = 0.03; // keeps the handles of a box at the image's edge in view
const CONTEXT_FACTOR = 2.6; // the initial view's size over the box's

class ImageView {
  // `image` has source, width, height and labels. `detail` is an optional sharper crop.
  constructor(image, classNames, detail) {
    Object.assign(this, { image, classNames, subject: null, proposal: null, onBoxChange: null });
    this.contextLayer = createSvg("g", { class: "context" });
    this.captionLayer = createSvg("g", { class: "context" });
    this.boxLayer = createSvg("g");
    const bitmaps = [{ source: image.source, region: [0, 0, 1, 1] }, ...(detail ? [detail] : [])].map(
      ({ source, region }) =>
        createSvg("image", { href: source, preserveAspectRatio: "none", ...this.getRectangle(region) }),
    );
    this.element = createSvg("svg", {}, bitmaps, this.contextLayer, this.captionLayer, this.boxLayer);
    this.view = this.getRectangle([0, 0, 1, 1]);
  }

  getRectangle([left, top, right, bottom]) {
    const { width, height } = this.image;
    return { x: left * width, y: top * height, width: (right - left) * width, height: (bottom - top) * height };
  }

  // Draw all labels as one path, which stays fast with thousands of them.
  drawContext() {
    const outlines = this.image.labels.map(([, ...box]) => {
      const { x, y, width, height } = this.getRectangle(box);
      return `M${x} ${y}h${width}v${height}h${-width}z`;
    });
    this.contextLayer.replaceChildren(createSvg("path", { d: outlines.join("") }));
    this.showsCaptions = true;
  }

  fitImage() {
    const box = this.subject?.box ?? [0, 0, 1, 1]; // it may lie outside the image
    const extendEdge = (edge, index) => (index < 2 ? Math.min(edge, 0) - VIEW_MARGIN : Math.max(edge, 1) + VIEW_MARGIN);
    this.view = this.getRectangle(box.map(extendEdge));
  }

  // Show the subject and the proposal with their surroundings.
  fitBoxes() {
    this.fitImage();
    const boxes = [this.subject?.box, this.proposal?.box].filter(Boolean);
    if (!boxes.length) return;
    const bounds = [Math.min, Math.min, Math.max, Math.max].map((select, edge) =>
      select(...boxes.map((box) => box[edge])),
    );
    const focus = this.getRectangle(bounds);
    const side = Math.max(CONTEXT_FACTOR * Math.max(focus.width, focus.height), 96);
    for (const [start, size] of [["x", "width"], ["y", "height"]]) {
      const length = Math.min(side, this.view[size]);
      const centered = focus[start] + (focus[size] - length) / 2;
      this.view[start] = clamp(centered, this.view[start], this.view[start] + this.view[size] - length);
      this.view[size] = length;
    }
  }

  // Magnify by `factor` around `center`, a point in image pixels.
  zoomBy(factor, center) {
    const { x, y, width, height } = this.view;
    const imageSide = Math.max(this.image.width, this.image.height);
    const viewSide = Math.max(width, height);
    const scale = clamp(viewSide / factor, MIN_VIEW_SIDE, 3 * imageSide) / viewSide;
    center ??= { x: x + width / 2, y: y + height / 2 };
    this.view = {
      x: center.x + (x - center.x) * scale,
      y: center.y + (y - center.y) * scale,
      width: width * scale,
      height: height * scale,
    };
  }

  // Draw the boxes for an element of `size` CSS pixels.
  render(size = this.element.getBoundingClientRect()) {
    const { x, y, width, height } = this.view;
    this.element.setAttribute("viewBox", `${x} ${y} ${width} ${height}`);
    const unit = Math.max(width / (size.width || 1), height / (size.height || 1)); // per CSS pixel
    const visibleTop = y + (height - size.height * unit) / 2;
    const visibleBottom = visibleTop + size.height * unit;
    const createCaption = (text, box, isBelow) => {
      const rectangle = this.getRectangle(box);
      const baseline = isBelow ? rectangle.y + rectangle.height + 16 * unit : rectangle.y - 6 * unit;
      const position = { x: rectangle.x + 2 * unit, y: baseline };
      if (isBelow !== null) position.y = clamp(baseline, visibleTop + 14 * unit, visibleBottom - 5 * unit);
      return createSvg("text", { ...position, "font-size": 13 * unit }, text);
    };
    const createBox = (role, label) =>
      createSvg(
        "g",
        { class: role },
        createSvg("rect", this.getRectangle(label.box)),
        createCaption(label.className, label.box, role === "proposal"),
      );
    const groups = [];
    if (this.subject) groups.push(createBox("subject", this.subject));
    if (this.proposal) groups.push(createBox("proposal", this.proposal));
    if (this.proposal && this.onBoxChange) groups.at(-1).append(...this.createHandles(5 * unit));
    this.boxLayer.replaceChildren(...groups);
    const captioned = this.showsCaptions ? this.findVisibleLabels() : [];
    this.captionLayer.replaceChildren(
      ...captioned.map(([classIndex, ...box]) => createCaption(this.classNames[classIndex], box, null)),
    );
  }

  // Return the other labels in view, or none if their captions would hide the image.
  findVisibleLabels() {
    const view = this.view;
    const labels = this.image.labels.filter(([, ...box]) => {
      const { x, y, width, height } = this.getRectangle(box);
      const isSubject = this.subject?.box.every((edge, index) => Math.abs(edge - box[index]) < 1e-4);
      return !isSubject && x < view.x + view.width && view.x < x + width && y < view.y + view.height && view.y < y + height;
    });
    return labels.length <= MAX_CAPTION_COUNT ? labels : [];
  }

  // Each handle names the indices of the two box edges that it moves.
  createHandles(radius) {
    const { box } = this.proposal;
    return [[0, 1], [2, 1], [0, 3], [2, 3]].map(([xEdge, yEdge]) =>
      createSvg("circle", {
        cx: box[xEdge] * this.image.width,
        cy: box[yEdge] * this.image.height,
        r: radius,
        "data-edges": `${xEdge}${yEdge}`,
      }),
    );
  }

  // Return the proposed box with `edges` shifted by `deltaX` and `deltaY` image pixels.
  shiftEdges(box, edges, deltaX, deltaY) {
    const deltas = [deltaX / this.image.width, deltaY / this.image.height];
    if (edges.length === 4) {
      for (const axis of [0, 1]) deltas[axis] = clamp(deltas[axis], -box[axis], 1 - box[axis + 2]);
    }
    const shifted = box.map((edge, index) => edge + (edges.includes(index) ? deltas[index % 2] : 0));
    const [x1, y1, x2, y2] = shifted.map((edge) => Number(clamp(edge, 0, 1).toFixed(6)));
    return x1 === x2 || y1 === y2 ? box : [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
  }

  // Pan, zoom and pinch. Dragging the proposed box calls `onBoxChange` with the new box.
  enablePointerInput(onBoxChange) {
    this.onBoxChange = onBoxChange;
    const element = this.element;
    const pointers = new Map();
    let drag = null;
    const measureSpread = () => {
      const [first, second] = pointers.values();
      return Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY) || 1;
    };

    element.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(event.deltaY < 0 ? 1.2 : 1 / 1.2, getEventPoint(element, event));
      this.render();
    });
    element.addEventListener("pointerdown", (event) => {
      pointers.set(event.pointerId, event);
      element.setPointerCapture(event.pointerId);
      const isOnProposal = event.target.closest(".proposal");
      const edges = isOnProposal ? [...(event.target.dataset.edges ?? "0123")].map(Number) : null;
      if (drag?.edges) this.proposal.box = drag.box; // a second finger starts a pinch
      drag = pointers.size === 1 ? { start: getEventPoint(element, event), edges, box: this.proposal?.box } : null;
    });
    element.addEventListener("pointermove", (event) => {
      if (!pointers.has(event.pointerId)) return;
      const previousSpread = pointers.size === 2 && measureSpread();
      pointers.set(event.pointerId, event);
      const point = getEventPoint(element, event);
      if (previousSpread) {
        this.zoomBy(measureSpread() / previousSpread);
      } else if (drag?.edges) {
        this.proposal.box = this.shiftEdges(drag.box, drag.edges, point.x - drag.start.x, point.y - drag.start.y);
      } else if (drag) {
        this.view.x -= point.x - drag.start.x;
        this.view.y -= point.y - drag.start.y;
      }
      this.render();
    });
    for (const type of ["pointerup", "pointercancel"]) {
      element.addEventListener(type, (event) => {
        pointers.delete(event.pointerId);
        if (drag?.edges && String(this.proposal.box) !== String(drag.box)) this.onBoxChange(this.proposal.box);
        drag = null;
      });
    }
  }
}
