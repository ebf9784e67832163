// The gallery: the report's images at the slider's threshold, and their filters. gallery.py describes the box rows.
const setGalleryFilters = (() => {
  const [PAGE_SIZE, MAX_LISTED_OMISSIONS] = [12, 10];
  const CLASS_COLUMN = 4;
  const section = getById("gallery");
  const filters = Object.fromEntries(["class", "role", "kind", "group", "search"].map((name) => [name, getById(`gallery-${name}`)]));
  const roleCheckboxes = queryAll(".legend-items input", section);
  const hasAllImages = report.images.length === report.imageCount;
  let [items, visibleCount, cellFilter] = [[], PAGE_SIZE, null];

  const getFileName = (image) => image.name.split(/[\\/]/).pop();
  const formatCounts = ([tp, fp, fn]) => `${formatInteger(tp)} TP, ${formatInteger(fp)} FP, ${formatInteger(fn)} FN`;
  const isError = (box) => box.role === "fp" || box.role === "fn";
  const sumValues = (values) => values.reduce((sum, value) => sum + value, 0);
  const getCounts = ({ counts: { objects, tp, fp } }) => [tp[slider.step], fp[slider.step], objects - tp[slider.step]];

  function createBox(role, [left, top, right, bottom, classId, kind, score, iou, otherClassId], labeledId, detectedId) {
    const box = { role, edges: [left, top, right, bottom], classId, score, labeledId, detectedId, caption: getClassName(classId) };
    if (role === "tp" || role === "fp") box.caption += ` ${score.toFixed(2)}`;
    if (!OUTCOMES.includes(role)) return box;
    const details = [
      isError(box) && report.errorKinds[kind],
      otherClassId >= 0 && otherClassId !== classId && `${role === "fn" ? "as" : "on"} ${getClassName(otherClassId)}`,
      otherClassId >= 0 && role === "fn" && `at ${score.toFixed(2)}`,
      iou && `IoU ${iou.toFixed(2)}`,
    ];
    return { ...box, kind, note: details.filter(Boolean).join(", ") };
  }

  function getCurrentBoxes({ boxes: { ignored, objects, tp, fp }, misclassifications }) {
    const [detectedIdByObject, labeledIdByDetection] = [new Map(), new Map()];
    for (const [objectIndex, fpIndex, startStep, endStep] of misclassifications) {
      if (!includesCurrentStep(startStep, endStep)) continue;
      detectedIdByObject.set(objects[objectIndex], fp[fpIndex][CLASS_COLUMN]);
      labeledIdByDetection.set(fp[fpIndex], objects[objectIndex][CLASS_COLUMN]);
    }
    const isAboveThreshold = (row) => (slider.step === report.runStep ? row.at(-1) : slider.step < row.at(-2));
    return [
      ...ignored.map((row) => createBox("ignored", row)),
      ...objects.map((row) =>
        (isAboveThreshold(row) ? createBox("truth", row) : createBox("fn", row, row[CLASS_COLUMN], detectedIdByObject.get(row) ?? BACKGROUND))),
      ...tp.filter(isAboveThreshold).map((row) => createBox("tp", row, row[CLASS_COLUMN], row[CLASS_COLUMN])),
      ...fp.filter(isAboveThreshold).map((row) => createBox("fp", row, labeledIdByDetection.get(row) ?? BACKGROUND, row[CLASS_COLUMN])),
    ];
  }

  const hasSelectFilter = () => filters.class.value || filters.role.value || filters.kind.value;
  const hasBoxFilter = () => cellFilter || hasSelectFilter();
  const matchesSelect = (select, value) => !select.value || select.value === String(value);
  const matchesFilters = (box) =>
    OUTCOMES.includes(box.role) &&
    (!cellFilter || cellFilter.containsPair(box.labeledId, box.detectedId)) &&
    matchesSelect(filters.class, box.classId) && matchesSelect(filters.role, box.role) && matchesSelect(filters.kind, box.kind);
  const getSearchQuery = () => filters.search.value.trim().toLowerCase();
  const matchesSearch = (name) => name.toLowerCase().includes(getSearchQuery());

  function createItem(image, boxes, selectedBoxes) {
    const hiddenRoles = roleCheckboxes.filter((checkbox) => !checkbox.checked).map((checkbox) => checkbox.value);
    const omittedCount = sumValues(getCounts(image)) - boxes.filter((box) => OUTCOMES.includes(box.role)).length;
    const omissionText = omittedCount ? ` (${formatCount(omittedCount, "box", "es")} not drawn)` : "";
    return {
      image,
      selectedBoxes,
      title: `${image.name} · ${formatCounts(getCounts(image))}${omissionText}`,
      get annotatedImage() {
        const visibleBoxes = boxes.filter((box) => !hiddenRoles.includes(box.role));
        return { ...image, boxes: visibleBoxes.map((box) => ({ ...box, isDimmed: !isReferenceBox(box) && !selectedBoxes.includes(box) })) };
      },
    };
  }

  function findItems(view) {
    const imagesWithBoxes = report.images
      .filter((image) => matchesSearch(image.name) && matchesSelect(filters.group, image.group))
      .map((image) => [image, getCurrentBoxes(image)]);
    if (view === "confident") {
      const createFpItems = ([image, boxes]) =>
        boxes.filter((box) => box.role === "fp" && matchesFilters(box)).map((box) => Object.assign(createItem(image, boxes, [box]), { box }));
      return imagesWithBoxes.flatMap(createFpItems).sort((a, b) => b.box.score - a.box.score);
    }
    const allItems = imagesWithBoxes.map(([image, boxes]) => createItem(image, boxes, boxes.filter(matchesFilters)));
    const matchingItems = hasBoxFilter() ? allItems.filter((item) => item.selectedBoxes.length) : allItems;
    const countErrors = ({ image, selectedBoxes }) => (hasBoxFilter() ? selectedBoxes.filter(isError).length : sumValues(getCounts(image).slice(1)));
    if (view === "errorCount") return matchingItems.sort((a, b) => countErrors(b) - countErrors(a));
    return hasBoxFilter() ? matchingItems.sort((a, b) => !countErrors(a) - !countErrors(b)) : matchingItems;
  }

  function computeCropRegion([left, top, right, bottom], [, , width, height]) {
    const side = Math.max(1.5 * (right - left), 1.5 * (bottom - top), 80);
    const getStart = (center, length) => (side > length ? (length - side) / 2 : clamp(center - side / 2, 0, length - side));
    const [x, y] = [getStart((left + right) / 2, width), getStart((top + bottom) / 2, height)];
    return [x, y, x + side, y + side];
  }

  // Return a summary such as "FP dog · FN cat ×2".
  function formatErrorClasses(boxes) {
    const formatRole = (role) => {
      const boxesByClass = Map.groupBy(boxes.filter((box) => box.role === role), (box) => box.classId);
      const names = [...boxesByClass]
        .sort((a, b) => b[1].length - a[1].length)
        .map(([classId, { length }]) => getClassName(classId) + (length > 1 ? ` ×${length}` : ""));
      return names.length ? `${ROLE_TITLES[role]} ${names.join(", ")}` : [];
    };
    return ["fp", "fn"].flatMap(formatRole).join(" · ");
  }

  function createCard({ image, annotatedImage, selectedBoxes, box }, index) {
    const button = createHtml(
      "button", { class: "image-button", "aria-label": getFileName(image) },
      createAnnotatedImage(annotatedImage, box && computeCropRegion(box.edges, image.view)),
    );
    button.onclick = () => openViewer(items, index);
    const lines = box
      ? [box.caption, box.note, getFileName(image)]
      : [getFileName(image), formatCounts(getCounts(image)), formatErrorClasses(selectedBoxes)];
    const paragraphs = lines.map((line, lineIndex) => createHtml("p", { title: line }, lineIndex ? line : createHtml("strong", {}, line)));
    return createHtml("div", { class: "card", title: image.name }, button, paragraphs);
  }

  // Return the number of boxes that match the filters in the gallery, and in the whole dataset (null if unknown).
  function countMatchingBoxes(view) {
    const boxes = items.flatMap((item) => item.selectedBoxes);
    if (cellFilter && view !== "confident" && !hasSelectFilter()) {
      // An FP and the FN that it is paired with are one misclassification.
      const isPairedFp = (box) => box.role === "fp" && box.labeledId !== BACKGROUND;
      return [boxes.filter((box) => !isPairedFp(box)).length, cellFilter.getTotal()];
    }
    const counts = slider.getCounts(filters.class.value, filters.kind.value);
    const outcomes = OUTCOMES.filter((outcome) => matchesSelect(filters.role, outcome) && (view !== "confident" || outcome === "fp"));
    return [boxes.length, cellFilter ? null : sumValues(outcomes.map((outcome) => counts[outcome]))];
  }

  function formatStatus(view) {
    const imageCountText = formatCount(new Set(items.map((item) => item.image)).size, "image");
    const subsetText = hasAllImages ? "" : ` The report contains ${report.images.length} of the ${formatInteger(report.imageCount)} images.`;
    if (getSearchQuery() || filters.group.value) return `Found ${imageCountText}.${subsetText}`;
    if (view !== "confident" && !hasBoxFilter()) {
      return `Sorted by ${view === "worst" ? `error rate at threshold ${report.runThresholdLabel}` : "error count"}.${subsetText}`;
    }
    const [galleryCount, totalCount] = countMatchingBoxes(view);
    if (totalCount === 0) return "No box matches at this threshold.";
    const boxCountText = formatInteger(galleryCount) + (totalCount === null ? "" : ` of ${formatInteger(totalCount)}`);
    const hint = view === "confident" ? " FPs on the background are often unlabeled objects." : "";
    return `Showing ${boxCountText}, in ${imageCountText}.${galleryCount === totalCount ? "" : subsetText}${hint}`;
  }

  function formatOmittedImages() {
    if (hasAllImages) return "";
    const matches = getSearchQuery() ? report.omittedImages.filter(([name]) => matchesSearch(name)) : [];
    const entries = matches.slice(0, MAX_LISTED_OMISSIONS).map(([name, counts]) => `${name} (${formatCounts(counts)})`);
    const remainderText = matches.length > entries.length ? ` and ${formatInteger(matches.length - entries.length)} more` : "";
    const matchText = matches.length ? `Not in the gallery, with counts at threshold ${report.runThresholdLabel}: ${entries.join("; ")}${remainderText}. ` : "";
    return `${matchText}images.csv and mistakes.csv cover every image, and result.show(name) draws any image in Python.`;
  }

  function updateGallery() {
    const view = section.querySelector("[name=view]:checked").value;
    items = findItems(view);
    replaceContent(getById("cards"), { class: view === "confident" ? "cards crops" : "cards" }, items.slice(0, visibleCount).map(createCard));
    getById("gallery-note").textContent = formatStatus(view);
    getById("gallery-others").textContent = formatOmittedImages();
    getById("show-more").hidden = visibleCount >= items.length;
    getById("gallery-cell").hidden = !cellFilter;
    getById("gallery-cell").textContent = `${cellFilter?.title} ✕`;
  }

  function showFirstPage() {
    visibleCount = PAGE_SIZE;
    updateGallery();
  }

  function setFilters(values) {
    section.querySelector("[value=worst]").checked = true;
    for (const [name, filter] of Object.entries(filters)) filter.value = values[name] ?? "";
    cellFilter = values.cell;
    showFirstPage();
  }

  const sortedClasses = report.classes.toSorted((a, b) => compareNames(a.name, b.name));
  updateElement(filters.class, {}, sortedClasses.map((row) => createHtml("option", { value: row.id }, row.name)));
  updateElement(filters.kind, {}, report.errorKinds.map((label, value) => createHtml("option", { value }, label)));
  for (const control of queryAll("select, [name=view]", section)) control.onchange = showFirstPage;
  filters.search.oninput = showFirstPage;
  for (const checkbox of roleCheckboxes) checkbox.onchange = updateGallery;
  roleCheckboxes.at(-1).parentElement.hidden = !report.images.some((image) => image.boxes.ignored.length);
  for (const link of queryAll("[data-filter-role]")) {
    link.onclick = () => setFilters({ ...link.closest("tr")?.dataset, role: link.dataset.filterRole });
  }
  getById("gallery-cell").onclick = () => setFilters({});
  getById("show-more").onclick = () => {
    visibleCount += 3 * PAGE_SIZE;
    updateGallery();
  };
  slider.listeners.push(updateGallery);
  return setFilters;
})();
