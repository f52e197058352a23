"""HTML pages, plots, Markdown and LaTeX tables, and quality maps."""
