site_name: orderless
site_dir: build/manual
strict: true
hooks: [docs/hooks.py]
exclude_docs: hooks.py
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            merge_init_into_class: true
            show_if_no_docstring: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - Guides: [classifying.md, novelty.md, numeric-targets.md, segmentation.md, search.md, places.md, matching.md, duplicates.md, defects.md, codec.md, cluster.md, migrating.md]
  - Reference: [commands.md, input.md, python.md, api.md, model-file.md, limits.md]
  - Methods: [default.md, methods.md, search-methods.md, groups.md]
  - Measurements: [benchmarks.md, published-results.md]
  - architecture.md
