// The model editor. The server judges each draft; this sends it, and puts what comes back beside its fields.

const PAUSE_MS = 250;
const form = document.getElementById("editor");
const status = document.getElementById("status");
const attributes = () => [...form.querySelectorAll(".attribute")];
let isUnsaved = "unsaved" in form.dataset;
let timer, asking;

async function check() {
  asking = new AbortController();
  const body = new URLSearchParams([["do", "check"], ...new FormData(form)]);
  try {
    const response = await fetch(form.action, { method: "POST", body, signal: asking.signal });
    const text = await response.text();
    if (!response.ok) throw new Error(`it answered with status ${response.status}`);
    const findings = new DOMParser().parseFromString(text, "text/html").getElementById("findings");
    document.getElementById("findings").replaceWith(findings);
    showFindings();
  } catch (error) {
    if (error.name !== "AbortError") status.textContent = `The console could not check this: ${error.message}`;
  }
}

function changed() {
  isUnsaved = true;
  asking?.abort();
  clearTimeout(timer);
  timer = setTimeout(check, PAUSE_MS);
  attributes().forEach(summarise);
}

function showFindings() {
  form.querySelectorAll(".remark").forEach((remark) => remark.remove());
  form.querySelectorAll("[aria-invalid]").forEach((field) => (field.ariaInvalid = null));
  status.replaceChildren(...document.getElementById("verdict").childNodes);
  for (const [number, item] of form.querySelectorAll("#findings [data-tone]").entries()) {
    const { tone, attribute, field: key } = item.dataset;
    const owner = attribute ? attributes()[attribute] : document.getElementById("model");
    const remark = Object.assign(document.createElement("p"), { className: `remark full ${tone}`, id: `remark-${number}` });
    remark.append(item.lastElementChild.cloneNode(true));
    owner?.insertBefore(remark, owner.querySelector(".more"));
    const field = owner?.querySelector(`[name$=".${key}"]`);
    if (field && tone === "bad") {
      field.ariaInvalid = "true";
      field.setAttribute("aria-describedby", remark.id);
    }
  }
}

// Says what an attribute's closed panel holds.
function summarise(attribute) {
  const told = (field) => {
    const [key, text] = [field.name.replace("attribute.", ""), field.value.trim().replace(/\s*\n\s*/g, ", ")];
    if (field.type === "checkbox") return field.checked ? key : "";
    return text && (key === "other" ? text : `${key}: ${text}`);
  };
  const settings = [...attribute.querySelectorAll(".more [name]")].map(told).filter(Boolean);
  attribute.querySelector(".summary").textContent = settings.join(" · ");
}

const deeds = {
  toggle(attribute, button) {
    const more = attribute.querySelector(".more");
    more.hidden = !more.hidden;
    button.ariaExpanded = String(!more.hidden);
  },
  add() {
    form.querySelector(".attributes").append(document.getElementById("new-attribute").content.cloneNode(true));
    attributes().at(-1).querySelector("input").focus();
  },
  remove(attribute) {
    (attribute.nextElementSibling?.querySelector("input") ?? form.querySelector("[data-does=add]")).focus();
    attribute.remove();
  },
  // The neighbour moves, so that the focus stays.
  raise(attribute) {
    if (attribute !== attributes()[0]) attribute.after(attribute.previousElementSibling);
  },
  lower(attribute) {
    if (attribute.nextElementSibling) attribute.before(attribute.nextElementSibling);
  },
};

form.addEventListener("click", ({ target }) => {
  const deed = target.dataset.does;
  deeds[deed]?.(target.closest(".attribute"), target);
  if (deed && deed !== "toggle") changed();
});
form.addEventListener("input", ({ target }) => target.name !== "notation" && changed());
form.addEventListener("submit", () => (isUnsaved = false));
addEventListener("beforeunload", (event) => isUnsaved && event.preventDefault());

attributes().forEach(summarise);
showFindings();
