// Only one page of cards is in the document at a time, so that 10,000 images stay responsive.
const PAGE_SIZE = 120;
const form = document.getElementById("filters");
const container = document.getElementById("cards");
const pageStatus = document.getElementById("page-status");
const previousButton = document.getElementById("previous");
const nextButton = document.getElementById("next");
const cards = [...container.children].map((element) => ({
  element,
  score: parseFloat(element.dataset.score), // NaN if the image could not be scored.
  flags: element.dataset.flags,
  burst: parseInt(element.dataset.burst),
  isInBurst: element.dataset.burstSize > 1,
  isBest: "best" in element.dataset,
}));

// The keys of these three tables are the option values of the form's menus.
const compareFailedLast = (a, b) => isNaN(a.score) - isNaN(b.score);
const compareBestFirst = (a, b) => form.dataset.sign * (b.score - a.score);
const COMPARATORS = {
  listed: () => 0,
  best: (a, b) => compareFailedLast(a, b) || compareBestFirst(a, b),
  worst: (a, b) => compareFailedLast(a, b) || compareBestFirst(b, a),
  flag: (a, b) =>
    compareFailedLast(a, b) || !a.flags - !b.flags || a.flags.localeCompare(b.flags) || compareBestFirst(b, a),
  burst: (a, b) =>
    compareFailedLast(a, b) ||
    b.isInBurst - a.isInBurst ||
    a.burst - b.burst ||
    b.isBest - a.isBest ||
    compareBestFirst(a, b),
};
const FLAG_FILTERS = {
  "": () => true,
  none: (card) => !card.flags && !isNaN(card.score),
  any: (card) => card.flags,
};
const FRAME_FILTERS = {
  "": () => true,
  best: (card) => card.isBest,
  several: (card) => card.isInBurst,
  spare: (card) => card.isInBurst && !card.isBest,
};

let matchingCards = cards;
let pageStart = 0;

function showPage(startIndex) {
  pageStart = startIndex;
  const page = matchingCards.slice(pageStart, pageStart + PAGE_SIZE);
  container.replaceChildren(...page.map((card) => card.element));
  container.hidden = false;
  pageStatus.value = page.length
    ? `${pageStart + 1} to ${pageStart + page.length} of ${matchingCards.length}`
    : "No image matches";
  previousButton.disabled = pageStart === 0;
  nextButton.disabled = pageStart + PAGE_SIZE >= matchingCards.length;
  scrollTo(0, 0);
}

function applyFilters() {
  const { order, above, below, flag, frames, burst } = Object.fromEntries(new FormData(form));
  matchingCards = cards
    .filter((card) => (!above || card.score >= above) && (!below || card.score < below))
    .filter(FLAG_FILTERS[flag] ?? ((card) => card.flags.split(" ").includes(flag)))
    .filter((card) => FRAME_FILTERS[frames](card) && (!burst || card.burst === Number(burst)))
    .sort(COMPARATORS[order]);
  showPage(0);
}

function toggleBurstFilter({ target }) {
  if (!target.matches(".burst")) return;
  const input = form.elements.burst;
  input.value = input.value ? "" : target.closest("figure").dataset.burst;
  applyFilters();
}

form.oninput = applyFilters;
form.onsubmit = (event) => event.preventDefault();
previousButton.onclick = () => showPage(pageStart - PAGE_SIZE);
nextButton.onclick = () => showPage(pageStart + PAGE_SIZE);
container.onclick = toggleBurstFilter;
applyFilters();
