"""report.html: one self-contained page for a run, for several, or for a comparison."""
