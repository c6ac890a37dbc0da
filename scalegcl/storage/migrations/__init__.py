"""How what an earlier release stored becomes today's format when it is opened. No other code knows older formats.

| Release | Run | Model | Graph, export, metrics and job file |
|---|---|---|---|
| c16c00c, the first | 1 | 1 | 1 |
| 8608201, the second | 5 | 3 | 2 |
"""
