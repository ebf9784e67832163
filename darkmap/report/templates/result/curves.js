// The precision-recall chart, the threshold chart, and the legend that selects their class.
{
  const MAX_CURVES = 80;
  const formatPercent = (value) => (100 * value).toFixed(1);
  const meanSeries = { ...report.mean, name: "Mean" };
  const [commonClasses, rareClasses] = report.rankedClassIds.map((ids) => ids.map((id) => classById.get(id)));
  const rankedClasses = [...commonClasses, ...rareClasses];
  const allSeries = report.classes.length === 1 && rankedClasses.length ? rankedClasses : [meanSeries, ...rankedClasses];
  const [prChart, thresholdChart] = [getById("pr-chart"), getById("threshold-chart")];
  const { thresholds } = report;
  const prAxes = drawAxes(prChart, { title: "Recall" }, { title: "Precision" });
  const thresholdAxes = drawAxes(thresholdChart, { title: "Score threshold", low: thresholds[0], high: thresholds.at(-1) }, { title: "" });
  const [selectionLayer, metricLayer, sliderLayer, pointerLayer] = [1, 2, 3, 4].map(() => createSvg("g"));
  let [selectedSeries, metricsByStep] = [allSeries[0], []];

  // `series.pr` is precision in thousandths, at evenly spaced recall levels.
  const createPrLine = (series, attributes) => prAxes.createLine(
    series.pr.map((_, index) => index / (series.pr.length - 1)), series.pr.map((value) => value / 1000), attributes,
  );

  const getLineAttributes = (series) => {
    if (series === meanSeries) return { class: "mean" };
    return rankedClasses.length <= PALETTE.length ? { style: `--color: ${PALETTE[rankedClasses.indexOf(series)]}` } : { class: "secondary" };
  };

  const computeMetricsByStep = (series) => {
    const countsByStep = thresholds.map(() => ({ tp: 0, fp: 0, fn: 0 }));
    for (const outcome of OUTCOMES) {
      for (const [classId, , startStep, endStep, count] of report.countRows[outcome]) {
        if (series !== meanSeries && classId !== series.id) continue;
        for (const counts of countsByStep.slice(startStep, endStep)) counts[outcome] += count;
      }
    }
    return countsByStep.map(computeMetrics);
  };
  const overallMetricsByStep = computeMetricsByStep(meanSeries);

  const formatMetrics = ({ f1, precision, recall }) => `F1 ${formatRatio(f1)}, precision ${formatRatio(precision)}, recall ${formatRatio(recall)}`;
  const formatBestThreshold = ({ best }) => (best ? `Best at ${formatGeneral(best.thresh)}: ${formatMetrics(best)}` : "No detection is a TP.");

  const showSeries = (series) => {
    const isMean = series === meanSeries;
    metricsByStep = isMean ? overallMetricsByStep : computeMetricsByStep(series);
    const createMetricLine = (name) =>
      thresholdAxes.createLine(thresholds, metricsByStep.map((row) => (Number.isNaN(row[name]) ? null : row[name])), { class: name });
    const { best } = series;
    const bestPoint = best ? createSvg("circle", { cx: thresholdAxes.scaleX(best.thresh), cy: thresholdAxes.scaleY(best.f1), r: 6 }) : [];
    replaceContent(selectionLayer, {}, isMean ? [] : createPrLine(series, { ...getLineAttributes(series), class: "selected" }));
    replaceContent(metricLayer, {}, ["precision", "recall", "f1"].map(createMetricLine), bestPoint);
    getById("curve-subject").textContent = `${isMean ? "all classes" : series.name}, ${formatCount(series.truths, "object")}`;
    getById("threshold-note").textContent = formatBestThreshold(series);
    const fileLink = series.file ? [" · ", createHtml("a", { href: series.file }, "as SVG")] : " · select a class for its curve";
    replaceContent(getById("pr-note"), {}, `${isMean ? "mAP" : "AP"} is ${formatPercent(series.ap)}% at this IoU`, fileLink);
  };

  const selectSeries = (series) => {
    buttonBySeries.get(selectedSeries).setAttribute("aria-pressed", false);
    buttonBySeries.get(series).setAttribute("aria-pressed", true);
    selectedSeries = series;
    showSeries(series);
  };

  const buttonBySeries = new Map(allSeries.map((series) => {
    const { class: className = "", style = "" } = getLineAttributes(series);
    const button = createHtml(
      "button", { title: series.name, "aria-pressed": false },
      createHtml("i", { class: `line ${className}`, style }), createHtml("span", {}, series.name), formatPercent(series.ap),
    );
    button.onclick = () => selectSeries(series);
    button.onmouseenter = () => showSeries(series);
    button.onmouseleave = () => showSeries(selectedSeries);
    return [series, button];
  }));
  replaceContent(getById("legend"), {}, [...buttonBySeries.values()]);
  buttonBySeries.get(rareClasses[0])?.before(createHtml("p", {}, "With very few objects"));

  // Hundreds of lines would hide the mean, so only an evenly spaced sample of the classes is drawn.
  const stride = Math.ceil(rankedClasses.length / MAX_CURVES);
  const sampledSeries = allSeries.filter((_, index) => index === 0 || (index - 1) % stride === 0).reverse();
  updateElement(prChart, {}, sampledSeries.map((series) => createPrLine(series, getLineAttributes(series))), selectionLayer);
  thresholdChart.append(sliderLayer, metricLayer, pointerLayer);
  selectSeries(selectedSeries);
  slider.listeners.push(() => replaceContent(sliderLayer, {}, thresholdAxes.createMarker(getCurrentThreshold(), getCurrentThreshold())));

  const getPointerStep = (event) => findNearestIndex(thresholds.map(thresholdAxes.scaleX), getEventPoint(thresholdChart, event).x);
  thresholdChart.onclick = (event) => slider.setStep(getPointerStep(event));
  thresholdChart.onpointermove = (event) => {
    const step = getPointerStep(event);
    replaceContent(pointerLayer, {}, thresholdAxes.createMarker(thresholds[step]));
    getById("threshold-note").textContent = `At ${thresholds[step]}: ${formatMetrics(metricsByStep[step])}`;
  };
  thresholdChart.onpointerleave = () => {
    pointerLayer.replaceChildren();
    getById("threshold-note").textContent = formatBestThreshold(selectedSeries);
  };
  for (const link of queryAll('#class-table [href="#curves"]')) {
    link.onclick = () => {
      selectSeries(classById.get(Number(getRowKey(link)[0])));
      buttonBySeries.get(selectedSeries).scrollIntoView({ block: "nearest" });
    };
  }
}
