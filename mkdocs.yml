site_name: gpumi
theme: readthedocs
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false  # one entry may describe several keywords
              warn_missing_types: false
            show_root_heading: true
            show_source: false
            heading_level: 3
            filters: ["!^_"]
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Start: index.md
  - Tutorials:
      - lenses.md
      - tutorial-table.md
      - tutorial-customers.md
      - tutorial-genotypes.md
      - tutorial-cells.md
  - Tasks:
      - statistics.md
      - selection.md
      - targets.md
      - pairs.md
      - report.md
      - tables.md
      - files.md
      - cli.md
      - streaming.md
      - gpu.md
      - sklearn.md
      - torch.md
  - Reference:
      - api.md
      - columns.md
      - reference.md
      - quality.md
      - performance.md
  - Internals:
      - internals/architecture.md
      - internals/scoring.md
      - internals/selection.md
      - internals/pairs.md
      - internals/sets.md
      - internals/shapes.md
      - internals/neighbours.md
      - internals/accumulator.md
      - internals/gpu.md
