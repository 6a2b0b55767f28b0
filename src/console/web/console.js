// Conveniences for every page. Links and forms work without them.

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=checkbox])");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && event.target.matches("[data-submits]")) {
    event.target.form.requestSubmit();
  } else if (event.key === "/" && !isTyping && !event.ctrlKey && !event.metaKey) {
    const field = document.querySelector('[data-key="/"]');
    field?.focus();
    if (field) event.preventDefault();
  }
});

// A second press must not send a change twice. A download leaves the page where it is.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.submitter?.value === "download") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => document.querySelectorAll("form[aria-busy]").forEach((form) => (form.ariaBusy = null)));

// A list with a tick for each row: its buttons wait until something is ticked.
for (const form of document.querySelectorAll("form[data-selects]:has([data-select-page])")) {
  const ticks = [...form.querySelectorAll(`[name=${form.dataset.selects}]`)];
  const [page, all] = [form.querySelector("[data-select-page]"), form.querySelector("[name=all]")];
  const update = (changed) => {
    if (changed && (changed === page || changed === all)) ticks.forEach((tick) => (tick.checked = changed.checked));
    const count = ticks.filter((tick) => tick.checked).length;
    page.checked = count === ticks.length;
    page.indeterminate = count > 0 && !page.checked;
    if (all && !page.checked) all.checked = false;
    form.querySelector("[data-selected]").textContent = all?.checked ? "Every page" : `${count || "None"} selected`;
    form.querySelectorAll("button[name=do]").forEach((button) => (button.disabled = count === 0));
  };
  form.addEventListener("change", (event) => update(event.target));
  addEventListener("pageshow", () => update());
  update();
}

addEventListener("input", ({ target }) => {
  if (target.matches("[data-marks-edits]")) target.classList.toggle("edited", target.value !== target.defaultValue);
});
