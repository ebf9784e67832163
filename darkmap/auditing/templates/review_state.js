// The reviewer's decisions and adjustments, with undo and persistence.
class ReviewState {
  #changesById = new Map(); // finding id -> the fields that the reviewer set
  #undoStack = [];

  constructor(audit, storageKey) {
    this.audit = audit;
    this.storageKey = storageKey;
    this.currentIndex = 0;
    this.isPersistent = true;
    this.load();
  }

  // Return the finding at `index` with the reviewer's changes applied.
  getFinding(index) {
    const finding = this.audit.findings[index];
    return { ...finding, ...this.#changesById.get(finding.id) };
  }

  // Set `fields` on the findings at `indices`, as one undo step.
  updateFindings(indices, fields) {
    const ids = indices.map((index) => this.audit.findings[index].id);
    const previousChanges = ids.map((id) => [id, this.#changesById.get(id)]);
    this.#undoStack.push({ index: this.currentIndex, previousChanges });
    for (const [id, changes] of previousChanges) this.#changesById.set(id, { ...changes, ...fields });
  }

  undoLastUpdate() {
    const step = this.#undoStack.pop();
    if (!step) return;
    for (const [id, changes] of step.previousChanges) {
      if (changes) this.#changesById.set(id, changes);
      else this.#changesById.delete(id);
    }
    this.currentIndex = step.index;
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  countDecisions() {
    let count = 0;
    for (const changes of this.#changesById.values()) if (changes.decision) count += 1;
    return count;
  }

  serializeReview() {
    const findings = this.audit.findings.map((_, index) => this.getFinding(index));
    return JSON.stringify({ ...this.audit, findings }, null, 1) + "\n";
  }

  load() {
    try {
      const stored = JSON.parse(localStorage.getItem(this.storageKey));
      this.#changesById = new Map(stored?.changes);
      this.currentIndex = stored?.currentIndex ?? 0;
    } catch {
      this.isPersistent = false;
    }
  }

  store() {
    try {
      const stored = { changes: [...this.#changesById], currentIndex: this.currentIndex };
      localStorage.setItem(this.storageKey, JSON.stringify(stored));
    } catch {
      this.isPersistent = false; // storage is disabled or full
    }
  }
}

// Return the label that accepting `finding` would leave, or null if there is none.
function getProposedLabel(finding) {
  const className = finding.suggested_class ?? finding.class_name;
  if (finding.action === "relabel_box") return { className, box: finding.box };
  if (finding.action === "add_box" || finding.action === "move_box") {
    return { className, box: finding.suggested_box ?? finding.box };
  }
  return null;
}
