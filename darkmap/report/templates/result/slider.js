// The threshold slider, and the counts that depend on it. A step is an index into `report.thresholds`, or
// `report.runStep` for the thresholds of the run. A count row is [class id, detail, start step, end step, count].
const OUTCOMES = ["tp", "fp", "fn"];
const classById = new Map(report.classes.map((row) => [row.id, row]));

const slider = {
  step: report.runStep,
  listeners: [],
  setStep(step) {
    this.step = step;
    for (const listener of this.listeners) listener();
  },
};

const includesCurrentStep = (startStep, endStep) => startStep <= slider.step && slider.step < endStep;
const getCurrentCountRows = (name) => report.countRows[name].filter((row) => includesCurrentStep(row[2], row[3]));
const getCurrentThreshold = () => report.thresholds[slider.step] ?? report.runThreshold;
// Exact ties round to even, as Python's formatting does in the terminal and the CSV files.
const formatRatio = (value) => (Number.isNaN(value) ? "–" : (value - (value % 0.5 === 0.125) * 1e-9).toFixed(2));
const computeMetrics = ({ tp, fp, fn }) =>
  ({ tp, fp, fn, precision: tp / (tp + fp), recall: tp / (tp + fn), f1: (2 * tp) / (2 * tp + fp + fn) });

function findNearestIndex(values, target) {
  const distances = values.map((value) => Math.abs(value - target));
  return distances.indexOf(Math.min(...distances));
}

// Return a function of (class id, error kind) that gives {tp, fp, fn} at the current step. "" selects every class or kind.
function createCountLookup() {
  const countsByKey = new Map();
  for (const outcome of OUTCOMES) {
    for (const [classId, kind, , , count] of getCurrentCountRows(outcome)) {
      const kindKeys = outcome === "tp" ? [] : [`/${kind}`, `${classId}/${kind}`];
      for (const key of ["/", `${classId}/`, ...kindKeys]) {
        if (!countsByKey.has(key)) countsByKey.set(key, { tp: 0, fp: 0, fn: 0 });
        countsByKey.get(key)[outcome] += count;
      }
    }
  }
  return (classId, kind) => countsByKey.get(`${classId}/${kind}`) ?? { tp: 0, fp: 0, fn: 0 };
}

// Return the class id and the error kind of the table row that contains `element`.
function getRowKey(element) {
  const { class: classId = "", kind = "" } = element.closest("tr")?.dataset ?? {};
  return [classId, kind];
}

{
  const input = getById("threshold");
  const [min, max] = [report.thresholds[0], report.thresholds.at(-1)];
  updateElement(input, { min, max, step: (max - min) / 100 });
  input.oninput = () => slider.setStep(findNearestIndex(report.thresholds, input.valueAsNumber));
  const presetButtons = queryAll("[data-step]");
  for (const button of presetButtons) button.onclick = () => slider.setStep(Number(button.dataset.step));

  const metricElements = queryAll("[data-metric]").map((element) => [element, element.closest("td"), getRowKey(element)]);
  slider.listeners.push(() => {
    input.value = getCurrentThreshold();
    for (const output of queryAll("[data-threshold]")) output.textContent = report.thresholds[slider.step] ?? report.runThresholdLabel;
    for (const button of presetButtons) button.setAttribute("aria-pressed", Number(button.dataset.step) === slider.step);

    slider.getCounts = createCountLookup();
    for (const [element, cell, rowKey] of metricElements) {
      const metricName = element.dataset.metric;
      const value = computeMetrics(slider.getCounts(...rowKey))[metricName];
      const text = OUTCOMES.includes(metricName) ? formatInteger(value) : formatRatio(value);
      if (element.textContent !== text) element.textContent = text;
      if (cell) cell.dataset.value = Number.isNaN(value) ? "" : value;
    }
    // Sort again if the table is sorted by a column that depends on the threshold.
    const table = getById("class-table");
    const sortHeading = table.querySelector("[aria-sort]");
    if (table.tFoot.rows[0].cells[sortHeading.cellIndex].dataset.value !== undefined) {
      sortTable(table, sortHeading.cellIndex, sortHeading.getAttribute("aria-sort") === "ascending");
    }
  });
}
