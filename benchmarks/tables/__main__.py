from benchmarks import figures
from benchmarks.tables import PAGES, ROOT, figure_data, filled

for page in PAGES:
    page.write_text(filled(page), "utf-8")
for name, data in figure_data().items():
    figures.draw(name, data, ROOT / "docs" / f"{name}.svg")
