// A button acts on the filters that are on the screen, whether or not they have been applied.

/** A form's fields as a query. The API refuses blank filters, so those are left out. */
export function queryOf(form) {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
}

/**
 * The queue's filters and order as they are typed now. A date that is only partly typed has no
 * value, so then the browser points to the field and the result is null.
 */
export function typedQuery() {
  const form = document.getElementById("filters");
  if (!form.reportValidity()) return null;
  const query = queryOf(form);
  const searchedId = document.querySelector("[role=search] input").value;
  if (searchedId) query.set("id", searchedId);
  return query;
}

/** Forms that the browser itself posts to the API. */
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches("[data-as-query]")) return;
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});

/** Exports from the queue. */
document.addEventListener("submit", (event) => {
  if (!event.target.closest("[data-typed-filters]")) return;
  const query = typedQuery();
  if (!query) return event.preventDefault();
  const address = new URL(event.submitter.formAction);
  query.delete("sort");
  query.delete("ascending");
  query.set("format", address.searchParams.get("format"));
  address.search = query;
  event.submitter.formAction = address;
});

/** The queue's summary, and its next page. */
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-typed-filters] a");
  if (!link) return;
  const query = typedQuery();
  if (!query) return event.preventDefault();
  // A place in the old listing means nothing in a new one, which therefore starts at its top.
  if (String(query) !== appliedQuery) link.search = query;
});

function defaultQuery(form) {
  const untouched = form.cloneNode(true);
  untouched.reset();
  return String(queryOf(untouched));
}

const filtersForm = document.getElementById("filters");
const appliedQuery = filtersForm && defaultQuery(filtersForm);
