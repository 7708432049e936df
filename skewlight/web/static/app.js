// The script of every page. It posts forms to the server as JSON, and handles keyboard shortcuts.
//
// The templates choose the behaviour of an element with these attributes:
//   data-post       the URL to which a form is posted as JSON
//   data-confirm    a question that the user must confirm first
//   data-into       the id of the element that receives the HTML fragment in the response
//   data-then       the page to open afterwards; without it the current page is reloaded
//   data-then-next  the query of a queue whose next record is opened afterwards
//   data-then-record  opens the first record of the answer's `decisions` afterwards
//   data-next       the query of a queue whose next record a button opens
//   data-feature    the feature whose value a field of the what-if form holds
//   data-auto       marks a form that is submitted as soon as a drop-down list changes
//   data-key        the key that presses a button or focuses a field
//
// To prevent cross-site scripting, text is only ever inserted as text. The only HTML that is
// inserted is a fragment that the server has rendered and escaped.

import { queryOf, typedQuery } from "./filters.js";

/** Shows a message at the foot of the page. An empty text hides the message. */
function showMessage(text, tone = "bad") {
  const box = document.getElementById("message");
  box.textContent = text;
  box.className = `callout ${tone}`;
  box.hidden = !text;
}

/** Posts JSON. If the request fails, this throws an error whose message is fit for the user. */
async function post(url, body) {
  const response = await fetch(url, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("Skewlight does not answer.");
  });
  if (!response.ok) {
    const failure = await response.json().catch(() => ({ detail: response.statusText }));
    throw new Error(failure.detail);
  }
  return response;
}

/**
 * Runs `work` unless the element is already busy, so that holding a key down gives one verdict.
 * `work` returns true if it is leaving the page. The element then stays busy.
 */
async function whileBusy(element, work) {
  if (element.ariaBusy === "true") return;
  element.ariaBusy = "true";
  showMessage("");
  try {
    const leaving = await work();
    if (leaving) return;
  } catch (error) {
    showMessage(error.message);
  }
  element.ariaBusy = "false";
}

/** Reserves the queue's next record and opens it. Returns false if no record is left. */
async function goToNext(queueQuery) {
  const { record } = await (await post(`/api/queue/next?${queueQuery}`)).json();
  if (record !== null) location.assign(`/records/${record}?reviewing&${queueQuery}`);
  return record !== null;
}

/** Returns the JSON body for a form. Blank fields are left out. */
function bodyOf(form, submitter) {
  const body = Object.fromEntries(
    [...new FormData(form, submitter)].filter(([, value]) => value !== ""),
  );
  // A field shows a rounded value. Only edited fields are sent, so a record keeps its exact values.
  const fields = [...form.querySelectorAll("[data-feature]")];
  const sentFields = fields.filter((field) => !body.record || field.value !== field.defaultValue);
  if (fields.length) {
    body.features = Object.fromEntries(
      sentFields.map((field) => [field.dataset.feature, field.value || null]),
    );
  }
  return body;
}

/**
 * Whether a form lies in an answer whose question has been edited since. The report's download
 * button is such a form. `data-answers` holds the query that the answer was made for.
 */
function isOutdated(form) {
  const answer = form.closest("[data-answers]");
  if (!answer) return false;
  const question = document.querySelector(`[data-into="${answer.id}"]`);
  return !question.checkValidity() || String(queryOf(question)) !== answer.dataset.answers;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  const { post: url, into, then, thenNext, thenRecord } = form.dataset;
  if (isOutdated(form)) {
    event.preventDefault();
    showMessage("The filters have changed since this was made. Make it again, and then download it.");
  }
  if (!url) return;
  event.preventDefault();
  const confirmation = event.submitter?.dataset.confirm ?? form.dataset.confirm;
  if (confirmation && !confirm(confirmation)) return;
  whileBusy(form, async () => {
    const submittedQuery = String(queryOf(form));
    const response = await post(url, bodyOf(form, event.submitter));
    if (into) {
      const answer = document.getElementById(into);
      answer.innerHTML = await response.text();
      answer.dataset.answers = submittedQuery;
      return false;
    }
    if (thenNext !== undefined) {
      if (!(await goToNext(thenNext))) location.assign(`/queue?${thenNext}`);
    } else if (thenRecord !== undefined) {
      const [decision] = (await response.json()).decisions;
      location.assign(decision ? `/records/${decision.record}` : location.href);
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
  const queueQuery = button.closest("[data-typed-filters]") ? typedQuery() : button.dataset.next;
  if (queueQuery === null) return;
  whileBusy(button, async () => {
    if (await goToNext(queueQuery)) return true;
    showMessage("Every record that matches has a verdict, or is with a reviewer.", "good");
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
    showMessage("");
  }
  const typing = event.target.matches("input, textarea, select");
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  // J and K move to the next and to the previous record of a list.
  const step = { j: 1, k: -1 }[key];
  const target = document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  if (step) {
    const links = [...document.querySelectorAll("a.record")];
    links[Math.max(links.indexOf(document.activeElement) + step, 0)]?.focus();
  } else if (target && !event.repeat) {
    event.preventDefault();
    if (target.matches("button")) target.click();
    else target.focus();
  }
});

// A page that the back button restores would still look busy, and might show erased data.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});
