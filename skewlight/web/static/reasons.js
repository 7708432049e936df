// Fills a record's card of principal reasons with a draft. The server has escaped the fragment.

const place = document.querySelector("[data-draft]");
try {
  const response = await fetch(place.dataset.draft, { method: "POST" });
  if (response.ok) place.innerHTML = await response.text();
  else place.firstElementChild.textContent = (await response.json()).detail;
} catch {
  place.firstElementChild.textContent = "Skewlight does not answer.";
}
