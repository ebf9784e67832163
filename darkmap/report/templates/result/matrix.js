// The confusion matrix and the misclassification table. Omitted classes are merged into one row and column, which preserves the totals.
const BACKGROUND = -1;
const getClassName = (classId) => (classId === BACKGROUND ? "(background)" : classById.get(classId).name);
{
  const DEFAULT_CLASS_LIMIT = 20;
  const sizeSelect = getById("matrix-size");
  const classIds = [...classById.keys()];

  // Return [labeled class, detected class, count] entries. A cell's value is the sum of its entries.
  const getMatrixEntries = () => [
    ...getCurrentCountRows("tp").map(([classId, , , , count]) => [classId, classId, count]),
    ...getCurrentCountRows("fn").map(([classId, , , , count]) => [classId, BACKGROUND, count]),
    ...getCurrentCountRows("fp").map(([classId, , , , count]) => [BACKGROUND, classId, count]),
    ...getCurrentCountRows("misclassifications").flatMap(([labeledId, detectedId, , , count]) =>
      [[labeledId, detectedId, count], [labeledId, BACKGROUND, -count], [BACKGROUND, detectedId, -count]]),
  ];

  // Return the non-zero cells. `getIndex` maps a class id to its row and column.
  const computeCells = (getIndex) => {
    const cellByKey = new Map();
    for (const [labeledId, detectedId, count] of getMatrixEntries()) {
      const [row, column] = [getIndex(labeledId), getIndex(detectedId)];
      const key = `${row} ${column}`;
      cellByKey.set(key, { row, column, count: (cellByKey.get(key)?.count ?? 0) + count });
    }
    return [...cellByKey.values()].filter((cell) => cell.count);
  };

  // Make `link` filter the gallery to the boxes of one cell. The filter stays valid when the threshold changes.
  const linkToGallery = (link, { row, column }, getIndex, title) => {
    if (!report.images) return link;
    const containsPair = (labeledId, detectedId) => getIndex(labeledId) === row && getIndex(detectedId) === column;
    const getTotal = () => getMatrixEntries().reduce((sum, [labeledId, detectedId, count]) => sum + containsPair(labeledId, detectedId) * count, 0);
    link.onclick = () => setGalleryFilters({ cell: { containsPair, getTotal, title } });
    return updateElement(link, { href: "#gallery" });
  };

  const formatCellTitle = (labeledName, detectedName) => `labeled ${labeledName}, detected ${detectedName}`;

  const drawMatrix = () => {
    const mostConfusedIds = new Set(report.mostConfusedClassIds.slice(0, DEFAULT_CLASS_LIMIT));
    const visibleIds = classIds.filter((classId) => sizeSelect.value === "all" || mostConfusedIds.has(classId));
    const names = visibleIds.map(getClassName);
    const mergedIndex = visibleIds.length < classIds.length ? names.push(`(${classIds.length - visibleIds.length} more)`) - 1 : -1;
    const indexById = new Map(visibleIds.map((classId, index) => [classId, index])).set(BACKGROUND, names.push(getClassName(BACKGROUND)) - 1);
    const getIndex = (classId) => indexById.get(classId) ?? mergedIndex;
    const cells = computeCells(getIndex);
    const cellSize = Math.round(clamp(600 / names.length, 22, 64));
    const maxCount = cells.reduce((count, cell) => Math.max(count, cell.count), 1);

    const createCell = (cell) => {
      const { row, column, count } = cell;
      const opacity = 0.1 + 0.9 * Math.sqrt(count / maxCount);
      const fontSize = Math.min(cellSize / 2.4, 15, (1.5 * cellSize) / String(count).length);
      // The diagonal cell of the merged classes contains both TPs and misclassifications.
      const className = row !== column ? "incorrect" : row === mergedIndex ? "merged" : "correct";
      const title = formatCellTitle(names[row], names[column]);
      const link = createSvg(
        "a", { class: `${className} ${opacity > 0.7 ? "dark" : ""}`, transform: `translate(${column * cellSize} ${row * cellSize})` },
        createSvg("title", {}, `${count} ${title}`),
        createSvg("rect", { width: cellSize, height: cellSize, "fill-opacity": opacity }),
        createSvg("text", { x: cellSize / 2, y: cellSize / 2 + fontSize / 3, "text-anchor": "middle", style: `font-size: ${fontSize}px` }, count),
      );
      return linkToGallery(link, cell, getIndex, title);
    };
    drawGrid(names, cellSize, cells.map(createCell));
  };

  const drawGrid = (names, cellSize, cellElements) => {
    const gridSize = cellSize * names.length;
    const lineOffsets = [...Array(names.length + 1).keys()].map((index) => index * cellSize);
    const createHeading = (name, position) =>
      createSvg("text", { class: "heading", ...position }, createSvg("title", {}, name), truncateText(name, 22));
    const matrix = replaceContent(
      getById("matrix"), {},
      createSvg("path", { class: "grid", d: lineOffsets.map((offset) => `M${offset} 0v${gridSize}M0 ${offset}h${gridSize}`).join("") }),
      names.map((name, index) => createHeading(name, { x: -8, y: (index + 0.5) * cellSize + 4, "text-anchor": "end" })),
      names.map((name, index) => createHeading(name, { transform: `translate(${(index + 0.5) * cellSize + 2} -8) rotate(-50)` })),
      cellElements,
    );
    const bounds = matrix.getBBox();
    const titleOffset = Math.min(gridSize, 600) / 2;
    matrix.append(
      createSvg("text", { x: titleOffset, y: bounds.y - 8, "text-anchor": "middle" }, "Detected as"),
      createSvg("text", { transform: `translate(${bounds.x - 12} ${titleOffset}) rotate(-90)`, "text-anchor": "middle" }, "Labeled as"),
    );
    const [width, height] = [bounds.width + 44, bounds.height + 26];
    const style = names.length < 8 ? "max-width: 100%; height: auto" : "";
    updateElement(matrix, { width, height, style, viewBox: `${bounds.x - 34} ${bounds.y - 22} ${width} ${height}` });
  };

  const listMisclassifications = () => {
    const getIndex = (classId) => classId;
    const cells = computeCells(getIndex).filter(({ row, column }) => row !== column && Math.min(row, column) > BACKGROUND);
    cells.sort((a, b) => b.count - a.count || a.row - b.row || a.column - b.column);
    const createTableRow = (cell) => {
      const names = [getClassName(cell.row), getClassName(cell.column)];
      const createTableCell = (text, className) =>
        createHtml("td", { class: className }, linkToGallery(createHtml("a", {}, text), cell, getIndex, formatCellTitle(...names)));
      return createHtml("tr", {}, names.map((name) => createTableCell(name, "text name")), createTableCell(formatInteger(cell.count), ""));
    };
    replaceContent(getById("misclassifications"), {}, cells.slice(0, report.maxMisclassifications).map(createTableRow));
    getById("misclassifications").parentElement.hidden = !cells.length;
    getById("no-misclassifications").hidden = cells.length > 0;
  };

  sizeSelect.hidden = classIds.length <= DEFAULT_CLASS_LIMIT + 1;
  if (!sizeSelect.hidden) sizeSelect.append(createHtml("option", { value: "mostConfused" }, "Most confused classes"));
  sizeSelect.append(createHtml("option", { value: "all" }, `All ${formatInteger(classIds.length)} classes`));
  sizeSelect.onchange = drawMatrix;
  slider.listeners.push(drawMatrix, listMisclassifications);
}
