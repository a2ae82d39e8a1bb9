"use strict";
const byId = (id) => document.getElementById(id);

function offerThemes() {
  const button = byId("theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const chosen = document.documentElement.dataset;
  const isDark = () => (chosen.theme ? chosen.theme === "dark" : system.matches);
  const relabel = () => (button.textContent = isDark() ? "Light theme" : "Dark theme");
  button.addEventListener("click", () => {
    chosen.theme = isDark() ? "light" : "dark";
    relabel();
  });
  system.addEventListener("change", relabel);
  relabel();
  button.hidden = false;
}

/** So that `peak memory` finds peak_memory, and a message's backticks need not be left out. */
const plain = (text) => text.toLowerCase().replaceAll("`", "").replace(/[\s_]+/g, " ");

/** A word, a quoted phrase, or a denial with its word: `no baseline` is not any `no`. */
const termsOf = (query) =>
  (query.match(/"[^"]*"?|not?\s+\S+|\S+/gi) ?? []).map((term) => plain(term.replaceAll('"', "")));

/** All that a test's card says, folded or not, but for the labels inside its plots. */
function wordsOf(node) {
  const parts = node.querySelectorAll(
    ".badge, h2, .shard, small, p, h3, dt, dd, li, caption, th, td, figcaption, .bars span",
  );
  return plain(Array.from(parts, (part) => part.textContent).join(" | "));
}

function listTests() {
  const keys = Array.from(document.querySelectorAll("#headings button"), ({ value }) => value);
  return Array.from(byId("tests").children, (node, rank) => {
    const cells = node.querySelector(".cells").children;
    const figures = keys.map((key, column) => [key, Number(cells[column].dataset.value)]);
    const name = node.querySelector("h2").textContent;
    return { node, name, worst: rank, run: Number(node.dataset.run), ...Object.fromEntries(figures) };
  });
}

/** A column sorts from its highest figure, or with "-" from its lowest. Empty cells come last. */
function comparing(order) {
  const names = new Intl.Collator(undefined, { numeric: true });
  if (order === "name") return (a, b) => names.compare(a.name, b.name);
  const key = order.replace("-", "");
  const sign = ["worst", "run", `-${key}`].includes(order) ? 1 : -1;
  return (a, b) => isNaN(a[key]) - isNaN(b[key]) || sign * (a[key] - b[key]) || 0;
}

function offerControls(form) {
  const tests = listTests();
  const headings = document.querySelectorAll("#headings button");
  // The view is kept after the `#`, since a server may have signed all that comes before it.
  const controls = { q: byId("search"), show: form.elements.standing, sort: byId("sort") };
  const usual = { q: "", show: "", sort: "worst" };
  let sortedBy = usual.sort;
  const visible = () => tests.filter(({ node }) => !node.hidden);
  const anyOpen = () => visible().some(({ node }) => node.open);
  const relabel = () => (byId("fold").textContent = anyOpen() ? "Collapse all" : "Expand all");

  function filter(linked) {
    const [terms, standing] = [termsOf(controls.q.value), controls.show.value];
    for (const test of tests) {
      const stands = !standing || test.node.classList.contains(standing);
      const says = (term) => (test.words ??= wordsOf(test.node)).includes(term);
      test.node.hidden = test !== linked && !(stands && terms.every(says));
      test.node.classList.toggle("linked", test === linked);
    }
    const count = visible().length;
    byId("shown").textContent =
      count === tests.length ? "" : count ? `Showing ${count} of ${tests.length}` : "No test matches";
    relabel();
  }

  function sort() {
    if (sortedBy === controls.sort.value) return;
    sortedBy = controls.sort.value;
    const sorted = tests.slice().sort(comparing(sortedBy));
    byId("tests").replaceChildren(...sorted.map(({ node }) => node));
    for (const { value, dataset } of headings) {
      if (sortedBy.replace("-", "") === value) dataset.arrow = sortedBy === value ? "↓" : "↑";
      else delete dataset.arrow;
    }
  }

  /** `#TEST&q=WORDS&show=STANDING&sort=ORDER`, each part only if it is set. */
  function keepView(anchor) {
    const chosen = Object.entries(controls).map(([key, control]) => [key, control.value]);
    const view = new URLSearchParams(chosen.filter(([key, value]) => value !== usual[key]));
    history.replaceState(null, "", "#" + [anchor, String(view)].filter(Boolean).join("&"));
  }

  function followAddress() {
    const view = new URLSearchParams(location.hash.slice(1));
    for (const [key, control] of Object.entries(controls)) {
      control.value = usual[key];
      control.value = view.get(key) ?? usual[key];
    }
    controls.sort.value ||= usual.sort;
    // A link from a run with other shards leads to the test's worst result.
    const anchor = location.hash.slice(1).split("&")[0];
    const ofTest = (id) => id.replace(/(-[\da-f]{8})--.*/, "$1");
    const linked =
      tests.find(({ node }) => node.id === anchor) ??
      tests.find(({ node }) => ofTest(node.id) === ofTest(anchor));
    sort();
    filter(linked);
    if (linked) {
      linked.node.open = true;
      linked.node.scrollIntoView();
    } else if (anchor && !anchor.includes("=")) {
      byId("shown").textContent = "The linked test is not in this report";
    }
  }

  function update() {
    sort();
    filter();
    keepView();
  }

  for (const control of [controls.sort, form.querySelector("fieldset")]) {
    control.addEventListener("change", update);
  }
  controls.q.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const heading of headings) {
    heading.disabled = false;
    heading.addEventListener("click", () => {
      controls.sort.value = (sortedBy === heading.value ? "-" : "") + heading.value;
      update();
    });
  }
  byId("tests").addEventListener("click", (event) => {
    if (!event.target.matches(".name a") || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    keepView(event.target.hash.slice(1));
    followAddress();
  });
  byId("fold").addEventListener("click", () => {
    const open = !anyOpen();
    for (const { node } of visible()) node.open = open;
    relabel();
  });
  // Expanding all fires one event for each test; the label needs to follow only the last.
  let pending;
  byId("tests").addEventListener(
    "toggle",
    () => {
      cancelAnimationFrame(pending);
      pending = requestAnimationFrame(relabel);
    },
    true,
  );
  document.addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target.id !== "search" && !event.ctrlKey && !event.metaKey) {
      event.preventDefault();
      byId("search").focus();
    }
  });
  addEventListener("hashchange", followAddress);
  form.hidden = false;
  followAddress();
}

offerThemes();
if (byId("controls")) offerControls(byId("controls"));
