// Makes the queue's buttons and links use the filters that are on the screen, even if the user has
// not applied them yet. Otherwise an export could hold more records than the user expects.

/** Returns a form's fields as a query. The API refuses blank filters, so those are left out. */
export function queryOf(form) {
  return new URLSearchParams([...new FormData(form)].filter(([, value]) => value !== ""));
}

/**
 * Returns the queue's filters and sort order as they are typed now. If a field is invalid, such as
 * a partly typed date, the browser points to that field and the result is null.
 */
export function typedQuery() {
  const form = document.getElementById("filters");
  if (!form.reportValidity()) return null;
  const query = queryOf(form);
  const searchedId = document.querySelector("[role=search] input").value;
  if (searchedId) query.set("id", searchedId);
  return query;
}

// Remove blank fields from the forms that the browser itself posts to the API.
document.addEventListener("formdata", ({ target, formData }) => {
  if (!target.matches("[data-as-query]")) return;
  for (const [name, value] of [...formData]) {
    if (value === "") formData.delete(name);
  }
});

// Put the typed filters into the address of an export. An export has no sort order.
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

// Put the typed filters into the links to the queue's summary and to its next page.
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-typed-filters] a");
  if (!link) return;
  const query = typedQuery();
  if (!query) return event.preventDefault();
  // If the filters have changed, the position of the next page is no longer valid and is dropped.
  if (String(query) !== appliedQuery) link.search = query;
});

/** Returns the query of a form as the server rendered it, before any edits. */
function defaultQuery(form) {
  const untouched = form.cloneNode(true);
  untouched.reset();
  return String(queryOf(untouched));
}

const filtersForm = document.getElementById("filters");
const appliedQuery = filtersForm && defaultQuery(filtersForm);
