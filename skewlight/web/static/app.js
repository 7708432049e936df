// Forms post JSON to the API, and keys press buttons. Text only ever enters the page as text;
// the one kind of markup that does is a fragment that the server has rendered and escaped.

import { queryOf, typedQuery } from "./filters.js";

export function say(text, tone = "bad") {
  const box = document.getElementById("message");
  box.textContent = text;
  box.className = `callout ${tone}`;
  box.hidden = !text;
}

export async function post(url, body) {
  const response = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("Skewlight does not answer.");
  });
  if (!response.ok) {
    const fault = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Error(fault.detail);
  }
  return response;
}

/** One thing at a time, so that a key held down gives one verdict. */
async function whileBusy(element, work) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  say("");
  try {
    const leaving = await work();
    if (leaving) return;
  } catch (error) {
    say(error.message);
  }
  element.ariaBusy = "false";
}

async function goToNext(order) {
  const { record } = await (await post(`/api/queue/next?${order}`)).json();
  if (record !== null) location.assign(`/records/${record}?reviewing&${order}`);
  return record !== null;
}

function bodyOf(form, submitter) {
  const body = Object.fromEntries(
    [...new FormData(form, submitter)].filter(([, value]) => value !== ""),
  );
  // A record keeps its exact values wherever the field was left alone.
  const fields = [...form.querySelectorAll("[data-feature]")];
  const given = fields.filter((field) => !body.record || field.value !== field.defaultValue);
  if (fields.length) {
    body.features = Object.fromEntries(given.map((f) => [f.dataset.feature, f.value || null]));
  }
  return body;
}

/** Whether this form is part of an answer to a form that has been changed since. */
function isOutdated(form) {
  const answer = form.closest("[data-answers]");
  if (!answer) return false;
  const question = document.querySelector(`[data-into="${answer.id}"]`);
  return !question.checkValidity() || String(queryOf(question)) !== answer.dataset.answers;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { post: url, into, then, thenNext } = form.dataset;
  if (isOutdated(form)) {
    event.preventDefault();
    say("The filters have changed since this was made. Make it again, and then download it.");
  }
  if (!url) return;
  event.preventDefault();
  const question = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (question && !confirm(question)) return;
  whileBusy(form, async () => {
    const asked = String(queryOf(form));
    const response = await post(url, bodyOf(form, event.submitter));
    if (into) {
      const answer = document.getElementById(into);
      answer.innerHTML = await response.text();
      answer.dataset.answers = asked;
      return false;
    }
    if (thenNext !== undefined) {
      if (!(await goToNext(thenNext))) location.assign(`/queue?${thenNext}`);
    } else if (then) {
      location.assign(then);
    } else {
      form.reset();
      location.reload();
    }
    return true;
  });
});

document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-next]");
  if (!button) return;
  const order = button.closest("[data-typed-filters]") ? typedQuery() : button.dataset.next;
  if (order === null) return;
  whileBusy(button, async () => {
    if (await goToNext(order)) return true;
    say("Every record that matches has a verdict, or is with a reviewer.", "good");
  });
});

document.addEventListener("input", ({ target }) => {
  if ("feature" in target.dataset) {
    target.classList.toggle("changed", target.value !== target.defaultValue);
  } else if (target.matches("[data-auto] select")) {
    target.form.requestSubmit();
  }
});

document.addEventListener("reset", ({ target }) => {
  target.querySelectorAll(".changed").forEach((field) => field.classList.remove("changed"));
  document.getElementById(target.dataset.into)?.replaceChildren();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    document.activeElement.blur();
    say("");
  }
  const typing = event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  const step = { j: 1, k: -1 }[key];
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (step) {
    const links = [...document.querySelectorAll("a.record")];
    links[Math.max(links.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (target && !event.repeat) {
    event.preventDefault();
    target.matches("button") ? target.click() : target.focus();
  }
});

// A page restored by the back button would still look busy, and might show what is now erased.
addEventListener("pageshow", (event) => event.persisted && location.reload());
