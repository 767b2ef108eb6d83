// The three live charts.

/** @import { Point } from "./types.d.ts" */

import { createElement, findElement, patchChildren } from "./dom.js";
import { formatCompact, formatCount, formatDuration } from "./format.js";

const HEIGHT = 150;
const MIN_SPAN_SECONDS = 60;
const FONT = "11px Inter, system-ui, sans-serif";

/** @typedef {{ field: keyof Point, label: string, tone: string }} Line */
/** @typedef {(value: number | null) => string} Format */

/** @param {string} name */
const getColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * @param {string} selector
 * @param {Line[]} lines
 * @param {{ tick: Format, value: Format, minUpperBound: number }} scale
 * @returns {(points: Point[]) => void}
 */
function createChart(selector, lines, { tick, value, minUpperBound }) {
  const container = findElement(selector);
  const legend = container.appendChild(createElement("div", { className: "legend" }));
  const axis = { font: FONT, stroke: () => getColor("muted"), ticks: { show: false } };

  /** @param {uPlot} plot */
  const showLegend = ({ data, cursor }) => {
    const createLegendEntry = (/** @type {Line} */ { label, tone }, /** @type {number} */ index) => {
      const shown = data[index + 1]?.[cursor.idx ?? data[0].length - 1] ?? null;
      return createElement("span", { className: tone }, `${label} `, createElement("b", {}, value(shown)));
    };
    patchChildren(legend, lines.map(createLegendEntry));
  };

  const plot = new uPlot(
    {
      width: 0,
      height: HEIGHT,
      padding: [8, 26, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false } },
      hooks: { setData: [showLegend], setCursor: [showLegend] },
      scales: {
        x: {
          range: ({ data: [times] }) => {
            const end = times[times.length - 1] ?? 0;
            return [Math.min(times[0] ?? 0, end - MIN_SPAN_SECONDS), end];
          },
        },
        y: { range: (_plot, _min, max) => [0, Math.max(max * 1.15, minUpperBound)] },
      },
      axes: [
        { ...axis, size: 24, space: 80, grid: { show: false }, values: "{HH}:{mm}:{ss}" },
        {
          ...axis,
          size: 52,
          grid: { stroke: () => getColor("line"), width: 1 },
          values: (_plot, ticks) => ticks.map(tick),
        },
      ],
      series: [
        {},
        ...lines.map(({ tone }) => ({
          width: 2,
          stroke: () => getColor(tone),
          fill: () => `${getColor(tone)}14`,
          points: { show: false },
        })),
      ],
    },
    [[], ...lines.map(() => [])],
    container,
  );
  new ResizeObserver(() => plot.setSize({ width: container.clientWidth, height: HEIGHT })).observe(container);
  return (points) =>
    plot.setData([
      points.map(({ seconds }) => seconds),
      ...lines.map(({ field }) => points.map((point) => point[field])),
    ]);
}

const COUNT_SCALE = { tick: formatCompact, value: formatCount, minUpperBound: 4 };
const charts = [
  createChart(
    "#throughput",
    [
      { field: "handled", label: "Handled", tone: "accent" },
      { field: "failed", label: "Failed", tone: "critical" },
    ],
    COUNT_SCALE,
  ),
  createChart(
    "#lag",
    [
      { field: "lag", label: "Behind the commit", tone: "warning" },
      { field: "unfinished", label: "Unfinished", tone: "accent" },
    ],
    COUNT_SCALE,
  ),
  createChart(
    "#latency",
    [
      { field: "median", label: "Median", tone: "accent" },
      { field: "p99", label: "99th percentile", tone: "good" },
    ],
    { tick: formatDuration, value: formatDuration, minUpperBound: 0.001 },
  ),
];

/** @param {Point[]} points */
export function showCharts(points) {
  for (const updateChart of charts) updateChart(points);
}
