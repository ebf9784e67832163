// The page's views, filters and keyboard commands.
const GRID_PAGE_SIZE = 60;
const GRID_PREVIEW_SIZE = { width: 180, height: 135 };
const SPLIT_TITLES = { valid: "validation", train: "training" };
const DECISION_TITLES = { accept: "Accepted", reject: "Rejected" };

const data = JSON.parse(getById("review-data").textContent);
const state = new ReviewState(data.audit, data.storageKey);
const findingCount = data.audit.findings.length;
let activeView = findingCount ? "review" : "summary";
let filteredIndices = [];
let stageViews = [];
let stageIndex = null; // the finding that `stageViews` show
let isAtEnd = false;

const formatKind = (kind) => kind[0].toUpperCase() + kind.slice(1).replaceAll("_", " ");
const getFileName = (path) => path?.split(/[\\/]/).at(-1) ?? "";
const getCurrentFinding = () => state.getFinding(state.currentIndex);

function formatLocation(finding) {
  if (finding.annotation_id !== null) return `${finding.file}: annotation ${finding.annotation_id}`;
  return [finding.file, finding.line].filter((part) => part !== null).join(":");
}

function describeAction(finding) {
  const className = getProposedLabel(finding)?.className;
  const relabeling = className === finding.class_name ? "" : ` and change its class to “${className}”`;
  const descriptions = {
    add_box: `Add a “${className}” label.`,
    relabel_box: `Change “${finding.class_name}” to “${className}”.`,
    move_box: `Move the “${finding.class_name}” box${relabeling}.`,
    delete_box: `Delete this “${finding.class_name}” label.`,
    delete_row: "Delete this row.",
    remove_image: `Remove ${getFileName(finding.image ?? finding.file)} from the ${SPLIT_TITLES[finding.split]} split.`,
  };
  return descriptions[finding.action] ?? "This needs a manual fix. Reject it to hide it from later audits.";
}

// Return the views of the finding at `index`, and a pane element for each of its images.
function createImagePanes(index) {
  const finding = state.getFinding(index);
  const { image, otherImage, detail } = data.previews[index];
  const views = [];
  const panes = (finding.other_image ? [image, otherImage] : [image]).map((imageIndex, position) => {
    const preview = data.images[imageIndex];
    if (!preview) return createHtml("figure", { class: "image-pane" }, "No image");
    const view = new ImageView(preview, data.classNames[preview.split], position ? null : detail);
    views.push(view);
    const path = position ? finding.other_image : finding.image;
    const caption = createHtml("figcaption", {}, `${SPLIT_TITLES[preview.split]}: ${path}`);
    return createHtml("figure", { class: "image-pane" }, view.element, finding.other_image ? caption : []);
  });
  if (views.length) updateBoxes(views[0], finding);
  for (const view of views) view.fitBoxes();
  return { views, panes };
}

function updateBoxes(view, finding) {
  view.subject = finding.box && { className: finding.class_name, box: finding.box };
  view.proposal = getProposedLabel(finding);
}

function renderReview() {
  const finding = getCurrentFinding();
  if (stageIndex !== state.currentIndex) {
    const { views, panes } = createImagePanes(state.currentIndex);
    getById("stage").replaceChildren(...panes);
    for (const view of views) {
      view.drawContext();
      view.enablePointerInput(adjustBox);
    }
    [stageViews, stageIndex] = [views, state.currentIndex];
  }
  if (stageViews.length) updateBoxes(stageViews[0], finding);
  for (const view of stageViews) view.render();

  const severity = finding.is_fault ? "Error" : `Warning, certainty ${finding.certainty.toFixed(2)}`;
  const position = filteredIndices.indexOf(state.currentIndex) + 1;
  const texts = {
    "finding-kind": formatKind(finding.kind),
    "finding-decision": DECISION_TITLES[finding.decision] ?? "",
    position: `${formatInteger(position)} of ${formatInteger(filteredIndices.length)}`,
    "finding-action": describeAction(finding),
    "finding-description": finding.message,
    "finding-location": formatLocation(finding),
    "finding-advice": `${severity}. ${finding.advice}`,
  };
  for (const [id, text] of Object.entries(texts)) getById(id).textContent = text;
  getById("finding-decision").className = `badge ${finding.decision ?? ""}`;
  getById("end-notice").hidden = !isAtEnd;
  renderAdjustments(finding);
}

function renderAdjustments(finding) {
  const proposal = getProposedLabel(finding);
  const select = getById("class-select");
  if (select.dataset.split !== finding.split) {
    select.dataset.split = finding.split;
    const names = data.classNames[finding.split] ?? [];
    replaceContent(select, {}, names.map((name) => createHtml("option", { value: name }, name)));
  }
  select.value = proposal?.className ?? finding.class_name;
  select.disabled = !proposal;
  getById("adjustments").hidden = !proposal && !finding.box;
  getById("delete-option").hidden = !finding.box;
  getById("delete-checkbox").checked = finding.action === "delete_box";
}

function createGridCard(index) {
  const finding = state.getFinding(index);
  const { views, panes } = createImagePanes(index);
  for (const view of views) view.render(GRID_PREVIEW_SIZE);
  const caption = createHtml(
    "span",
    { class: "caption" },
    createHtml("strong", {}, `${formatKind(finding.kind)} · ${finding.is_fault ? "error" : finding.certainty.toFixed(2)}`),
    createHtml("span", { class: "muted" }, getFileName(finding.image ?? finding.file)),
    createHtml("span", { class: `badge ${finding.decision ?? ""}` }, DECISION_TITLES[finding.decision] ?? ""),
  );
  const card = createHtml("button", { class: "card grid-card" }, createHtml("span", { class: "preview" }, panes), caption);
  card.addEventListener("click", () => {
    state.currentIndex = index;
    showView("review");
  });
  return card;
}

// Cards are created a page at a time, so the grid's cost does not depend on the finding count.
function appendGridPage() {
  const start = getById("grid").childElementCount;
  getById("grid").append(...filteredIndices.slice(start, start + GRID_PAGE_SIZE).map(createGridCard));
  getById("show-more").hidden = start + GRID_PAGE_SIZE >= filteredIndices.length;
}

function renderGrid() {
  getById("grid").replaceChildren();
  appendGridPage();
  const pendingCount = getPendingIndices().length;
  for (const [id, verb] of [["accept-all", "Accept"], ["reject-all", "Reject"]]) {
    getById(id).textContent = `${verb} ${formatInteger(pendingCount)} remaining`;
    getById(id).disabled = !pendingCount;
  }
}

function renderPage() {
  const hasMatches = filteredIndices.length > 0;
  getById("summary-view").hidden = activeView !== "summary";
  getById("filters").hidden = activeView === "summary";
  getById("no-matches").hidden = activeView === "summary" || hasMatches;
  getById("review-view").hidden = activeView !== "review" || !hasMatches;
  getById("grid-view").hidden = activeView !== "grid" || !hasMatches;
  for (const tab of queryAll("[data-view]")) {
    tab.setAttribute("aria-pressed", tab.dataset.view === activeView);
    tab.disabled = !findingCount;
  }
  for (const button of queryAll("[data-command=undo]")) button.disabled = !state.canUndo;
  getById("progress").textContent = `${formatInteger(state.countDecisions())} of ${formatInteger(findingCount)} reviewed`;
  if (hasMatches && activeView === "review") renderReview();
  if (hasMatches && activeView === "grid") renderGrid();
  getById("storage-warning").hidden = state.isPersistent;
}

function commitChanges() {
  state.store();
  renderPage();
}

function showView(name) {
  activeView = name;
  commitChanges();
  scrollTo(0, 0);
}

// Decisions do not reapply the filters, so a reviewed finding keeps its position.
function applyFilters() {
  const [kind, className, decision, text] = queryAll("#filters > *").map((input) => input.value);
  filteredIndices = [...data.audit.findings.keys()].filter((index) => {
    const finding = state.getFinding(index);
    return (
      (!kind || finding.kind === kind) &&
      (!className || [finding.class_name, finding.suggested_class].includes(className)) &&
      (!decision || (finding.decision ?? "none") === decision) &&
      `${finding.file} ${finding.image}`.toLowerCase().includes(text.toLowerCase())
    );
  });
  if (!filteredIndices.includes(state.currentIndex)) state.currentIndex = filteredIndices[0] ?? 0;
  isAtEnd = false;
}

const getPendingIndices = () => filteredIndices.filter((index) => !state.getFinding(index).decision);

function moveBy(offset) {
  const nextIndex = filteredIndices[filteredIndices.indexOf(state.currentIndex) + offset];
  isAtEnd = nextIndex === undefined && offset > 0;
  state.currentIndex = nextIndex ?? state.currentIndex;
  commitChanges();
}

function decideCurrent(decision) {
  state.updateFindings([state.currentIndex], { decision });
  moveBy(1);
}

function updateCurrent(fields) {
  state.updateFindings([state.currentIndex], fields);
  commitChanges();
}

function adjustBox(box) {
  updateCurrent({ suggested_box: box, action: getCurrentFinding().box ? "move_box" : "add_box" });
}

function toggleDeletion() {
  const finding = getCurrentFinding();
  if (!finding.box) return;
  const defaultAction = data.audit.findings[state.currentIndex].action;
  const editAction = defaultAction === "delete_box" ? "move_box" : defaultAction ?? "move_box";
  updateCurrent({ action: finding.action === "delete_box" ? editAction : "delete_box" });
}

// Move the proposed box, or its bottom right corner, by 1 % of the view.
function nudgeBox([directionX, directionY], isResize) {
  const [view] = stageViews;
  if (!view?.proposal) return;
  const step = Math.max(view.view.width, view.view.height) / 100;
  const edges = isResize ? [2, 3] : [0, 1, 2, 3];
  adjustBox(view.shiftEdges(view.proposal.box, edges, directionX * step, directionY * step));
}

function updateStage(updateView) {
  for (const view of stageViews) {
    updateView(view);
    view.render();
  }
}

function downloadReview() {
  const blob = new Blob([state.serializeReview()], { type: "application/json" });
  createHtml("a", { href: URL.createObjectURL(blob), download: "review.json" }).click();
}

const commands = {
  accept: () => decideCurrent("accept"),
  reject: () => decideCurrent("reject"),
  skip: () => moveBy(1),
  previous: () => moveBy(-1),
  undo() {
    state.undoLastUpdate();
    isAtEnd = false;
    if (!filteredIndices.includes(state.currentIndex)) {
      filteredIndices = [...filteredIndices, state.currentIndex].sort((first, second) => first - second);
    }
    commitChanges();
  },
  zoomIn: () => updateStage((view) => view.zoomBy(1.5)),
  zoomOut: () => updateStage((view) => view.zoomBy(1 / 1.5)),
  fitImage: () => updateStage((view) => view.fitImage()),
  selectClass: () => getById("class-select").focus(),
  toggleBoxes: () => getById("stage").classList.toggle("boxes-hidden"),
  toggleDeletion,
};
const REVIEW_KEYS = {
  a: "accept", r: "reject", s: "skip", u: "undo", arrowright: "skip", arrowleft: "previous",
  "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", 0: "fitImage",
  c: "selectClass", d: "toggleDeletion", h: "toggleBoxes",
};
const DIRECTIONS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

// Return the function that a key press runs, if any.
function findKeyHandler(event) {
  const key = event.key.toLowerCase();
  const hasControl = event.ctrlKey || event.metaKey;
  const isReviewing = activeView === "review" && filteredIndices.length > 0;
  if (hasControl && key === "s") return downloadReview;
  if (event.target.matches("select, [type=search]")) {
    return key === "enter" || key === "escape" ? () => event.target.blur() : null;
  }
  if (event.altKey) return null;
  if (isReviewing && event.shiftKey && key in DIRECTIONS) return () => nudgeBox(DIRECTIONS[key], hasControl);
  if (key === (hasControl ? "z" : "u")) return commands.undo;
  if (hasControl) return null;
  if (key === "g" && findingCount) return () => showView(activeView === "grid" ? "review" : "grid");
  if (event.repeat && (key === "a" || key === "r")) return null; // a held key must not decide
  return isReviewing ? commands[REVIEW_KEYS[key]] : null;
}

function populateFilter(id, values, formatTitle) {
  for (const value of new Set(values)) {
    if (value !== null) getById(id).append(createHtml("option", { value }, formatTitle(value)));
  }
}

function initializePage() {
  const { findings } = data.audit;
  populateFilter("kind-filter", findings.map((finding) => finding.kind), formatKind);
  populateFilter("class-filter", findings.flatMap((finding) => [finding.class_name, finding.suggested_class]).sort(), String);
  getById("filters").addEventListener("input", () => {
    applyFilters();
    commitChanges();
  });
  getById("class-select").addEventListener("change", (event) => updateCurrent({ suggested_class: event.target.value }));
  // After a choice with the pointer, return the focus so that the review keys work again.
  for (const select of queryAll("select")) {
    select.addEventListener("pointerdown", () => select.addEventListener("change", () => select.blur(), { once: true }));
  }
  getById("delete-checkbox").addEventListener("change", toggleDeletion);
  getById("save").addEventListener("click", downloadReview);
  getById("show-more").addEventListener("click", appendGridPage);
  for (const decision of ["accept", "reject"]) {
    getById(`${decision}-all`).addEventListener("click", () => {
      state.updateFindings(getPendingIndices(), { decision });
      commitChanges();
    });
  }
  for (const tab of queryAll("[data-view]")) tab.addEventListener("click", () => showView(tab.dataset.view));
  for (const button of queryAll("[data-command]")) button.addEventListener("click", commands[button.dataset.command]);
  addEventListener("keydown", (event) => {
    const handleKey = findKeyHandler(event);
    if (!handleKey) return;
    event.preventDefault();
    handleKey();
  });
  addEventListener("resize", () => updateStage(() => {}));
  // Another tab with this report saved: adopt its decisions rather than overwrite them.
  addEventListener("storage", (event) => {
    if (event.key !== data.storageKey) return;
    const { currentIndex } = state;
    state.load();
    state.currentIndex = currentIndex;
    renderPage();
  });
  applyFilters();
  renderPage();
}

initializePage();
