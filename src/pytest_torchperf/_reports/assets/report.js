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

function offerControls(form) {
  const list = byId("tests");
  const textOf = (nodes) => Array.from(nodes, (node) => node.textContent).join(" ");
  const tests = Array.from(list.children, (node, rank) => ({
    node,
    rank,
    name: node.querySelector("h2").textContent,
    words: textOf(node.querySelectorAll("h2, h3, .finding")).toLowerCase(),
    run: Number(node.dataset.run),
    time: Number(node.dataset.time),
    memory: Number(node.dataset.memory),
  }));
  const names = new Intl.Collator(undefined, { numeric: true });
  const orders = {
    worst: (a, b) => a.rank - b.rank,
    run: (a, b) => a.run - b.run,
    name: (a, b) => names.compare(a.name, b.name),
    time: (a, b) => b.time - a.time,
    memory: (a, b) => b.memory - a.memory,
  };
  const visible = () => tests.filter(({ node }) => !node.hidden);
  const anyOpen = () => visible().some(({ node }) => node.open);
  const relabel = () => (byId("fold").textContent = anyOpen() ? "Collapse all" : "Expand all");

  function filter() {
    const wanted = byId("search").value.toLowerCase().split(/\s+/);
    const standing = form.querySelector(":checked[name=standing]").value;
    for (const { node, words } of tests) {
      const stands = !standing || node.classList.contains(standing);
      node.hidden = !(stands && wanted.every((word) => words.includes(word)));
    }
    const count = visible().length;
    byId("shown").textContent =
      count === tests.length ? "" : count ? `Showing ${count} of ${tests.length}` : "No test matches";
    relabel();
  }

  function sort() {
    const sorted = tests.slice().sort(orders[byId("sort").value]);
    list.replaceChildren(...sorted.map(({ node }) => node));
  }

  form.addEventListener("input", (event) => (event.target.id === "sort" ? sort() : filter()));
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("fold").addEventListener("click", () => {
    const open = !anyOpen();
    for (const { node } of visible()) node.open = open;
    relabel();
  });
  // Expanding all fires one event for each test; the label needs to follow only the last.
  let pending;
  list.addEventListener(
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
  form.hidden = false;
  relabel();
}

function openLinkedTest() {
  const linked = byId(location.hash.slice(1) || "tests");
  if (linked && linked.classList.contains("test")) linked.open = true;
}

offerThemes();
if (byId("controls")) offerControls(byId("controls"));
addEventListener("hashchange", openLinkedTest);
openLinkedTest();
