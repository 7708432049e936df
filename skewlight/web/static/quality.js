// The threshold explorer of the Quality page. The server has rendered a row for every threshold.

document.getElementById("threshold-slider")?.addEventListener("input", ({ target }) => {
  document.querySelectorAll("#thresholds tbody tr").forEach((row, index) => {
    row.hidden = index !== target.valueAsNumber && !("registered" in row.dataset);
  });
});
