// A modal dialog that shows one annotated image with a table of its boxes, and supports zoom and pan.
const openViewer = (() => {
  const [dialog, viewport] = [getById("viewer"), getById("viewer-image")];
  const MIN_VIEW_SIDE = 12; // image pixels that fill the viewport at the maximum zoom
  let [items, itemIndex, image, viewEdges] = [[], 0, null, null];

  const getImageLayer = () => viewport.querySelector("svg");
  const getCenter = (edges) => ({ x: (edges[0] + edges[2]) / 2, y: (edges[1] + edges[3]) / 2 });
  const getLongerSide = (edges) => Math.max(edges[2] - edges[0], edges[3] - edges[1]);

  // Show the region `edges`, translated so that its center is inside the image.
  function setView(edges) {
    const { x, y } = getCenter(edges);
    const [left, top, right, bottom] = image.view;
    const offset = [clamp(x, left, right) - x, clamp(y, top, bottom) - y];
    viewEdges = edges.map((edge, index) => edge + offset[index % 2]);
    getImageLayer().setAttribute("viewBox", formatViewBox(viewEdges));
    drawCaptions(viewport.firstChild);
  }

  function zoomView(factor, { x, y } = getCenter(viewEdges)) {
    const side = Math.max(getLongerSide(viewEdges) / factor, MIN_VIEW_SIDE);
    if (side >= getLongerSide(image.view)) return setView(image.view);
    const scale = side / getLongerSide(viewEdges);
    setView(viewEdges.map((edge, index) => (index % 2 ? y + (edge - y) * scale : x + (edge - x) * scale)));
  }

  function zoomToBox(box) {
    const { x, y } = getCenter(box.edges);
    const radius = Math.max(getLongerSide(box.edges), 2 * MIN_VIEW_SIDE);
    setView(2 * radius < getLongerSide(image.view) ? [x - radius, y - radius, x + radius, y + radius] : image.view);
  }

  function createBoxRow(box, outline) {
    const row = createHtml(
      "tr", { tabindex: 0 },
      createHtml("td", { class: "text" }, createHtml("i", { class: `swatch ${box.role}` }), ROLE_TITLES[box.role]),
      createHtml("td", { class: "text name" }, box.caption, createHtml("span", { class: "muted" }, box.note ? ` · ${box.note}` : "")),
    );
    row.onmouseenter = () => outline.classList.add("highlighted");
    row.onmouseleave = () => outline.classList.remove("highlighted");
    row.onclick = () => zoomToBox(box);
    row.onkeydown = (event) => event.key === "Enter" && zoomToBox(box);
    return row;
  }

  // The page loads a file from outside its directory only when the user clicks this button.
  function showResolutionNote() {
    const { view, width, closeUps, original } = image;
    const [note, imageLayer] = [getById("viewer-detail"), getImageLayer()];
    const loadButton = createHtml("button", { class: "button" }, "Load the original");
    loadButton.onclick = () => {
      const loader = createHtml("img", { src: original });
      loader.onerror = () => imageLayer.isConnected && replaceContent(note, {}, "The original file is missing, or the browser cannot decode it.");
      loader.onload = () => {
        imageLayer.querySelector("image").setAttribute("href", original);
        for (const closeUp of queryAll(".close-up", imageLayer)) closeUp.remove();
        if (imageLayer.isConnected) replaceContent(note, {}, "This is the original.");
      };
    };
    const closeUpText = closeUps ? `, with ${formatCount(closeUps.regions.length, "close-up")}` : "";
    replaceContent(note, {}, `Downscaled to ${Math.round((100 * width) / view[2])}%${closeUpText}. `, original ? loadButton : []);
    note.hidden = !(width < view[2]);
  }

  function showItem(index) {
    itemIndex = (index + items.length) % items.length;
    const item = items[itemIndex];
    image = item.annotatedImage;
    getById("viewer-name").textContent = item.title;
    replaceContent(viewport, {}, createAnnotatedImage(image));
    const outlineByBox = new Map(queryAll(".box", viewport).map((outline, boxIndex) => [image.boxes[boxIndex], outline]));
    const listedBoxes = sortErrorsFirst(image.boxes.filter((box) => box.role !== "truth"));
    replaceContent(getById("viewer-boxes"), {}, listedBoxes.map((box) => createBoxRow(box, outlineByBox.get(box))));
    showResolutionNote();
    if (!dialog.open) dialog.showModal();
    setView(image.view);
    if (item.box) zoomToBox(item.box);
  }

  const keyHandlers = {
    ArrowLeft: () => showItem(itemIndex - 1),
    ArrowRight: () => showItem(itemIndex + 1),
    "+": () => zoomView(2),
    "=": () => zoomView(2),
    "-": () => zoomView(0.5),
    0: () => setView(image.view),
  };
  for (const button of queryAll("[data-key]", dialog)) button.onclick = keyHandlers[button.dataset.key];
  dialog.onkeydown = (event) => void keyHandlers[event.key]?.();
  dialog.onclick = (event) => void (event.target === dialog && dialog.close());
  getById("viewer-captions").onchange = (event) => viewport.classList.toggle("captions-hidden", !event.target.checked);

  const getImagePoint = (event) => getEventPoint(getImageLayer(), event);
  viewport.ondblclick = (event) => zoomView(2.5, getImagePoint(event));
  viewport.onwheel = (event) => {
    event.preventDefault();
    zoomView(2 ** clamp(-event.deltaY / 250, -0.5, 0.5), getImagePoint(event));
  };
  viewport.onpointerdown = (downEvent) => {
    const dragOrigin = getImagePoint(downEvent);
    viewport.setPointerCapture(downEvent.pointerId);
    viewport.onpointermove = (moveEvent) => {
      const { x, y } = getImagePoint(moveEvent);
      setView(viewEdges.map((edge, index) => edge + (index % 2 ? dragOrigin.y - y : dragOrigin.x - x)));
    };
  };
  viewport.onlostpointercapture = () => (viewport.onpointermove = null);

  // Each of `newItems` is {title, annotatedImage, box?}. The view starts at `box` if there is one.
  return (newItems, startIndex) => {
    items = newItems;
    showItem(startIndex);
  };
})();

{
  const buttons = queryAll("[data-image]");
  const items = buttons.map((button) => ({ title: button.title, annotatedImage: JSON.parse(button.dataset.image) }));
  buttons.forEach((button, index) => {
    button.append(createAnnotatedImage(items[index].annotatedImage));
    button.onclick = () => openViewer(items, index);
  });
}
